"""Times each sampler at its defaults, and counts the effective draws."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from arviz_stats.base import array_stats
from numpyro.infer import MCMC, NUTS

import steppe

from .models import Model

CHAINS, WARMUP, DRAWS = 4, 1000, 1000
SEEDS = range(3)


def timed(sample: Callable[[int], np.ndarray], seed: int) -> tuple[float, float]:
    """The bulk ESS of the worst parameter, and the seconds taken."""
    start = time.perf_counter()
    draws = sample(seed)
    taken = time.perf_counter() - start
    return array_stats.ess(np.moveaxis(draws, -1, 0), method="bulk").min(), taken


def steppe_rate(model: Model) -> float:
    """Effective draws a second. Each run compiles the density again."""

    def sample(seed: int) -> np.ndarray:
        fit = steppe.infer.nuts(
            model.in_steppe,
            steppe.zeros(model.size),
            chains=CHAINS,
            warmup=WARMUP,
            draws=DRAWS,
            seed=seed,
            progress=False,
        )
        return fit.draws.numpy()

    runs = [timed(sample, seed) for seed in SEEDS]
    return statistics.median(ess / taken for ess, taken in runs)


def numpyro_rates(model: Model) -> tuple[float, float]:
    """Effective draws a second, with compiling left out and included."""
    programs = []

    def parallel(chain: Callable[..., Any]) -> Callable[..., Any]:
        """As chain_method="parallel", which would compile again in each run."""
        programs.append(jax.pmap(chain))
        return programs[0]

    mcmc = MCMC(
        NUTS(potential_fn=lambda q: -model.in_jax(q)),
        num_warmup=WARMUP,
        num_samples=DRAWS,
        num_chains=CHAINS,
        chain_method=parallel,
        progress_bar=False,
    )

    def sample(seed: int) -> np.ndarray:
        init = np.random.default_rng(seed).uniform(-2, 2, (CHAINS, model.size))
        mcmc.run(jax.random.key(seed), init_params=init)
        return np.asarray(mcmc.get_samples(group_by_chain=True))

    _, first = timed(sample, SEEDS[0])
    runs = [timed(sample, seed) for seed in SEEDS]
    compiling = first - runs[0][1]
    return (
        statistics.median(ess / taken for ess, taken in runs),
        statistics.median(ess / (taken + compiling) for ess, taken in runs),
    )
