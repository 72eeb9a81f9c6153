"""A profile's spans, their totals, and the table of either. Times are in microseconds."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class DeviceType(enum.Enum):
    """Where an event ran."""

    CPU = 0
    CUDA = 1


class Columns(NamedTuple):
    """What was recorded beside the times."""

    shapes: bool
    memory: bool
    flops: bool


class Interval(NamedTuple):
    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class _Measured:
    count: int
    cpu_time_total: Any
    device_type = DeviceType.CPU
    device_time = device_time_total = self_device_time_total = 0.0
    device_memory_usage = self_device_memory_usage = 0

    @property
    def cpu_time(self) -> float:
        """The mean time of a call."""
        return float(self.cpu_time_total / max(self.count, 1))


@dataclass(eq=False)
class FunctionEvent(_Measured):
    """One span. The figures that start with `self_` leave out the spans inside it."""

    id: int
    name: str
    thread: int
    time_range: Interval
    input_shapes: list[list[int]]
    flops: int
    is_user_annotation: bool
    self_cpu_memory_usage: int
    cpu_memory_usage: int = 0
    count: int = 1
    cpu_parent: "FunctionEvent | None" = field(default=None, repr=False)
    cpu_children: list["FunctionEvent"] = field(default_factory=list, repr=False)

    @property
    def key(self) -> str:
        return "ProfilerStep*" if self.name.startswith("ProfilerStep#") else self.name

    @property
    def cpu_time_total(self) -> float:
        return self.time_range.elapsed_us()

    @property
    def self_cpu_time_total(self) -> float:
        return self.cpu_time_total - sum(child.cpu_time_total for child in self.cpu_children)


@dataclass(eq=False)
class FunctionEventAvg(_Measured):
    """The totals of the spans that share a key."""

    key: str
    input_shapes: Any = ""
    is_user_annotation: bool = False
    count: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    flops: int = 0
    cpu_parent: FunctionEvent | None = field(default=None, repr=False)

    def add(self, event: "FunctionEvent | FunctionEventAvg") -> None:
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(event, name))


_SUMMED = (
    "count cpu_time_total self_cpu_time_total cpu_memory_usage self_cpu_memory_usage flops".split()
)
_SORT_KEYS = _SUMMED + (
    "cpu_time device_time device_time_total self_device_time_total device_memory_usage "
    "self_device_memory_usage".split()
)
_TIME_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0}


def _time(microseconds: float, unit: str | None) -> str:
    unit = unit or next((name for name, size in _TIME_UNITS.items() if microseconds >= size), "us")
    return f"{microseconds / _TIME_UNITS[unit]:.3f}{unit}"


def _memory(count: int) -> str:
    for unit, size in (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)):
        if abs(count) >= size:
            return f"{count / size:.2f} {unit}"
    return f"{count} B"


def _shortened(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else text[: max(width - 3, 0)] + "..."


class EventList(list[Any]):
    """A list of spans, or of their totals."""

    def __init__(self, events: Iterable[Any], columns: Columns) -> None:
        super().__init__(events)
        self._columns = columns

    def __str__(self) -> str:
        return self.table()

    @property
    def self_cpu_time_total(self) -> float:
        """The time that the events cover."""
        return float(sum(event.self_cpu_time_total for event in self))

    def key_averages(
        self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0
    ) -> "EventList":
        """The totals for each name, or for each name and list of shapes."""
        if group_by_stack_n:
            raise NotImplementedError("key_averages: steppe records no stacks to group by")
        totals: dict[tuple[str, str], FunctionEventAvg] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shapes else ""
            if (group := (event.key, str(shapes))) not in totals:
                totals[group] = FunctionEventAvg(
                    event.key, shapes, event.is_user_annotation, cpu_parent=event.cpu_parent
                )
            totals[group].add(event)
        has_shapes = self._columns.shapes and group_by_input_shapes
        return EventList(totals.values(), self._columns._replace(shapes=has_shapes))

    def total_average(self) -> FunctionEventAvg:
        """The totals of all events."""
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        *,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """A row for each event, with the largest `sort_by` first. `row_limit=-1` shows all."""
        events = [e for e in self if e.cpu_parent is None or not top_level_events_only]
        if sort_by is not None:
            name = sort_by.replace("cuda", "device").replace("xpu", "device")
            if name not in _SORT_KEYS:
                raise ValueError(f"table: expected sort_by from {_SORT_KEYS}, but got {sort_by!r}")
            events.sort(key=lambda event: getattr(event, name), reverse=True)
        if time_unit is not None and time_unit not in _TIME_UNITS:
            raise ValueError(f"table: expected a time_unit of s, ms or us, but got {time_unit!r}")
        if not self:
            return ""
        events = events[:row_limit] if row_limit >= 0 else events
        total = self.self_cpu_time_total
        columns = {"Name": [_shortened(e.key, max_name_column_width) for e in events]}
        for title, times in (
            ("Self CPU", [e.self_cpu_time_total for e in events]),
            ("CPU total", [e.cpu_time_total for e in events]),
        ):
            columns[f"{title} %"] = [f"{taken / (total or 1):.2%}" for taken in times]
            columns[title] = [_time(taken, time_unit) for taken in times]
        columns["CPU time avg"] = [_time(e.cpu_time, time_unit) for e in events]
        if self._columns.memory:
            columns["CPU Mem"] = [_memory(e.cpu_memory_usage) for e in events]
            columns["Self CPU Mem"] = [_memory(e.self_cpu_memory_usage) for e in events]
        columns["# of Calls"] = [str(e.count) for e in events]
        if self._columns.shapes:
            shapes = (str(e.input_shapes) for e in events)
            columns["Input Shapes"] = [_shortened(text, max_shapes_column_width) for text in shapes]
        if self._columns.flops:
            columns["Total MFLOPs"] = [f"{e.flops / 1e6:.3f}" if e.flops else "--" for e in events]

        widths = [max(12, len(title), *map(len, cells)) for title, cells in columns.items()]

        def line(cells: Iterable[str]) -> str:
            return "".join(f"{cell:>{width}}  " for cell, width in zip(cells, widths))

        rule = line("-" * width for width in widths)
        lines = [] if header is None else ["=" * (len(rule) - 2), header]
        lines += [rule, line(columns), rule, *map(line, zip(*columns.values())), rule]
        return "\n".join([*lines, f"Self CPU time total: {_time(total, time_unit)}", ""])
