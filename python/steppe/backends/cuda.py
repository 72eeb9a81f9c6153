"""The flags of CUDA's matrix products and attention."""

from steppe import cuda
from steppe._compat import placeholders as _placeholders
from steppe.backends import _flags

__all__ = ["is_built", "matmul"]


class _Matmul:
    allow_tf32 = _flags.TF32_PRODUCTS
    fp32_precision = _flags.Precision(_flags.TF32_PRODUCTS)
    #: These only permit less precision, which steppe never takes.
    allow_fp16_reduced_precision_reduction = False
    allow_bf16_reduced_precision_reduction = False
    allow_fp16_accumulation = False

    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(self, name):
            raise AttributeError(f"backends.cuda.matmul has no flag {name!r}")
        super().__setattr__(name, value)


matmul = _Matmul()


def is_built() -> bool:
    """Whether there is a GPU to use, since the CUDA back end is loaded only then."""
    return cuda.is_available()


_placeholders.extend(__name__)
