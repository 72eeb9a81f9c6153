"""Kullback-Leibler divergences in closed form."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import steppe
from steppe import Tensor
from steppe.distributions._expectations import above_tangent, divergence_terms, rounded
from steppe.distributions.categorical import Categorical
from steppe.distributions.dirichlet import Dirichlet, _log_beta_rest, _mean_logs_rest
from steppe.distributions.distribution import Distribution
from steppe.distributions.exp_family import ExponentialFamily
from steppe.distributions.independent import Independent
from steppe.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from steppe.distributions.multivariate_normal import (
    MultivariateNormal,
    _log_determinant,
    _lower_inverse,
    _squared_distance,
)
from steppe.distributions.one_hot_categorical import OneHotCategorical
from steppe.distributions.transformed_distribution import TransformedDistribution
from steppe.distributions.utils import _sum_rightmost

_Rule = Callable[[Any, Any], Tensor]
_RULES: dict[tuple[type, type], _Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """A decorator that sets the rule for KL(p || q), for these classes and their subclasses."""
    for kind in (type_p, type_q):
        if not isinstance(kind, type):
            raise TypeError(f"register_kl: expected a class, but got {kind}")

    def register(rule: _Rule) -> _Rule:
        _RULES[type_p, type_q] = rule
        _find_rule.cache_clear()
        return rule

    return register


@functools.cache
def _find_rule(type_p: type, type_q: type) -> _Rule:
    """The rule nearest to p's class, and among those the nearest to q's."""
    pairs = [(p, q) for p in type_p.__mro__ for q in type_q.__mro__ if (p, q) in _RULES]
    names = f"{type_p.__name__} and {type_q.__name__}"
    if not pairs:
        raise NotImplementedError(f"kl_divergence: no rule is registered for {names}")
    nearest_to_q = min(pairs, key=lambda pair: type_q.__mro__.index(pair[1]))
    if _RULES[nearest_to_q] is not _RULES[pairs[0]]:
        warnings.warn(f"kl_divergence: two rules fit {names} equally", RuntimeWarning, stacklevel=3)
    return _RULES[pairs[0]]


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of log p(x) - log q(x) over x from p, in the broadcast batch shape."""
    kinds: tuple[Any, Any] = type(p), type(q)
    return _find_rule(*kinds)(p, q)


def _between_concentrations(a: Tensor, b: Tensor) -> Tensor:
    """For float64. What grows with the concentrations is all in `of_means`."""
    means = (a / a.sum(-1, True)) / (b / b.sum(-1, True))
    of_means = b * above_tangent(means)
    return (of_means + (a - b) * _mean_logs_rest(a)).sum(-1) + (
        _log_beta_rest(b) - _log_beta_rest(a)
    )


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return rounded(_between_concentrations(a.double(), b.double()), a, b)


def _log_ratio(log_p: Tensor, log_q: Tensor, q: Tensor, is_clamped: bool) -> Tensor:
    """log(q / p). A chance of zero rules its outcome out, though its logarithm be clamped."""
    return (log_q - log_p).masked_fill(q == 0, -math.inf) if is_clamped else log_q - log_p


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    log_ratio = _log_ratio(p.logits, q.logits, q.probs, not q._from_logits)
    return divergence_terms(p.probs, q.probs, log_ratio).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot_categoricals(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categoricals(p._categorical, q._categorical)


def _between_scales(ratio: Tensor) -> Tensor:
    """Between two normals with one mean, from the ratio of their scales."""
    excess = ratio - 1
    return (excess - ratio.log()).add(excess.square(), alpha=0.5)


def _check_events(p: Distribution, q: Distribution) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: events of {p.event_shape} and {q.event_shape} differ")


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    _check_events(p, q)
    ratio: Tensor = steppe.linalg.solve_triangular(q._factor, p._factor, upper=False)
    spread = ratio.tril(-1).square().sum((-2, -1)) + _squared_distance(q._factor, p.loc - q.loc)
    return 0.5 * spread + _between_scales(ratio.diagonal(0, -2, -1)).sum(-1)


_VectorNormal = MultivariateNormal | LowRankMultivariateNormal


@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
def _with_low_rank(p: _VectorNormal, q: _VectorNormal) -> Tensor:
    """p's covariance is `diag(own) + factor @ factor.mT`, and q's precision is of that form too."""
    _check_events(p, q)
    if isinstance(p, MultivariateNormal):
        own, factor, log_volume = steppe.zeros_like(p.loc), p._factor, _log_determinant(p._factor)
    else:
        own, factor, log_volume = p.cov_diag, p._unbroadcasted_cov_factor, p._log_volume()

    def trace_with_square_of(root: Tensor) -> Tensor:
        return (root.square().sum(-2) * own).sum(-1) + (root @ factor).square().sum((-2, -1))

    if isinstance(q, MultivariateNormal):
        trace = trace_with_square_of(_lower_inverse(q._factor))
        distance, q_volume = (
            _squared_distance(q._factor, p.loc - q.loc),
            _log_determinant(q._factor),
        )
    else:
        trace = (p.variance / q.cov_diag).sum(-1) - trace_with_square_of(q._relief())
        distance, q_volume = q._squared_distance(p.loc - q.loc), q._log_volume()
    return (trace + distance - p.event_shape[0]) / 2 + (q_volume - log_volume)


@register_kl(ExponentialFamily, ExponentialFamily)
def _exponential_families(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        names = f"{type(p).__name__} and {type(q).__name__}"
        raise NotImplementedError(f"kl_divergence: no rule is registered for {names}")
    natural = q._natural_params
    return q._log_normalizer(*natural) - p._tangent_at(natural)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the reinterpreted dimensions differ")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: the transforms or the event shapes differ")
    return kl_divergence(p.base_dist, q.base_dist)
