"""Special functions, under the names that `torch.special` gives them."""

import math as _math

import steppe as _steppe
from steppe import Tensor as _Tensor
from steppe._C._special import *  # noqa: F403


def ndtr(input: _Tensor) -> _Tensor:
    """The standard normal distribution function, accurate far into the left tail."""
    return _steppe.erfc(input * -_math.sqrt(0.5)) * 0.5


def entr(input: _Tensor) -> _Tensor:
    """`-x log(x)`, which is 0 at 0, and -inf for a negative x."""
    return _steppe.where(input < 0, -_math.inf, -_steppe.xlogy(input, input))


def multigammaln(input: _Tensor, p: int) -> _Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise RuntimeError(f"multigammaln: expected p of at least 1, but got {p}")
    steps = _steppe.arange(p, dtype=input.dtype, device=input.device) * 0.5
    return (input.unsqueeze(-1) - steps).lgamma().sum(-1) + p * (p - 1) / 4 * _math.log(_math.pi)
