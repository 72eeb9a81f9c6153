"""The parts of entropies and divergences, in forms that neither cancel nor make NaN of a mask."""

import functools

import steppe
from steppe import Tensor

# What is left of each function after the terms that grow: a log(a) - a, and log(a).
lgamma_rest = steppe._C._lgamma_rest
digamma_rest = steppe._C._digamma_rest
# p log(p / q) - p + q, from p, q and log(q / p).
divergence_terms = steppe._C._divergence_terms


def rounded(result: Tensor, *parameters: Tensor) -> Tensor:
    """A float64 result in the dtype that arithmetic on the parameters would have given."""
    floating = [each for each in parameters if each.is_floating_point()]
    deciding = [each for each in floating if each.ndim > 0] or floating
    dtypes = [each.dtype for each in deciding] or [steppe.get_default_dtype()]
    return result.to(functools.reduce(steppe.promote_types, dtypes))


def entropy_terms(mass: Tensor, log_mass: Tensor) -> Tensor:
    """-mass * log_mass, where an outcome without mass adds nothing, even to a gradient."""
    return mass * steppe.where(mass > 0, -log_mass, 0)


def above_tangent(ratio: Tensor) -> Tensor:
    """By how much -log(ratio) exceeds its tangent at 1."""
    return ratio - 1 - ratio.log()


def over_gap(numerator: Tensor, gap: Tensor, otherwise: float) -> Tensor:
    """`numerator / gap` where the gap is positive, and elsewhere a constant with no gradient."""
    closed = gap <= 0
    return (numerator / gap.masked_fill(closed, 1)).masked_fill(closed, otherwise)
