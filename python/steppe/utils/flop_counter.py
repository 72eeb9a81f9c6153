"""Counts the floating-point operations of products and convolutions, from the kernels that run."""

import threading
from collections import Counter, defaultdict
from typing import Any, Self

from steppe import _C
from steppe.nn.modules._calling import (
    register_module_forward_hook,
    register_module_forward_pre_hook,
)
from steppe.nn.modules.module import Module
from steppe.profiler._recording import _Row

__all__ = ["FlopCounterMode"]


class FlopCounterMode:
    """Counts what this thread runs in a `with` block, in all and for each module's forward pass.

    The table shows modules down to `depth`. They are found as they run, so `mods` is not needed.
    """

    def __init__(
        self,
        mods: Module | list[Module] | None = None,
        depth: int | None = 2,
        display: bool = True,
        custom_mapping: dict[Any, Any] | None = None,
    ) -> None:
        if custom_mapping:
            raise NotImplementedError("FlopCounterMode: steppe cannot use a custom_mapping")
        self.depth, self.display = depth, display
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._running: list[str] = []

    def __enter__(self) -> Self:
        self._owns_profile = not _C._is_profiling()
        if self._owns_profile:
            _C._start_profile(False, False)
        self._events_read = _C._profile_length()
        self._counts.clear()
        self._names: dict[int, str] = {}
        self._running, self._thread = ["Global"], threading.get_ident()
        self._hooks = [
            register_module_forward_pre_hook(self._enter_module),
            register_module_forward_hook(self._leave_module, always_call=True),
        ]
        return self

    def __exit__(self, *error: object) -> None:
        self._count()
        self._running = []
        for hook in self._hooks:
            hook.remove()
        if self._owns_profile:
            _C._stop_profile()
        if self.display:
            print(self.get_table())

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """The count of each kernel, under "Global" and under names like "Model.layer"."""
        self._count()
        return {module: dict(counts) for module, counts in self._counts.items()}

    def get_total_flops(self) -> int:
        """The count of everything."""
        return sum(self.get_flop_counts().get("Global", {}).values())

    def get_table(self, depth: int | None = None) -> str:
        """A row for each module, and below it one for each of its kernels."""
        depth, total = self.depth if depth is None else depth, self.get_total_flops()
        rows = []
        for module, counts in self._counts.items():
            level = module.count(".") + (module != "Global")
            if depth is None or level <= depth:
                rows.append((" " * level + module, counts.total()))
                rows += [(f"{' ' * level} - {kernel}", count) for kernel, count in counts.items()]
        width = max((len(name) for name, _ in rows), default=6)
        lines = (f"{name:{width}}  {count:19,}  {count / total:7.2%}" for name, count in rows)
        return "\n".join([f"{'Module':{width}}  {'FLOP':>19}  % Total", *lines])

    def _count(self) -> None:
        if not self._running:
            return
        rows = _C._profile_since(self._events_read)
        self._events_read += len(rows)
        for row in map(_Row._make, rows):
            if row.flops:
                for module in dict.fromkeys(self._running):
                    self._counts[module][row.name] += int(row.flops)

    def _enter_module(self, module: Module, inputs: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        self._count()
        if id(module) not in self._names:
            for name, part in module.named_modules(prefix=type(module).__name__):
                self._names.setdefault(id(part), name)
        self._running.append(self._names[id(module)])

    def _leave_module(self, module: Module, inputs: Any, output: Any) -> None:
        if threading.get_ident() != self._thread:
            return
        self._count()
        if len(self._running) > 1:  # else it began before the block
            self._running.pop()
