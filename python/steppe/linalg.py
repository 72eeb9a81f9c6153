"""Linear algebra. The last two dimensions hold matrices, and those before them broadcast."""

from typing import NamedTuple

from steppe import Tensor
from steppe._C._linalg import *  # noqa: F403
from steppe._C._linalg import _cholesky_ex


class _FactorAndInfo(NamedTuple):
    L: Tensor
    info: Tensor


def cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> _FactorAndInfo:
    """`cholesky` that reports failure: `info` is 0, or the order of the first bad leading minor."""
    return _FactorAndInfo(*_cholesky_ex(input, upper, check_errors))
