"""A profile that follows a schedule of steps."""

import enum
import json
import os
import socket
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import steppe
from steppe.profiler._events import EventList
from steppe.profiler._recording import Recording, record_function, refuse_options


class ProfilerActivity(enum.Enum):
    """What is timed. Only the CPU can be."""

    CPU = 0
    XPU = 1
    CUDA = 2


class ProfilerAction(enum.Enum):
    """What a profile does during one step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def kineto_available() -> bool:
    """True: packages ask this to learn whether `profile` works, with schedules and traces."""
    return True


def supported_activities() -> set[ProfilerActivity]:
    """The activities that `profile` can record."""
    return {ProfilerActivity.CPU}


def schedule(
    *,
    wait: int,
    warmup: int,
    active: int,
    repeat: int = 0,
    skip_first: int = 0,
    skip_first_wait: int = 0,
) -> Callable[[int], ProfilerAction]:
    """Cycles that let `wait + warmup` steps pass and record `active`. `repeat=0` never ends."""
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError(
            "schedule: expected a positive `active` and no negative count, but got "
            f"{wait=}, {warmup=}, {active=}, {repeat=} and {skip_first=}"
        )
    length = wait + warmup + active

    def action_at(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first + (wait if skip_first_wait else 0), length)
        if step < skip_first or place < wait or 0 < repeat <= cycle:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if place < length - 1 else ProfilerAction.RECORD_AND_SAVE

    return action_at


def _default_schedule_fn(step: int) -> ProfilerAction:
    return ProfilerAction.RECORD


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[["profile"], None]:
    """An `on_trace_ready` that writes each trace to a folder, named as TensorBoard expects."""

    def write(finished: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' if use_gzip else ''}"
        finished.export_chrome_trace(os.path.join(dir_name, name))

    return write


def _check_activities(activities: Iterable[ProfilerActivity]) -> None:
    chosen = list(activities)
    for activity in chosen:
        if not isinstance(activity, ProfilerActivity):
            raise TypeError(f"profile: expected a ProfilerActivity, but got {activity!r}")
        if activity is ProfilerActivity.CUDA and steppe.cuda.is_available():
            raise NotImplementedError(
                "profile: kernels on a GPU cannot be timed. Pass activities=[ProfilerActivity.CPU]."
            )
        if activity is not ProfilerActivity.CPU:
            warnings.warn(f"{activity.name} is not available, so it is not profiled", stacklevel=3)
    if ProfilerActivity.CPU not in chosen:
        raise ValueError("profile: expected ProfilerActivity.CPU among the activities")


class profile:
    """Records the ops, backward nodes and kernels that this thread runs.

    With a `schedule`, call `step()` after each step of the program. `on_trace_ready` is given the
    profile at the end of each cycle. A cycle replaces the last one, unless `acc_events` is set.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[..., Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_flops: bool = False,
        acc_events: bool = False,
        with_stack: bool = False,
        with_modules: bool | None = None,
        experimental_config: None = None,
        execution_trace_observer: None = None,
        custom_trace_id_callback: None = None,
    ) -> None:
        refuse_options(
            with_stack=with_stack,
            with_modules=with_modules,
            experimental_config=experimental_config,
            execution_trace_observer=execution_trace_observer,
            custom_trace_id_callback=custom_trace_id_callback,
        )
        if activities is not None:
            _check_activities(activities)
        self.schedule, self.on_trace_ready = schedule, on_trace_ready
        self.step_num = 0
        self.current_action = self._action()
        self._recording = Recording(record_shapes, profile_memory, with_flops, acc_events)
        self._is_started = False
        self._step_span: record_function | None = None
        self._metadata: dict[str, Any] = {}

    def __enter__(self) -> "profile":
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begins the profile, as entering a `with` block does."""
        if self._is_started:
            raise RuntimeError("profile: it has already been started")
        self._begin_step()
        self._is_started = True

    def stop(self) -> None:
        """Ends the profile, and with it any cycle that is being recorded."""
        if not self._is_started:
            raise RuntimeError("profile: it has not been started")
        self._end_step(ends_cycle=True)
        self._is_started = False

    def step(self) -> None:
        """Says that the program's next step begins."""
        if not self._is_started:
            raise RuntimeError("profile: step() was called outside the profile")
        self.step_num += 1
        saves, action = self.current_action is ProfilerAction.RECORD_AND_SAVE, self._action()
        self._end_step(ends_cycle=saves or action not in _RECORDING)
        self.current_action = action
        self._begin_step()

    def events(self) -> EventList:
        """Each span of the last cycle that was recorded, in the order of their starts."""
        return self._recording.events()

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0
    ) -> EventList:
        """The totals for each name."""
        return self.events().key_averages(group_by_input_shape, group_by_stack_n)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that Perfetto opens. A name that ends in `.gz` gets it compressed."""
        self._recording.export_chrome_trace(path, self._metadata)

    def add_metadata(self, key: str, value: str) -> None:
        """Adds a string to the top level of the trace."""
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        """Adds a value, given as JSON, to the top level of the trace."""
        self._metadata[key] = json.loads(value)

    def _action(self) -> ProfilerAction:
        action = (self.schedule or _default_schedule_fn)(self.step_num)
        if not isinstance(action, ProfilerAction):
            raise TypeError(f"profile: expected a ProfilerAction from the schedule, not {action!r}")
        return action

    def _begin_step(self) -> None:
        if self.current_action not in _RECORDING:
            return
        if not self._recording.is_running:
            self._recording.start()
        if self.schedule:
            self._step_span = record_function(f"ProfilerStep#{self.step_num}").__enter__()

    def _end_step(self, ends_cycle: bool) -> None:
        if self._step_span:
            self._step_span.__exit__()
            self._step_span = None
        if ends_cycle and self._recording.is_running:
            self._recording.stop()
            if self.on_trace_ready:
                self.on_trace_ready(self)
