"""Runs a user's script as Python itself would."""

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType


def run_script(script: str, arguments: list[str]) -> int:
    """Gives the exit status, unless the script raises SystemExit or is interrupted.

    The script stays `__main__`, since its threads and exit handlers may still pickle its classes.
    """
    path = os.path.join(os.getcwd(), script)
    loader, main = SourceFileLoader("__main__", path), ModuleType("__main__")
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    sys.argv, sys.modules["__main__"] = [script, *arguments], main
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(script))]
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        # As Python would show it: from the script's own first frame.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0
