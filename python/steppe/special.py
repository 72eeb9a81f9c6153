"""Special functions, under the names that `torch.special` gives them."""

import math as _math
from typing import TYPE_CHECKING as _TYPE_CHECKING

import steppe as _steppe
from steppe import Tensor as _Tensor
from steppe._C._special import *  # noqa: F403
from steppe._compat import absent as _absent


def ndtr(input: _Tensor) -> _Tensor:
    """The standard normal distribution function, accurate far into the left tail."""
    return _steppe.erfc(input * -_math.sqrt(0.5)) * 0.5


def entr(input: _Tensor) -> _Tensor:
    """`-x log(x)`, which is 0 at 0, and -inf for a negative x."""
    return _steppe.where(input < 0, -_math.inf, -_steppe.xlogy(input, input))


if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _absent.error(__name__, name)
