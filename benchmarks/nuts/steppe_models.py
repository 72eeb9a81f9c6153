"""The log densities in steppe, over the unconstrained vector of the Stan program of that name."""

import steppe
from steppe import Tensor
from steppe.distributions import (
    Beta,
    Gamma,
    HalfCauchy,
    HalfNormal,
    LogNormal,
    MultivariateNormal,
    Normal,
)
from steppe.nn.functional import logsigmoid


def ordered(free: Tensor) -> Tensor:
    return steppe.stack([free[0], free[0] + free[1].exp()])


def sigmoid_jacobian(free: Tensor) -> Tensor:
    return (logsigmoid(free) + logsigmoid(-free)).sum()


def schools(q: Tensor, n: int, error: Tensor, y: Tensor) -> Tensor:
    centre, spread, offsets = q[0], q[1].exp(), q[2:]
    prior = Normal(0.0, 8.0).log_prob(centre) + HalfCauchy(4.0).log_prob(spread)
    prior = prior + Normal(0.0, 1.0).log_prob(offsets).sum()
    return q[1] + prior + Normal(centre + spread * offsets, error).log_prob(y).sum()


def regression(q: Tensor, n: int, x: Tensor, y: Tensor) -> Tensor:
    intercept, slope, noise = q[0], q[1], q[2].exp()
    prior = HalfCauchy(5.0).log_prob(noise)
    return q[2] + prior + Normal(intercept + slope * x, noise).log_prob(y).sum()


def hierarchy(q: Tensor, n: int, groups: int, group: Tensor, x: Tensor, y: Tensor) -> Tensor:
    centre, slopes, scales, offsets = q[0], q[1:3], q[3:5].exp(), q[5:]
    prior = Normal(0.0, 5.0).log_prob(q[:3]).sum() + HalfNormal(2.0).log_prob(scales).sum()
    prior = prior + Normal(0.0, 1.0).log_prob(offsets).sum()
    mean = (centre + scales[0] * offsets)[group] + x @ slopes
    return q[3:5].sum() + prior + Normal(mean, scales[1]).log_prob(y).sum()


def garch(q: Tensor, n: int, y: Tensor) -> Tensor:
    level, base, persistence, share = q[0], q[1].exp(), q[2].sigmoid(), q[3].sigmoid()
    memory = persistence * (1 - share)
    variances = [steppe.ones(())]
    for news in base + persistence * share * (y[:-1] - level) ** 2:
        variances.append(news + memory * variances[-1])
    likelihood = Normal(level, steppe.stack(variances).sqrt()).log_prob(y).sum()
    return q[1] + sigmoid_jacobian(q[2:]) + HalfNormal(2.0).log_prob(base) + likelihood


def mixture(q: Tensor, n: int, y: Tensor) -> Tensor:
    means, scales, weight = ordered(q[:2]), q[2:4].exp(), q[4].sigmoid()
    prior = Normal(0.0, 3.0).log_prob(means).sum() + LogNormal(0.0, 0.5).log_prob(scales).sum()
    prior = prior + Beta(4.0, 4.0).log_prob(weight)
    joint = steppe.stack([weight, 1 - weight]).log() + Normal(means, scales).log_prob(y[:, None])
    return q[1:4].sum() + sigmoid_jacobian(q[4]) + prior + joint.logsumexp(1).sum()


def gp(q: Tensor, n: int, x: Tensor, y: Tensor) -> Tensor:
    length, height, noise = q.exp()
    prior = Gamma(12.0, 4.0).log_prob(length) + HalfNormal(3.0).log_prob(height)
    prior = prior + LogNormal(-1.0, 0.5).log_prob(noise)
    kernel = height**2 * (-0.5 * (x[:, None] - x) ** 2 / length**2).exp()
    factor = steppe.linalg.cholesky(kernel + noise**2 * steppe.eye(n))
    return q.sum() + prior + MultivariateNormal(steppe.zeros(n), scale_tril=factor).log_prob(y)


def hmm(q: Tensor, n: int, y: Tensor) -> Tensor:
    means, stay = ordered(q[:2]), q[2:].sigmoid()
    prior = Normal(0.0, 3.0).log_prob(means).sum() + Beta(4.0, 2.0).log_prob(stay).sum()
    moves = steppe.stack([stay[0], 1 - stay[0], 1 - stay[1], stay[1]]).view(2, 2).log()
    forward, *emissions = Normal(means, 1.0).log_prob(y[:, None])
    for emission in emissions:
        forward = (forward[:, None] + moves).logsumexp(0) + emission
    return q[1] + sigmoid_jacobian(q[2:]) + prior + forward.logsumexp(0)
