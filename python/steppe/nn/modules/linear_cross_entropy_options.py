"""How `linear_cross_entropy` saves memory."""

from typing import Any, NamedTuple

import steppe


# No dataclass: importing that module would add a third to `import steppe`.
class _Fields(NamedTuple):
    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: steppe.dtype | None = None


class LinearCrossEntropyOptions(_Fields):
    """Makes `linear_cross_entropy` hold the logits of only `batch_chunk_size` samples at a time.

    Without that size, a chunk has about 2^24 logits, and with no `chunking_method` either there is
    one chunk. Under every `acc_policy` the work is in float32, or in float64 if that is the
    input's dtype or `acc_dtype`. The graph may always be retained.
    """

    __slots__ = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        name = type(self).__name__
        if self.batch_chunk_size is not None and self.batch_chunk_size < 1:
            raise ValueError(f"{name}: batch_chunk_size {self.batch_chunk_size} is not positive")
        if self.acc_policy not in ("auto", "accurate", "compact"):
            raise ValueError(f"{name}: there is no acc_policy {self.acc_policy!r}")
        if (self.chunking_method or "auto").partition(":")[0] not in ("auto", "aspect_ratio"):
            raise ValueError(f"{name}: there is no chunking_method {self.chunking_method!r}")
