"""Checks that the libraries' gradients agree, and times each in that library's own loop."""

import math
import warnings
from functools import partial

import jax
import numpy as np
from jax import Array, lax

import steppe
from benchmarks.timing import best_seconds

from . import stan
from .models import Model


def steppe_row(model: Model, point: np.ndarray) -> np.ndarray:
    position = steppe.tensor(point, requires_grad=True)
    value = model.in_steppe(position)
    return np.append(value.item(), steppe.autograd.grad(value, position)[0].numpy())


def check_agreement(model: Model, with_stan: bool) -> None:
    points = np.random.default_rng(0).uniform(-1, 1, (4, model.size))
    ours = np.stack([steppe_row(model, point) for point in points])
    in_jax = jax.jit(jax.value_and_grad(model.in_jax))
    peers = {"JAX": np.stack([np.append(*in_jax(point)) for point in points])}
    if with_stan:
        rows = peers["Stan"] = stan.evaluate(model.in_stan, model.data, points)
        rows[:, 0] += ours[0, 0] - rows[0, 0]  # Stan drops constant terms
    for peer, theirs in peers.items():
        if not np.allclose(ours, theirs, rtol=1e-8, atol=1e-8):
            raise SystemExit(f"steppe and {peer} disagree on {model.title!r}")


def steppe_seconds(model: Model) -> float:
    """What further draws add to one chain, so the sampler's own work is included."""
    # Short steps make long trajectories, beside which the work for each draw counts for little.
    options = {"chains": 1, "warmup": 200, "target_accept": 0.995, "progress": False}
    sample = partial(steppe.infer.nuts, model.in_steppe, steppe.zeros(model.size), **options)
    calls = {draws: partial(sample, draws=draws) for draws in (10, 1000)}
    with warnings.catch_warnings(action="ignore"):  # of too few draws
        few, many = (call().gradient_evaluations for call in calls.values())
        short, long = best_seconds(calls, rounds=4, burst=0, most=0.5).values()
    return (long - short) / (many - few)


def jax_seconds(model: Model) -> float:
    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Each point depends on the last gradient, so nothing can be hoisted from the loop.
        value, gradient = jax.value_and_grad(model.in_jax)(state[1])
        return state[0] + value, state[1] + 1e-12 * gradient

    start = np.random.default_rng(0).uniform(-0.1, 0.1, model.size)
    loop = jax.jit(lambda steps: lax.fori_loop(0, steps, step, (0.0, start)))

    def per_step(steps: int) -> float:
        call = {"loop": lambda: jax.block_until_ready(loop(steps))}
        return best_seconds(call, rounds=4, burst=0)["loop"] / steps

    return per_step(math.ceil(0.03 / per_step(200)))
