"""Times each sampler at its defaults, and counts the effective draws."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from arviz_stats.base import array_stats
from numpyro.infer import MCMC, NUTS

import steppe

from .models import Model

CHAINS, WARMUP, DRAWS = 4, 1000, 1000
SEEDS = range(3)


class Run(NamedTuple):
    draws: np.ndarray
    ess: float  # the bulk ESS of the worst parameter
    seconds: float


def timed(sample: Callable[[int], np.ndarray], seed: int) -> Run:
    start = time.perf_counter()
    draws = sample(seed)
    taken = time.perf_counter() - start
    return Run(draws, array_stats.ess(np.moveaxis(draws, -1, 0), method="bulk").min(), taken)


def steppe_runs(model: Model) -> list[Run]:
    """Each run compiles the density again."""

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

    return [timed(sample, seed) for seed in SEEDS]


def numpyro_runs(model: Model) -> tuple[list[Run], float]:
    """Runs that are already compiled, and the seconds that compiling took."""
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

    first, *runs = [timed(sample, seed) for seed in [SEEDS[0], *SEEDS]]
    return runs, first.seconds - runs[0].seconds


def check_agreement(model: Model, ours: list[Run], theirs: list[Run]) -> None:
    """Compares medians, which a single chain in a minor mode hardly moves."""
    mine, other = (np.vstack([run.draws for run in runs]) for runs in (ours, theirs))
    gap = np.abs(np.median(mine, (0, 1)) - np.median(other, (0, 1)))
    if not (gap < 0.25 * other.std((0, 1))).all():
        raise SystemExit(f"steppe's and NumPyro's draws disagree on {model.title!r}")


def rates(model: Model) -> list[float]:
    """Effective draws a second: steppe's, and NumPyro's without and with compiling."""
    ours, (theirs, compiling) = steppe_runs(model), numpyro_runs(model)
    check_agreement(model, ours, theirs)
    return [
        statistics.median(run.ess / (run.seconds + extra) for run in runs)
        for runs, extra in [(ours, 0), (theirs, 0), (theirs, compiling)]
    ]
