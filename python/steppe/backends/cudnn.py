"""cuDNN's flags. They matter only on a GPU."""

import contextlib
import sys
import types
import warnings
from collections.abc import Iterator

from steppe.backends import _flags
from steppe.cuda import is_available as is_available

#: cuDNN cannot be switched off.
enabled = True
#: Has no effect: cuDNN's heuristics choose the algorithm.
benchmark = False
#: Whether convolutions must give the same bits on each call. `_Flags` holds it.
deterministic: bool
#: Whether float32 convolutions may round their operands to TF32. `_Flags` holds it.
allow_tf32: bool


class _Convolutions:
    __slots__ = ()
    fp32_precision = _flags.Precision(_flags.TF32_CONVOLUTIONS)


conv = _Convolutions()


def version() -> None:
    """None, since steppe is built without cuDNN and loads it only for a GPU."""


@contextlib.contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
) -> Iterator[None]:
    """Sets the flags within a `with` block."""
    wanted = {
        "enabled": enabled,
        "benchmark": benchmark,
        "deterministic": deterministic,
        "allow_tf32": allow_tf32,
    }
    module = sys.modules[__name__]
    before = {name: getattr(module, name) for name in wanted}
    try:
        for name, value in wanted.items():
            setattr(module, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(module, name, value)


class _Flags(types.ModuleType):
    deterministic = _flags.DETERMINISTIC_CONVOLUTIONS
    allow_tf32 = _flags.TF32_CONVOLUTIONS
    fp32_precision = _flags.Precision(_flags.TF32_CONVOLUTIONS)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), "allow_tf32", "deterministic", "fp32_precision"]

    def __setattr__(self, name: str, value: object) -> None:
        if name == "enabled" and not value and is_available():
            warnings.warn("backends.cudnn: steppe cannot honour enabled=False", stacklevel=2)
        super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Flags
