"""The switches and queries that PyTorch programs make before they start."""

from steppe._compat import placeholders as _placeholders
from steppe.backends import cpu, cuda, cudnn, mps

__all__ = ["cpu", "cuda", "cudnn", "mps"]


_placeholders.extend(__name__)
