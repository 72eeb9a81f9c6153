"""The divergences between scalar families. Importing this registers them."""

import functools
import math

import steppe
from steppe import Tensor
from steppe.distributions._expectations import (
    above_tangent,
    digamma_rest,
    divergence_terms,
    lgamma_rest,
    rounded,
)
from steppe.distributions._scalar import ScalarFamily, TrialFamily
from steppe.distributions.bernoulli import Bernoulli
from steppe.distributions.beta import Beta
from steppe.distributions.binomial import Binomial
from steppe.distributions.cauchy import Cauchy
from steppe.distributions.continuous_bernoulli import ContinuousBernoulli
from steppe.distributions.dirichlet import _log_multivariate_beta
from steppe.distributions.distribution import Distribution
from steppe.distributions.exponential import Exponential
from steppe.distributions.gamma import Gamma
from steppe.distributions.geometric import Geometric
from steppe.distributions.gumbel import Gumbel
from steppe.distributions.half_cauchy import HalfCauchy
from steppe.distributions.half_normal import HalfNormal
from steppe.distributions.kl import (
    _RULES,
    _between_concentrations,
    _between_scales,
    _log_ratio,
    _Rule,
    register_kl,
)
from steppe.distributions.laplace import Laplace
from steppe.distributions.log_normal import LogNormal
from steppe.distributions.normal import Normal
from steppe.distributions.pareto import Pareto
from steppe.distributions.poisson import Poisson
from steppe.distributions.uniform import Uniform
from steppe.distributions.utils import _broadcast_shapes, euler_constant


def _in_float64(rule: _Rule) -> _Rule:
    """For a rule whose terms may cancel, or leave the range of float32 where their sum does not."""

    @functools.wraps(rule)
    def widened(p: ScalarFamily, q: ScalarFamily) -> Tensor:
        (wide_p, of_p), (wide_q, of_q) = p._in_float64(), q._in_float64()
        return rounded(rule(wide_p, wide_q), *of_p, *of_q)

    return widened


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normals(p: Normal, q: Normal) -> Tensor:
    return _between_scales(p.scale / q.scale).add(((p.loc - q.loc) / q.scale).square(), alpha=0.5)


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _between_scales(p.scale / q.scale)


@register_kl(Cauchy, Cauchy)
@_in_float64
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    distance = (p.loc - q.loc).square() + (p.scale - q.scale).square()
    return (distance / (4 * p.scale * q.scale)).log1p()


@register_kl(HalfCauchy, HalfCauchy)
@_in_float64
def _half_cauchys(p: HalfCauchy, q: HalfCauchy) -> Tensor:
    return ((p.scale - q.scale).square() / (4 * p.scale * q.scale)).log1p()


@register_kl(Laplace, Laplace)
@_in_float64
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    from_gap = (gap + p.scale * (-gap / p.scale).expm1()) / q.scale
    return from_gap + above_tangent(p.scale / q.scale)


@register_kl(Exponential, Exponential)
@_in_float64
def _exponentials(p: Exponential, q: Exponential) -> Tensor:
    return above_tangent(q.rate / p.rate)


@register_kl(Gamma, Gamma)
@_in_float64
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration, q.concentration
    of_means = b * above_tangent(p.mean / q.mean)
    return of_means + (a - b) * digamma_rest(a) + (lgamma_rest(b) - lgamma_rest(a))


def _as_dirichlet(d: Beta) -> Tensor:
    return steppe.stack([d.concentration1, d.concentration0], -1)


@register_kl(Beta, Beta)
@_in_float64
def _betas(p: Beta, q: Beta) -> Tensor:
    return _between_concentrations(_as_dirichlet(p), _as_dirichlet(q))


@register_kl(Poisson, Poisson)
@_in_float64
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return divergence_terms(p.rate, q.rate, (q.rate / steppe.where(p.rate > 0, p.rate, 1)).log())


def _trials(p: TrialFamily, q: TrialFamily) -> Tensor:
    (p_masses, p_logs), (q_masses, q_logs) = p._outcomes(), q._outcomes()
    log_ratio = _log_ratio(p_logs, q_logs, q_masses, not q._is_logits)
    return divergence_terms(p_masses, q_masses, log_ratio).sum(-1)


register_kl(Bernoulli, Bernoulli)(_in_float64(_trials))


@register_kl(Binomial, Binomial)
@_in_float64
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: no closed form when q has more trials than p")
    return (p.total_count * _trials(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Geometric, Geometric)
@_in_float64
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Pareto, Pareto)
@_in_float64
def _paretos(p: Pareto, q: Pareto) -> Tensor:
    divergence = q.alpha * (p.scale / q.scale).log() + above_tangent(q.alpha / p.alpha)
    return divergence.masked_fill(p.scale < q.scale, math.inf)


# Between families, the divergence is the mean of -log q under p, less p's entropy.


def _mean_log(p: Beta | Exponential | Pareto | Uniform) -> Tensor:
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    if isinstance(p, Beta):
        return p.concentration1.digamma() - (p.concentration1 + p.concentration0).digamma()
    if isinstance(p, Exponential):
        return -p.rate.log() - euler_constant
    return _mean_log_between(p.low, p.high)


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (steppe.xlogy(high, high.abs()) - steppe.xlogy(low, low.abs())) / (high - low) - 1


def _unless_negative(p: Distribution, divergence: Tensor) -> Tensor:
    return divergence.masked_fill(p.low < 0, math.inf) if isinstance(p, Uniform) else divergence


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Laplace, Normal)
@register_kl(ContinuousBernoulli, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Pareto, Normal)
@register_kl(Uniform, Normal)
@_in_float64
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    spread = (p.variance + (p.mean - q.loc).square()) / q.scale.square()
    return 0.5 * (spread + math.log(2 * math.pi)) + q.scale.log() - p.entropy()


@register_kl(Beta, Exponential)
@register_kl(Gamma, Exponential)
@register_kl(ContinuousBernoulli, Exponential)
@register_kl(Pareto, Exponential)
@register_kl(Uniform, Exponential)
@_in_float64
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _unless_negative(p, q.rate * p.mean - q.rate.log() - p.entropy())


@register_kl(Beta, Gamma)
@register_kl(Exponential, Gamma)
@register_kl(Pareto, Gamma)
@register_kl(Uniform, Gamma)
@_in_float64
def _to_gamma(p: Beta | Exponential | Pareto | Uniform, q: Gamma) -> Tensor:
    a = q.concentration
    cross = q.rate * p.mean + (1 - a) * _mean_log(p) + a.lgamma() - a * q.rate.log()
    return _unless_negative(p, cross - p.entropy())


@register_kl(Beta, Uniform)
@register_kl(ContinuousBernoulli, Uniform)
@register_kl(Uniform, Uniform)
@_in_float64
def _to_uniform(p: Beta | ContinuousBernoulli | Uniform, q: Uniform) -> Tensor:
    low, high = (p.low, p.high) if isinstance(p, Uniform) else (0, 1)
    divergence = (q.high - q.low).log() - p.entropy()
    return divergence.masked_fill((q.low > low) | (q.high < high), math.inf)


@register_kl(Uniform, Beta)
@_in_float64
def _uniform_to_beta(p: Uniform, q: Beta) -> Tensor:
    cross = (1 - q.concentration1) * _mean_log(p) + _log_multivariate_beta(_as_dirichlet(q))
    cross = cross + (1 - q.concentration0) * _mean_log_between(1 - p.high, 1 - p.low)
    return (cross - p.entropy()).masked_fill((p.low < 0) | (p.high > 1), math.inf)


@register_kl(Beta, ContinuousBernoulli)
@register_kl(ContinuousBernoulli, ContinuousBernoulli)
@register_kl(Uniform, ContinuousBernoulli)
@_in_float64
def _to_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    divergence = -q._mean_log_prob(p.mean) - p.entropy()
    if isinstance(p, Uniform):
        return divergence.masked_fill((p.low < 0) | (p.high > 1), math.inf)
    return divergence


def _log_mean_decay(p: Exponential | Gamma | Gumbel | Normal | Uniform, scale: Tensor) -> Tensor:
    """The logarithm of the mean of exp(-x / scale)."""
    if isinstance(p, Normal):
        return (p.scale / scale).square() / 2 - p.loc / scale
    if isinstance(p, Gumbel):
        return (1 + p.scale / scale).lgamma() - p.loc / scale
    if isinstance(p, Uniform):
        width = (p.high - p.low) / scale
        return (-(-width).expm1() / width).log() - p.low / scale
    return -p.mean * p.rate * (1 / (p.rate * scale)).log1p()


@register_kl(Exponential, Gumbel)
@register_kl(Gamma, Gumbel)
@register_kl(Gumbel, Gumbel)
@register_kl(Normal, Gumbel)
@register_kl(Uniform, Gumbel)
@_in_float64
def _to_gumbel(p: Exponential | Gamma | Gumbel | Normal | Uniform, q: Gumbel) -> Tensor:
    mean_decay = (_log_mean_decay(p, q.scale) + q.loc / q.scale).exp()
    return (p.mean - q.loc) / q.scale + mean_decay + q.scale.log() - p.entropy()


@register_kl(Uniform, Pareto)
@_in_float64
def _uniform_to_pareto(p: Uniform, q: Pareto) -> Tensor:
    cross = (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log()
    return (cross - p.entropy()).masked_fill(p.low < q.scale, math.inf)


@register_kl(Normal, Laplace)
@_in_float64
def _normal_to_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    mean_distance = math.sqrt(2) * p.scale * ((-z * z).exp() / math.sqrt(math.pi) + z * z.erf())
    return mean_distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Bernoulli, Poisson)
@_in_float64
def _bernoulli_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - steppe.xlogy(p.probs, q.rate) - p.entropy()


def _outside_support(p: Distribution, q: Distribution) -> Tensor:
    return p.mean.new_full(_broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


_RULES.update(
    ((wide, narrow), _outside_support)
    for wider, narrower in [
        (
            (Normal, Laplace, Gumbel),
            (Beta, ContinuousBernoulli, Exponential, Gamma, Pareto, Uniform),
        ),
        ((Exponential, Gamma), (Beta, ContinuousBernoulli, Pareto, Uniform)),
        ((Pareto,), (Beta, ContinuousBernoulli, Uniform)),
        ((Beta, ContinuousBernoulli), (Pareto,)),
        ((Poisson,), (Bernoulli, Binomial)),
    ]
    for wide in wider
    for narrow in narrower
)
