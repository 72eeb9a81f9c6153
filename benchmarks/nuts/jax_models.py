"""The log densities in JAX, over the unconstrained vector of the Stan program of that name."""

import jax.numpy as jnp
from jax import Array, lax
from jax.nn import log_sigmoid, logsumexp, sigmoid
from numpyro.distributions import (
    Beta,
    Gamma,
    HalfCauchy,
    HalfNormal,
    LogNormal,
    MultivariateNormal,
    Normal,
)


def ordered(free: Array) -> Array:
    return jnp.stack([free[0], free[0] + jnp.exp(free[1])])


def sigmoid_jacobian(free: Array) -> Array:
    return (log_sigmoid(free) + log_sigmoid(-free)).sum()


def schools(q: Array, n: int, error: Array, y: Array) -> Array:
    centre, spread, offsets = q[0], jnp.exp(q[1]), q[2:]
    prior = Normal(0.0, 8.0).log_prob(centre) + HalfCauchy(4.0).log_prob(spread)
    prior += Normal(0.0, 1.0).log_prob(offsets).sum()
    return q[1] + prior + Normal(centre + spread * offsets, error).log_prob(y).sum()


def regression(q: Array, n: int, x: Array, y: Array) -> Array:
    intercept, slope, noise = q[0], q[1], jnp.exp(q[2])
    prior = HalfCauchy(5.0).log_prob(noise)
    return q[2] + prior + Normal(intercept + slope * x, noise).log_prob(y).sum()


def hierarchy(q: Array, n: int, groups: int, group: Array, x: Array, y: Array) -> Array:
    centre, slopes, scales, offsets = q[0], q[1:3], jnp.exp(q[3:5]), q[5:]
    prior = Normal(0.0, 5.0).log_prob(q[:3]).sum() + HalfNormal(2.0).log_prob(scales).sum()
    prior += Normal(0.0, 1.0).log_prob(offsets).sum()
    mean = (centre + scales[0] * offsets)[group] + x @ slopes
    return q[3:5].sum() + prior + Normal(mean, scales[1]).log_prob(y).sum()


def garch(q: Array, n: int, y: Array) -> Array:
    level, base, persistence, share = q[0], jnp.exp(q[1]), sigmoid(q[2]), sigmoid(q[3])
    memory = persistence * (1 - share)

    def step(variance: Array, news: Array) -> tuple[Array, Array]:
        return news + memory * variance, variance

    _, variances = lax.scan(step, jnp.ones(()), base + persistence * share * (y - level) ** 2)
    likelihood = Normal(level, jnp.sqrt(variances)).log_prob(y).sum()
    return q[1] + sigmoid_jacobian(q[2:]) + HalfNormal(2.0).log_prob(base) + likelihood


def mixture(q: Array, n: int, y: Array) -> Array:
    means, scales, weight = ordered(q[:2]), jnp.exp(q[2:4]), sigmoid(q[4])
    prior = Normal(0.0, 3.0).log_prob(means).sum() + LogNormal(0.0, 0.5).log_prob(scales).sum()
    prior += Beta(4.0, 4.0).log_prob(weight)
    joint = jnp.log(jnp.stack([weight, 1 - weight])) + Normal(means, scales).log_prob(y[:, None])
    return q[1:4].sum() + sigmoid_jacobian(q[4]) + prior + logsumexp(joint, 1).sum()


def gp(q: Array, n: int, x: Array, y: Array) -> Array:
    length, height, noise = jnp.exp(q)
    prior = Gamma(12.0, 4.0).log_prob(length) + HalfNormal(3.0).log_prob(height)
    prior += LogNormal(-1.0, 0.5).log_prob(noise)
    kernel = height**2 * jnp.exp(-0.5 * (x[:, None] - x) ** 2 / length**2)
    factor = jnp.linalg.cholesky(kernel + noise**2 * jnp.eye(n))
    return q.sum() + prior + MultivariateNormal(jnp.zeros(n), scale_tril=factor).log_prob(y)


def hmm(q: Array, n: int, y: Array) -> Array:
    means, stay = ordered(q[:2]), sigmoid(q[2:])
    prior = Normal(0.0, 3.0).log_prob(means).sum() + Beta(4.0, 2.0).log_prob(stay).sum()
    moves = jnp.log(jnp.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]]))
    emissions = Normal(means, 1.0).log_prob(y[:, None])

    def step(forward: Array, emission: Array) -> tuple[Array, None]:
        return logsumexp(forward[:, None] + moves, 0) + emission, None

    forward, _ = lax.scan(step, emissions[0], emissions[1:])
    return q[1] + sigmoid_jacobian(q[2:]) + prior + logsumexp(forward)
