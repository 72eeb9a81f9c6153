"""The switches and queries that PyTorch programs make before they start."""

import sys as _sys
import types as _types

from steppe._compat import placeholders as _placeholders
from steppe.backends import _flags, cpu, cuda, cudnn, mps

__all__ = ["cpu", "cuda", "cudnn", "mps"]


class _Flags(_types.ModuleType):
    fp32_precision = _flags.Precision(_flags.TF32_PRODUCTS, _flags.TF32_CONVOLUTIONS)


_sys.modules[__name__].__class__ = _Flags
_placeholders.extend(__name__)
