"""The older spelling of `steppe.profiler`, which has no schedule."""

import os

from steppe._compat import placeholders as _placeholders
from steppe.profiler._events import EventList, FunctionEvent, FunctionEventAvg
from steppe.profiler._recording import Recording, record_function, refuse_options

__all__ = ["EventList", "FunctionEvent", "profile", "record_function"]


class profile:
    """Records the ops, backward nodes and kernels that this thread runs in a `with` block."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_flops: bool = False,
        acc_events: bool = False,
        use_cuda: bool = False,
        use_device: str | None = None,
        with_stack: bool = False,
        with_modules: bool | None = None,
    ) -> None:
        if enabled:
            refuse_options(
                use_cuda=use_cuda,
                use_device=use_device not in (None, "cpu"),
                with_stack=with_stack,
                with_modules=with_modules,
            )
        self.enabled = enabled
        self._recording = Recording(record_shapes, profile_memory, with_flops, acc_events)

    def __enter__(self) -> "profile | None":
        if not self.enabled:
            return None
        self._recording.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self.enabled:
            self._recording.stop()

    def __str__(self) -> str:
        return self.function_events.table()

    @property
    def function_events(self) -> EventList:
        """Each span, in the order of their starts."""
        return self._recording.events()

    @property
    def self_cpu_time_total(self) -> float:
        """The microseconds that the spans cover."""
        return self.function_events.self_cpu_time_total

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0
    ) -> EventList:
        """The totals for each name."""
        return self.function_events.key_averages(group_by_input_shape, group_by_stack_n)

    def total_average(self) -> FunctionEventAvg:
        """The totals of all spans."""
        return self.function_events.total_average()

    def table(self, sort_by: str | None = None, row_limit: int = 100, **options: object) -> str:
        """A row for each span. The options are those of `key_averages().table`."""
        return self.function_events.table(sort_by, row_limit, **options)  # type: ignore[arg-type]

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that Perfetto opens."""
        self._recording.export_chrome_trace(path, {})


_placeholders.extend(__name__)
