"""Starts and stops the library's recording of spans, and writes them as a Chrome trace."""

import functools
import gzip
import json
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from steppe import _C
from steppe._compat import manual
from steppe.profiler._events import Columns, EventList, FunctionEvent, Interval

_ANNOTATION, _MEMORY = 1, 2  # as in ProfileEvent::Kind


class _Row(NamedTuple):
    name: str
    kind: int
    parent: int
    start: int  # in nanoseconds
    end: int
    shapes: list[list[int]]
    bytes: int
    flops: float


class record_function:
    """Gives a name to a block, or as a decorator to a function. `args` is not shown."""

    def __init__(self, name: str, args: str | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"record_function: expected a name, but got {type(name).__name__}")
        self.name, self.args = name, args
        self._spans: list[int] = []

    def __enter__(self) -> "record_function":
        self._spans.append(_C._begin_span(self.name))
        return self

    def __exit__(self, *error: object) -> None:
        _C._end_span(self._spans.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        name = self.name

        @functools.wraps(function)
        def named(*args: Any, **kwargs: Any) -> Any:
            with record_function(name):
                return function(*args, **kwargs)

        return named


def refuse_options(**options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise NotImplementedError(
            f"profile: {' and '.join(given)} cannot be used in steppe. "
            f"See {manual.page('guides/profiler.md')}"
        )


class Recording:
    """The spans between `start` and `stop`. They become objects when they are first asked for."""

    def __init__(self, shapes: bool, memory: bool, flops: bool, accumulates: bool) -> None:
        self.is_running = False
        self._columns = Columns(bool(shapes), bool(memory), bool(flops))
        self._accumulates = accumulates
        self._thread = 0
        self._cycles: list[list[_Row]] = []
        self._events: EventList | None = None

    def start(self) -> None:
        _C._start_profile(self._columns.shapes, self._columns.memory)
        self.is_running, self._thread = True, threading.get_native_id()

    def stop(self) -> None:
        if threading.get_native_id() != self._thread:
            raise RuntimeError("profile: it must be stopped on the thread that started it")
        rows = list(map(_Row._make, _C._stop_profile()))
        self._cycles = [*self._cycles, rows] if self._accumulates else [rows]
        self.is_running, self._events = False, None

    def events(self) -> EventList:
        if self._events is None:
            origin = next((rows[0].start for rows in self._finished() if rows), 0)
            self._events = EventList([], self._columns)
            for rows in self._cycles:
                self._events += self._events_of(rows, origin, len(self._events))
        return self._events

    def export_chrome_trace(self, path: str | os.PathLike[str], metadata: dict[str, Any]) -> None:
        entries, held, place = [], 0, {"pid": os.getpid(), "tid": self._thread}
        for row in self._finished()[-1]:
            entry = {"name": row.name, "ts": row.start / 1e3, **place}
            if row.kind == _MEMORY:
                held += row.bytes
                args = {"Bytes": row.bytes, "Total Allocated": held, "Device Type": 0}
                entry |= {"ph": "i", "s": "t", "cat": "cpu_instant_event", "args": args}
            else:
                entry |= {
                    "ph": "X",
                    "cat": "user_annotation" if row.kind == _ANNOTATION else "cpu_op",
                    "dur": (row.end - row.start) / 1e3,
                    "args": {"Input Dims": row.shapes} if row.shapes else {},
                }
            entries.append(entry)
        trace = {"schemaVersion": 1, "displayTimeUnit": "ms", **metadata, "traceEvents": entries}
        with (gzip.open if os.fspath(path).endswith(".gz") else open)(path, "wt") as file:
            file.write(json.dumps(trace))

    def _finished(self) -> list[list[_Row]]:
        if not self._cycles:
            raise RuntimeError(
                "profile: nothing has been recorded to its end. Ask for results after the profile "
                "stops, or in on_trace_ready, and run enough steps for the schedule."
            )
        return self._cycles

    def _events_of(self, rows: list[_Row], origin: int, first_id: int) -> list[FunctionEvent]:
        events: dict[int, FunctionEvent] = {}
        for index, row in enumerate(rows):
            parent = events.get(row.parent)
            if row.kind == _MEMORY and parent:
                parent.self_cpu_memory_usage += row.bytes
                continue
            event = events[index] = FunctionEvent(
                id=first_id + len(events),
                name=row.name,
                thread=self._thread,
                time_range=Interval((row.start - origin) / 1e3, (row.end - origin) / 1e3),
                input_shapes=row.shapes,
                flops=int(row.flops) if self._columns.flops else 0,
                is_user_annotation=row.kind == _ANNOTATION,
                self_cpu_memory_usage=row.bytes,
                cpu_parent=parent,
            )
            if parent:
                parent.cpu_children.append(event)
        for event in reversed(events.values()):
            below = sum(child.cpu_memory_usage for child in event.cpu_children)
            event.cpu_memory_usage = event.self_cpu_memory_usage + below
        return list(events.values())


def _stop_in_child() -> None:
    """Nothing would read what a forked worker recorded."""
    if _C._is_profiling():
        _C._stop_profile()


os.register_at_fork(after_in_child=_stop_in_child)
