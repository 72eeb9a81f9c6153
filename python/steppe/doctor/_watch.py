"""Watches a stretch of a program, and diagnoses it once that is over."""

import contextlib
import os
import sys
import time
import warnings
from collections.abc import Iterable
from types import TracebackType

from steppe.doctor._calls import Timer, wall_timer
from steppe.doctor._diagnosis import Diagnosis
from steppe.doctor._hooks import watching
from steppe.doctor._profile import Clock, Profile
from steppe.doctor._report import Report


class Watch:
    """`report` is None until the `with` block has ended."""

    def __init__(
        self,
        subject: str,
        shows: bool,
        timer: Timer = wall_timer,
        clock: Clock = time.thread_time,
        scripts: Iterable[str] = (),
    ) -> None:
        self._scripts = [os.path.abspath(script) for script in scripts]
        self.report: Report | None = None
        self._subject, self._shows, self._timer, self._clock = subject, shows, timer, clock

    def __enter__(self) -> "Watch":
        self._profile = Profile(self._clock)
        self._process, self._stack = os.getpid(), contextlib.ExitStack()
        self._hooks = self._stack.enter_context(watching(self._profile))
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        profile = vars(self).pop("_profile")  # it holds copies of tensors
        with self._stack:
            profile.stop()
            self._hooks.close()
            if os.getpid() != self._process:  # a forked child is leaving
                return
            # The experiments draw no random numbers, and work on copies.
            with warnings.catch_warnings(action="ignore"):
                diagnosis = Diagnosis(profile, self._timer, self._scripts)
                self.report = diagnosis.report(f"Diagnosis of {self._subject}")
        if self._shows:
            self.report.show(sys.stderr)


def watch(*, show: bool = True) -> Watch:
    """Profiles the PyTorch and steppe ops in a `with` block, then experiments on the costliest.

    Afterwards the watch has a `report`, which `show` prints to the standard error.
    """
    caller = sys._getframe(1).f_code.co_filename
    main = getattr(sys.modules["__main__"], "__file__", None)  # a notebook has none
    return Watch("the watched code", show, scripts=[main, caller] if main else [])
