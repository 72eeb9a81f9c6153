"""cuDNN's flags. They matter only on a GPU, where one that cannot be honoured gives a warning."""

import contextlib
import sys
import types
import warnings
from collections.abc import Iterator

from steppe import cuda
from steppe.cuda import is_available as is_available

#: cuDNN cannot be switched off.
enabled = True
#: Has no effect: cuDNN's heuristics choose the algorithm.
benchmark = False
#: cuDNN may still choose an engine that is not. The CPU always is.
deterministic = False
#: On a GPU this sets `steppe.cuda.allow_tf32`, which covers matrix products too.
allow_tf32 = False


class _Precision:
    #: The newer spelling of `allow_tf32`.
    fp32_precision = "none"

    def __setattr__(self, name: str, value: object) -> None:
        if name != "fp32_precision":
            raise AttributeError(f"backends.cudnn: there is no flag {name!r}")
        if is_available():
            cuda.allow_tf32(value == "tf32")
        super().__setattr__(name, value)


conv = _Precision()

_FIXED_ON_A_GPU = {"enabled": True, "deterministic": False}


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
    before = {name: globals()[name] for name in wanted}
    try:
        for name, value in wanted.items():
            setattr(sys.modules[__name__], name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(sys.modules[__name__], name, value)


class _Flags(types.ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIXED_ON_A_GPU and value != _FIXED_ON_A_GPU[name] and is_available():
            warnings.warn(f"backends.cudnn: steppe cannot honour {name}={value}", stacklevel=2)
        if name == "allow_tf32" and is_available():
            cuda.allow_tf32(bool(value))
        super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Flags
