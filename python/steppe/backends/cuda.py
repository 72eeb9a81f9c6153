"""The flags of CUDA's matrix products and attention."""

from steppe import cuda
from steppe._compat import placeholders as _placeholders

__all__ = ["is_built", "matmul"]


class _Matmul:
    #: On a GPU either of these sets `steppe.cuda.allow_tf32`, which covers convolutions too.
    allow_tf32 = False
    fp32_precision = "none"
    #: These only permit less precision, which steppe never takes.
    allow_fp16_reduced_precision_reduction = False
    allow_bf16_reduced_precision_reduction = False
    allow_fp16_accumulation = False

    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(self, name):
            raise AttributeError(f"backends.cuda.matmul has no flag {name!r}")
        if name in ("allow_tf32", "fp32_precision") and cuda.is_available():
            cuda.allow_tf32(value in (True, "tf32"))
        super().__setattr__(name, value)


matmul = _Matmul()


def is_built() -> bool:
    """Whether there is a GPU to use, since the CUDA back end is loaded only then."""
    return cuda.is_available()


_placeholders.extend(__name__)
