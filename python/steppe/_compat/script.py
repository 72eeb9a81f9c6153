"""Runs a user's script or module as Python itself would."""

import builtins
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from steppe._compat import manual
from steppe._compat.redirect import is_stand_in


class NoSuchModuleError(Exception):
    """There is nothing to run under the name given."""


def _start_search_in(folder: str) -> None:
    sys.path[: 0 if sys.flags.safe_path else 1] = [folder]


def _new_main() -> ModuleType:
    """It stays `__main__`, since the program's threads and exit handlers may pickle its classes."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __cached__=None)
    return main


def _is_of_a_missing_name(error: Exception) -> bool:
    """Python words most such errors itself, since a `__getattr__` slows down every look-up."""
    owner: Any = error.name if isinstance(error, ImportError) else None
    if isinstance(error, AttributeError):
        is_module = isinstance(error.obj, ModuleType)
        owner = getattr(error.obj, "__name__", None) if is_module else type(error.obj).__module__
    package = str(owner).partition(".")[0]
    return package == "steppe" or is_stand_in(sys.modules.get(package))


def _execute(load: Callable[[], CodeType], main: ModuleType) -> int:
    try:
        exec(load(), vars(main))
    except NoSuchModuleError:
        raise
    except Exception as error:
        # As Python would show it: from the program's own first frame.
        frames = error.__traceback__
        while frames and (
            frames.tb_frame.f_code.co_filename == __file__
            or frames.tb_frame.f_code.co_filename.startswith("<frozen importlib")
        ):
            frames = frames.tb_next
        if _is_of_a_missing_name(error) and manual.page() not in str(error):
            error.add_note(f"See {manual.page()}")
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def run_script(script: str, arguments: list[str]) -> int:
    """Gives the exit status, unless the script raises SystemExit or is interrupted."""
    path = os.path.join(os.getcwd(), script)
    loader, main = SourceFileLoader("__main__", path), _new_main()
    vars(main).update(__file__=path, __loader__=loader)
    sys.argv = [script, *arguments]
    _start_search_in(os.path.dirname(os.path.realpath(script)))
    return _execute(lambda: compile(loader.get_data(path), path, "exec", dont_inherit=True), main)


def _find_runnable(name: str) -> ModuleSpec:
    try:
        spec = importlib.util.find_spec(name) if all(name.split(".")) else None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module's package imports something that is missing.
        spec = None
    if spec is None:
        raise NoSuchModuleError(f"there is no module {name!r}")
    is_package = spec.submodule_search_locations is not None
    return _find_runnable(f"{name}.__main__") if is_package else spec


def run_module(name: str, arguments: list[str]) -> int:
    """Like `run_script`, for `python -m name`."""
    sys.argv = ["-m", *arguments]
    _start_search_in(os.getcwd())
    main = _new_main()

    def load() -> CodeType:
        spec = _find_runnable(name)
        loader: Any = spec.loader
        code: CodeType | None = loader.get_code(spec.name)
        if code is None:
            raise NoSuchModuleError(f"the module {name!r} has no Python code to run")
        vars(main).update(__file__=spec.origin, __cached__=spec.cached, __loader__=loader)
        vars(main).update(__spec__=spec, __package__=spec.parent)
        sys.argv[0] = spec.origin or name
        return code

    return _execute(load, main)
