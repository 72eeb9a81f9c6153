"""Notes the Python code that runs during a call."""

import gc
import sys
from collections.abc import Iterable
from types import BuiltinMethodType, FrameType
from typing import Any

from steppe._compile.guards.origins import LOG_WRITERS, Unguardable
from steppe._compile.guards.reading import FORMATTERS, Reading, Run
from steppe._compile.guards.survey import Findings, Step, Survey

# What these functions call gives the caller nothing to compute with.
_ASIDES: dict[str, tuple[str, ...]] = {
    "_find_and_load": ("importlib._bootstrap", "_frozen_importlib"),
    "_handle_fromlist": ("importlib._bootstrap", "_frozen_importlib"),
    "_lock_unlock_module": ("importlib._bootstrap", "_frozen_importlib"),
    "import_module": ("importlib",),
    "_showwarnmsg": ("warnings", "_py_warnings"),
    **dict.fromkeys(LOG_WRITERS, ("logging",)),
}


class Watcher:
    """Watches one call on this thread, between `start` and `stop`."""

    def __init__(self) -> None:
        self._runs: dict[tuple[int, int], Run] = {}
        self._templates: set[str] = set()
        self._aside: tuple[FrameType, str] | None = None  # the frame and event that end it
        self._watching = False
        self._displaced = False
        self._earlier_profiler: Any = None
        self._was_collecting = False

    def start(self) -> None:
        """Takes the place of the thread's profiler."""
        if self._watching:
            return
        self._watching = True
        # The collector would run finalizers that have nothing to do with the call.
        self._was_collecting = gc.isenabled()
        gc.disable()
        self._earlier_profiler = sys.getprofile()
        sys.setprofile(self._note)

    def stop(self) -> None:
        """Puts the earlier profiler back. A second call does nothing."""
        if not self._watching:
            return
        self._displaced = sys.getprofile() != self._note
        sys.setprofile(None)
        earlier, self._earlier_profiler = self._earlier_profiler, None
        self._watching, self._aside = False, None
        if self._was_collecting:
            gc.enable()
        if callable(earlier):
            sys.setprofile(earlier)
        elif hasattr(earlier, "enable"):  # cProfile, which installs itself from C
            earlier.enable()

    def survey(self, function: object, roots: Iterable[object], steps: Iterable[Step]) -> Findings:
        """Guards on all that the call may have read, and the tensors and objects among it.

        `roots` are the arguments that are not tensors, and the types of the others. A replay reads
        the learning rates of `steps` by itself. Raises Unguardable if it cannot be sure.
        """
        if self._displaced:
            raise Unguardable("a profiler or debugger started while it ran")
        return Survey(Reading(self._runs.values(), self._templates), steps).take(function, roots)

    def code_run(self) -> frozenset[tuple[int, int]]:
        """Identifies each piece of code that ran, with its globals."""
        return frozenset(self._runs)

    def _note(self, frame: FrameType, event: str, argument: object) -> None:
        if self._aside is not None:
            owner, end = self._aside
            if frame is owner and event in (end, "c_exception" if end == "c_return" else end):
                self._aside = None
        elif event == "call":
            code, scope = frame.f_code, frame.f_globals
            key = id(code), id(scope)
            if key in self._runs:
                return
            if scope.get("__name__") in _ASIDES.get(code.co_name, ()):
                self._aside = frame, "return"
            else:
                self._runs[key] = code, scope, frame.f_builtins
        elif event != "c_call":
            return
        elif argument is print:
            self._aside = frame, "c_return"
        elif isinstance(argument, BuiltinMethodType) and argument.__name__ in FORMATTERS:
            template = argument.__self__
            if isinstance(template, str):
                self._templates.add(str.__str__(template))
