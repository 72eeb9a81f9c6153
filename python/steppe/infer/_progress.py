"""What a user sees of a run while it lasts, and how they end it."""

import signal
import threading
import time
from typing import Any

_QUIET_SECONDS = 2.0


class Progress:
    """Shows a bar once a run has proved long, and turns the first Ctrl-C into a request to stop.

    An exception would be raised anywhere in a density that runs eagerly, and lose the draws.
    """

    def __init__(self, total: int, shown: bool) -> None:
        self.stop_requested = False
        self._total, self._shown = total, shown
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        self._start = time.monotonic()
        self._handles_signal = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._handles_signal:
            signal.signal(signal.SIGINT, self._on_interrupt)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._handles_signal:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._bar is not None:
            if kind is None and not self.stop_requested:
                self._bar.update(self._task, completed=self._total)
            self._bar.stop()

    def _on_interrupt(self, *_: object) -> None:
        if self.stop_requested:
            raise KeyboardInterrupt
        self.stop_requested = True

    def __call__(self, done: int) -> bool:
        """Returns whether to go on."""
        if self._bar is None and self._shown and time.monotonic() - self._start >= _QUIET_SECONDS:
            self._open_bar(done)
        if self._bar is not None:
            self._bar.update(self._task, completed=done, refresh=True)
        return not self.stop_requested

    def _open_bar(self, done: int) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            *progress.Progress.get_default_columns(),
            progress.MofNCompleteColumn(),
            console=console.Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("Sampling", total=self._total, completed=done)
        self._bar.start()
