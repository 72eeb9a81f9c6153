"""Each model's data, drawn from the model with fixed parameters."""

from typing import Any

import numpy as np
from numpy.random import Generator

Data = dict[str, Any]


def schools(random: Generator, n: int = 8) -> Data:
    error = random.uniform(8, 18, n)
    return {"n": n, "error": error, "y": random.normal(random.normal(6, 4, n), error)}


def regression(random: Generator, n: int = 434) -> Data:
    """The predictor is far from zero, so intercept and slope have a correlation of -0.99."""
    x = random.normal(70, 10, n)
    return {"n": n, "x": x, "y": random.normal(12 + 0.8 * x, 15)}


def hierarchy(random: Generator, n: int = 919, groups: int = 85) -> Data:
    """The groups differ in size. One predictor describes the group, and one is a flag."""
    group = np.sort(random.choice(groups, n, p=random.dirichlet(np.ones(groups))))
    x = np.stack([random.normal(0, 0.4, groups)[group], random.random(n) < 0.2], 1)
    y = random.normal(random.normal(1, 0.2, groups)[group] + x @ [0.5, -0.8], 0.7)
    return {"n": n, "groups": groups, "group": group, "x": x, "y": y}


def garch(random: Generator, n: int = 200) -> Data:
    variance, shocks = 1.0, []
    for _ in range(n):
        shocks.append(random.normal(0, variance**0.5))
        variance = 0.5 + 0.4 * shocks[-1] ** 2 + 0.35 * variance
    return {"n": n, "y": 2 + np.array(shocks)}


def mixture(random: Generator, n: int = 1000) -> Data:
    first = random.random(n) < 0.4
    return {"n": n, "y": np.where(first, random.normal(-2, 0.8, n), random.normal(2.5, 1.1, n))}


def gp(random: Generator, n: int = 11) -> Data:
    x = np.linspace(0, 12, n)
    covariance = 4 * np.exp(-0.5 * ((x[:, None] - x) / 3) ** 2) + 0.4**2 * np.eye(n)
    return {"n": n, "x": x, "y": np.linalg.cholesky(covariance) @ random.normal(size=n)}


def hmm(random: Generator, n: int = 100) -> Data:
    states = [0]
    while len(states) < n:
        stays = random.random() < (0.8, 0.9)[states[-1]]
        states.append(states[-1] if stays else 1 - states[-1])
    return {"n": n, "y": random.normal(np.array([-2.0, 2.0])[states])}
