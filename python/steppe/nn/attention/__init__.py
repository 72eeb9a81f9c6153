"""PyTorch's switches between attention kernels. Steppe has one kernel, which takes every call."""

import contextlib
import enum
from collections.abc import Iterable

from steppe._compat import placeholders as _placeholders

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """The kernels that PyTorch can choose from."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


class sdpa_kernel(contextlib.ContextDecorator):
    """A context or decorator that has no effect, since the choice changes only the rounding."""

    def __init__(
        self, backends: SDPBackend | Iterable[SDPBackend], set_priority: bool = False
    ) -> None:
        for backend in backends if isinstance(backends, list | tuple | set) else [backends]:
            if not isinstance(backend, SDPBackend):
                raise TypeError(f"sdpa_kernel: expected an SDPBackend, but got {backend!r}")

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


_placeholders.extend(__name__)
