"""The older spellings of `steppe.amp`, with "cpu" as the device."""

from typing import Any

import steppe
from steppe import _C, amp


class autocast(amp.autocast):
    """`steppe.autocast("cpu", ...)`, with `enabled` first."""

    def __init__(
        self,
        enabled: bool = True,
        dtype: steppe.dtype = _C.bfloat16,
        cache_enabled: bool = True,
    ) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """`steppe.amp.GradScaler("cpu", ...)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cpu", *args, **kwargs)
