"""The older spellings of `steppe.amp`, with "cuda" as the device."""

from typing import Any

import steppe
from steppe import _C, amp


class autocast(amp.autocast):
    """`steppe.autocast("cuda", ...)`, with `enabled` first."""

    def __init__(
        self, enabled: bool = True, dtype: steppe.dtype = _C.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """`steppe.amp.GradScaler("cuda", ...)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


def custom_fwd(fwd: Any = None, *, cast_inputs: steppe.dtype | None = None) -> Any:
    """`steppe.amp.custom_fwd` for CUDA."""
    return amp.custom_fwd(fwd, device_type="cuda", cast_inputs=cast_inputs)


def custom_bwd(bwd: Any) -> Any:
    """`steppe.amp.custom_bwd` for CUDA."""
    return amp.custom_bwd(bwd, device_type="cuda")
