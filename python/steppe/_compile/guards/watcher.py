"""Notes the Python code that runs during a call."""

import gc
import sys
from collections.abc import Iterable
from types import BuiltinMethodType, FrameType
from typing import Any

from steppe._compile.guards.builder import BuiltGuards, GuardBuilder, OptimizerStep
from steppe._compile.guards.bytecode import FORMATTERS, ExecutedCode, ScopedCode
from steppe._compile.guards.origins import LOG_WRITERS, Unguardable

# What these functions call gives the caller nothing to compute with.
_UNTRACED: dict[str, tuple[str, ...]] = {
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
        self._code: dict[tuple[int, int], ScopedCode] = {}
        self._templates: set[str] = set()
        self._untraced: tuple[FrameType, str] | None = None  # the frame and event that end it
        self._watching = False
        self._missed_calls = False
        self._earlier_profiler: Any = None
        self._was_collecting = False
        #: Why the call must not be replayed, if its own code says so.
        self.refusal = ""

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
        # Python also tells a profiler nothing inside a debugger's callback, as at its prompt.
        saw_this_call = (id(Watcher.stop.__code__), id(globals())) in self._code
        self._missed_calls = sys.getprofile() != self._note or not saw_this_call
        sys.setprofile(None)
        earlier, self._earlier_profiler = self._earlier_profiler, None
        self._watching, self._untraced = False, None
        if self._was_collecting:
            gc.enable()
        if callable(earlier):
            sys.setprofile(earlier)
        elif hasattr(earlier, "enable"):  # cProfile, which installs itself from C
            earlier.enable()

    def build_guards(
        self, function: object, roots: Iterable[object], steps: Iterable[OptimizerStep]
    ) -> BuiltGuards:
        """Guards on all that the call may have read, and the tensors and objects among it.

        `roots` are the arguments that are not tensors, and the types of the others. A replay reads
        the learning rates of `steps` by itself. Raises Unguardable if it cannot be sure.
        """
        if self.refusal:
            raise Unguardable(self.refusal)
        if self._missed_calls:
            raise Unguardable("a profiler or debugger hid the code that it ran")
        executed = ExecutedCode(self._code.values(), self._templates)
        return GuardBuilder(executed, steps).build(function, roots)

    def code_run(self) -> frozenset[tuple[int, int]]:
        """Identifies each piece of code that ran, with its globals."""
        return frozenset(self._code)

    def _note(self, frame: FrameType, event: str, argument: object) -> None:
        if self._untraced is not None:
            owner, end = self._untraced
            if frame is owner and event in (end, "c_exception" if end == "c_return" else end):
                self._untraced = None
        elif event == "call":
            code, scope = frame.f_code, frame.f_globals
            key = id(code), id(scope)
            if key in self._code:
                return
            if scope.get("__name__") in _UNTRACED.get(code.co_name, ()):
                self._untraced = frame, "return"
            else:
                self._code[key] = code, scope, frame.f_builtins
        elif event != "c_call":
            return
        elif argument is print:
            self._untraced = frame, "c_return"
        elif isinstance(argument, BuiltinMethodType) and argument.__name__ in FORMATTERS:
            template = argument.__self__
            if isinstance(template, str):
                self._templates.add(str.__str__(template))


def current_watcher() -> Watcher | None:
    """The watcher of the call that is being recorded on this thread, if there is one."""
    owner = getattr(sys.getprofile(), "__self__", None)
    return owner if isinstance(owner, Watcher) else None
