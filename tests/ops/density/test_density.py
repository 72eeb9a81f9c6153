"""The scalar families against SciPy and PyTorch."""

import math

import numpy as np
import pytest
import torch
from scipy import special, stats

import steppe
from steppe import distributions as dist

INF = math.inf
POSITIVE, UNIT, WHOLE = [0.02, 0.7, 1, 3, 40], [0.01, 0.3, 0.5, 0.9], [0, 1, 2, 7, 12]
REAL = [-30, -1.5, 0.25, 2, 9]

# The family, its parameters, SciPy's twin, ordinary values, and values on edges and in far tails.
CASES = [
    ("Normal", {"loc": 0.5, "scale": 2}, stats.norm(0.5, 2), REAL, [-1e18, INF]),
    ("LogNormal", {"loc": 0.5, "scale": 2}, stats.lognorm(2, 0, math.exp(0.5)), POSITIVE, [1e-30]),
    ("HalfNormal", {"scale": 2}, stats.halfnorm(0, 2), POSITIVE, [0, 1e18]),
    ("Cauchy", {"loc": 0.5, "scale": 2}, stats.cauchy(0.5, 2), REAL, [-1e37, 1e25]),
    ("HalfCauchy", {"scale": 2}, stats.halfcauchy(0, 2), POSITIVE, [0, 1e37]),
    ("StudentT", {"df": 3, "loc": 0.5, "scale": 2}, stats.t(3, 0.5, 2), REAL, [1e37, -INF]),
    ("StudentT", {"df": 30, "loc": 0.5, "scale": 2}, stats.t(30, 0.5, 2), REAL, [0.5]),
    ("Laplace", {"loc": 0.5, "scale": 2}, stats.laplace(0.5, 2), REAL, [0.5, -1000]),
    ("Uniform", {"low": -1, "high": 3}, stats.uniform(-1, 4), UNIT, [-1]),
    ("Exponential", {"rate": 2}, stats.expon(0, 0.5), POSITIVE, [0, 1e30]),
    ("Gamma", {"concentration": 2.5, "rate": 2}, stats.gamma(2.5, 0, 0.5), POSITIVE, [0, 1e30]),
    ("Gamma", {"concentration": 1, "rate": 2}, stats.gamma(1, 0, 0.5), POSITIVE, [0, 1e-30]),
    ("Beta", {"concentration1": 2.5, "concentration0": 0.5}, stats.beta(2.5, 0.5), UNIT, [0, 1]),
    ("Beta", {"concentration1": 1, "concentration0": 99}, stats.beta(1, 99), UNIT, [0, 1e-30, 1]),
    ("Bernoulli", {"probs": 0.25}, stats.bernoulli(0.25), [0, 1], []),
    ("Bernoulli", {"logits": 0}, stats.bernoulli(0.5), [0, 1], []),
    ("Binomial", {"total_count": 12, "probs": 0.25}, stats.binom(12, 0.25), WHOLE, []),
    (
        "Binomial",
        {"total_count": 99, "logits": -2},
        stats.binom(99, special.expit(-2)),
        WHOLE,
        [99],
    ),
    ("Poisson", {"rate": 3.5}, stats.poisson(3.5), WHOLE, [1e9]),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
each_float = pytest.mark.parametrize("dtype", ["float32", "float64"])


def make(t, name, parameters, dtype="float64"):
    tensors = {k: t.tensor(v, dtype=getattr(t, dtype)) for k, v in parameters.items()}
    return getattr(t.distributions, name)(**tensors)


def assert_matches_scipy(name, parameters, twin, points, dtype, tolerance):
    x = np.array(points, dtype)
    with np.errstate(all="ignore"):
        expected = (twin.logpmf if hasattr(twin.dist, "pmf") else twin.logpdf)(x.astype(float))
    got = make(steppe, name, parameters, dtype).log_prob(steppe.from_numpy(x)).numpy()
    np.testing.assert_allclose(got, expected, tolerance, tolerance)


@each_case
@each_float
@pytest.mark.usefixtures("simd_target")
def test_log_prob_matches_scipy(case, dtype):
    assert_matches_scipy(*case[:3], case[3] + case[4], dtype, 3e-6 if dtype == "float32" else 1e-13)


LARGE = 2.0**20
NEAR = [LARGE - 3000, LARGE, LARGE + 500]


@pytest.mark.parametrize(
    "case",
    [
        ("Poisson", {"rate": LARGE}, stats.poisson(LARGE), NEAR),
        ("Gamma", {"concentration": LARGE, "rate": 1}, stats.gamma(LARGE), NEAR),
        ("Binomial", {"total_count": 4 * LARGE, "probs": 0.25}, stats.binom(2**22, 0.25), NEAR),
        ("Binomial", {"total_count": LARGE, "probs": 1 / LARGE}, stats.binom(2**20, 2**-20), WHOLE),
        ("Beta", {"concentration1": 2, "concentration0": LARGE}, stats.beta(2, LARGE), [1e-6]),
        ("StudentT", {"df": LARGE}, stats.t(LARGE), REAL),
        ("Bernoulli", {"probs": 0}, stats.bernoulli(2.0**-23), [0, 1]),
        ("Bernoulli", {"logits": INF}, stats.bernoulli(1), [0, 1]),
        ("Bernoulli", {"logits": -80}, stats.bernoulli(special.expit(-80)), [0, 1]),
        ("Binomial", {"total_count": 12, "probs": 1}, stats.binom(12, 1 - 2.0**-23), WHOLE),
        ("Poisson", {"rate": 0}, stats.poisson(0), WHOLE),
    ],
    ids=lambda case: case[0],
)
def test_extreme_parameters_keep_their_digits_in_float32(case):
    assert_matches_scipy(*case, "float32", 1e-4)


@each_case
def test_moments_match_pytorch(case):
    name, parameters, twin, points, _ = case
    ours, theirs = (make(t, name, parameters).expand((2, 1)) for t in (steppe, torch))
    close = np.testing.assert_allclose
    for moment in ("mean", "mode", "variance", "stddev"):
        close(getattr(ours, moment).numpy(), getattr(theirs, moment).numpy(), 1e-12)
    close(ours.entropy().numpy(), twin.entropy(), 1e-9)
    for method, x in (("cdf", np.array(points, float)), ("icdf", np.array(UNIT))):
        try:
            expected = getattr(theirs, method)(torch.from_numpy(x)).numpy()
        except NotImplementedError:
            continue
        close(getattr(ours, method)(steppe.from_numpy(x)).numpy(), expected, 1e-9, 1e-14)


@each_case
def test_draws_fit(case):
    name, parameters, twin, points, _ = case
    draws = make(steppe, name, parameters).expand((4,)).sample((2500,)).numpy()
    assert draws.shape == (2500, 4)
    for point in points:
        assert (
            stats.binomtest(int((draws <= point).sum()), draws.size, twin.cdf(point)).pvalue > 1e-5
        )


@each_case
def test_both_gradients_match_finite_differences(case):
    name, parameters, _, points, _ = case
    given = [np.array(points, float), *(np.array([v], float) for v in parameters.values())]
    inputs = [steppe.from_numpy(array).requires_grad_() for array in given]

    def log_prob(value, *rest):
        named = dict(zip(parameters, rest, strict=True))
        return getattr(dist, name)(**named, validate_args=False).log_prob(value)

    assert steppe.autograd.gradcheck(log_prob, inputs)
    assert steppe.autograd.gradgradcheck(log_prob, inputs)
    fused, composed = (
        steppe.autograd.grad(log_prob(*inputs).sum(), inputs, create_graph=graph)
        for graph in (False, True)
    )
    for ours, theirs in zip(fused, composed, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), 1e-11, 1e-12)


@pytest.mark.parametrize("shape", [(), (37,), (1500, 1), (1, 37), (1500, 37)])
@pytest.mark.parametrize("transposed", [False, True])
def test_repeated_parameters_give_the_bits_of_copied_ones(shape, transposed):
    value = (steppe.rand(37, 1500).t() if transposed else steppe.rand(1500, 37)) * 0.9 + 0.05
    repeated = [(steppe.rand(size) + 0.5).expand(1500, 37) for size in (shape, (37,))]
    results = []
    for parameters in (repeated, [p.contiguous() for p in repeated]):
        leaves = [p.detach().requires_grad_() for p in (value, *parameters)]
        log_prob = dist.Beta(*leaves[1:]).log_prob(leaves[0])
        results.append([log_prob, *steppe.autograd.grad(log_prob.sum(), leaves)])
    assert all(map(steppe.equal, *results))


@each_case
@pytest.mark.parametrize("count", [1, 19, 70_000])
def test_one_bad_element_raises(case, count):
    name, parameters, _, points, _ = case

    def spoiled(good):
        values = steppe.full((count,), float(good))
        values[-1] = math.nan
        return values

    with pytest.raises(ValueError, match=f"{name}: .* support"):
        getattr(dist, name)(**parameters).log_prob(spoiled(points[0]))
    for key, good in parameters.items():
        for bad in (math.nan, spoiled(good)):
            with pytest.raises(ValueError, match=f"parameter {key}"):
                getattr(dist, name)(**parameters | {key: bad})
            getattr(dist, name)(**parameters | {key: bad}, validate_args=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda: dist.Normal(0, 0),
        lambda: dist.Normal([0.0], 1),
        lambda: dist.Uniform(steppe.tensor([[0.0], [2.0]]), steppe.tensor([3.0, 2.0])),
        lambda: dist.Bernoulli(0.5, 0.0),
        lambda: dist.Binomial(3, 0.5).log_prob(steppe.tensor(4)),
        lambda: dist.Poisson(3).log_prob(steppe.tensor(0.5)),
        lambda: dist.Normal(steppe.zeros(3), 1).log_prob(steppe.zeros(2)),
        lambda: dist.Normal(0, 1).log_prob(0.5),
    ],
)
def test_bad_arguments_raise(call):
    with pytest.raises(ValueError, match=r"expected|broadcast"):
        call()
