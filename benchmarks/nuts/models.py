"""Joins each model's data to its three programs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

import steppe

from . import jax_models, simulate, steppe_models

# The name of the functions and the Stan program: a title, and the number of parameters.
MODELS = {
    "schools": ("Eight schools, non-centred", 10),
    "regression": ("Correlated regression, 434 rows", 3),
    "hierarchy": ("Hierarchical regression, 919 rows in 85 groups", 90),
    "garch": ("GARCH(1, 1), 200 steps", 4),
    "mixture": ("Mixture of two normals, 1,000 points", 5),
    "gp": ("Gaussian process, 11 points", 3),
    "hmm": ("Hidden Markov model, 100 steps", 4),
}


class Model(NamedTuple):
    title: str
    size: int
    in_steppe: Callable[[Any], Any]
    in_jax: Callable[[Any], Any]
    in_stan: Path
    data: simulate.Data


def load(name: str) -> Model:
    data = getattr(simulate, name)(np.random.default_rng(0))

    def density(module: Any, array: Callable[[np.ndarray], Any]) -> Callable[[Any], Any]:
        arrays = {key: array(value) for key, value in data.items() if np.ndim(value)}
        return partial(getattr(module, name), **data | arrays)

    return Model(
        *MODELS[name],
        density(steppe_models, steppe.tensor),
        density(jax_models, jnp.array),
        Path(__file__).parent / "programs" / f"{name}.stan",
        data,
    )
