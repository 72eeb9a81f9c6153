"""Densities, entropies and divergences in float32, at parameters where their terms cancel."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy import special

import steppe
from steppe import distributions as D
from steppe.distributions import constraints

INF = math.inf


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def log_choose(n, k):
    return -mp.log(n + 1) - log_beta(k + 1, n - k + 1)


def expit(logits):
    return 1 / (1 + mp.exp(-logits))


def student_peak(df):
    return -log_beta(df / 2, 0.5) - mp.log(df) / 2


def between_betas(a, b, c, d):
    means = (a - c) * mp.digamma(a) + (b - d) * mp.digamma(b) - (a + b - c - d) * mp.digamma(a + b)
    return means + log_beta(c, d) - log_beta(a, b)


def between_gammas(a, r, b, s):
    shapes = (a - b) * mp.digamma(a) + mp.loggamma(b) - mp.loggamma(a)
    return shapes + b * mp.log(r / s) + a * (s / r - 1)


def between_logits(a, b):
    return sum(expit(s * a) * mp.log(expit(s * a) / expit(s * b)) for s in (1, -1))


def dirichlet(*concentrations):
    return D.Dirichlet(steppe.stack(concentrations))


def two_categories(logit):
    return D.Categorical(logits=steppe.stack([logit, steppe.zeros_like(logit)]))


def divergence(make):
    return lambda *given: D.kl_divergence(
        make(*given[: len(given) // 2]), make(*given[len(given) // 2 :])
    )


def between_normals(m, s, n, t):
    return mp.log(t / s) + (s * s + (m - n) ** 2) / (2 * t * t) - 0.5


SIZES = [0.01, 3, 70, 1e3, 1e6]
HUGE = [*SIZES, 1e12, 1e25]
BETAS = [(n, n, 1.01 * n, n) for n in HUGE] + [(2, 1e8, 3, 1e8), (1e-15, 1, 1, 1)]
LOGITS = [(17, 0), (0, 17), (-60, 60), (30, 31), (2, 2.01), (0, -200)]
NORMALS = [(0, 1, 0, 1.02), (0, 1e-25, 1, 1), (0, 1e25, 1e25, 2e25), (0, 1e-25, 0, 2e-25)]

# Our function, its definition, and points. A tuple is a constant, which takes no gradient.
CASES = {
    "Gamma.log_prob": (
        lambda x, a, r: D.Gamma(a, r).log_prob(x),
        lambda x, a, r: (a - 1) * mp.log(x) - r * x + a * mp.log(r) - mp.loggamma(a),
        [((n + n**0.5) / 3, n, 3) for n in SIZES] + [(1e-30, 2, 1e30), (1e30, 2, 1e-30)],
    ),
    "Beta.log_prob": (
        lambda x, a, b: D.Beta(a, b).log_prob(x),
        lambda x, a, b: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
        [(0.25 + 0.05 / n**0.5, n, 3 * n) for n in SIZES] + [(1e-6, 2, 1e6), (0.99999, 1e5, 2)],
    ),
    "Dirichlet.log_prob": (
        lambda x, a, b: dirichlet(a, b).log_prob(steppe.stack([x, 1 - x])),
        lambda x, a, b: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
        [((0.75 + 0.1 / (n + 1) ** 0.5,), 3 * n, n) for n in SIZES],
    ),
    "StudentT.log_prob": (
        lambda x, df: D.StudentT(df).log_prob(x),
        lambda x, df: student_peak(df) - (df + 1) / 2 * mp.log1p(x * x / df),
        [(2.5, n) for n in [*SIZES, 20]] + [(1e30, 3)],
    ),
    "Poisson.log_prob": (
        lambda k, rate: D.Poisson(rate).log_prob(k),
        lambda k, rate: k * mp.log(rate) - rate - mp.loggamma(k + 1),
        [((round(n + n**0.5) + 1,), n) for n in [*SIZES, 1e-30]],
    ),
    "Binomial.log_prob": (
        lambda k, n, p: D.Binomial(n, p).log_prob(k),
        lambda k, n, p: log_choose(n, k) + k * mp.log(p) + (n - k) * mp.log1p(-p),
        [((301_000,), (1e6,), 0.3), ((2,), (1e9,), 1e-9), ((0,), (1e9,), 1e-9)],
    ),
    "Binomial.log_prob of logits": (
        lambda k, n, z: D.Binomial(n, logits=z).log_prob(k),
        lambda k, n, z: log_choose(n, k) + k * z + n * mp.log(expit(-z)),
        [((501_000,), (1e6,), 0), ((5,), (1e9,), -20), ((3,), (10,), 200)],
    ),
    "Gamma.entropy": (
        lambda a, r: D.Gamma(a, r).entropy(),
        lambda a, r: a + mp.loggamma(a) + (1 - a) * mp.digamma(a) - mp.log(r),
        [(n, 3) for n in HUGE],
    ),
    "Beta.entropy": (
        lambda a, b: D.Beta(a, b).entropy(),
        lambda a, b: -between_betas(a, b, 1, 1),
        [(n, 3 * n) for n in HUGE] + [(2, 1e20)],
    ),
    "StudentT.entropy": (
        lambda df: D.StudentT(df).entropy(),
        lambda df: (
            (df + 1) / 2 * (mp.digamma((df + 1) / 2) - mp.digamma(df / 2)) - student_peak(df)
        ),
        [(n,) for n in SIZES],
    ),
    "Bernoulli.entropy": (
        lambda z: D.Bernoulli(logits=z).entropy(),
        lambda z: mp.log(2) - between_logits(z, 0),
        [(0.5,), (17,), (-17,), (60,)],
    ),
    "Beta.variance": (
        lambda a, b: D.Beta(a, b).variance,
        lambda a, b: a * b / (a + b) ** 2 / (a + b + 1),
        [(1e15, 3e15)],
    ),
    "Dirichlet.variance": (
        lambda a, b: dirichlet(a, b).variance[0],
        lambda a, b: a * b / (a + b) ** 2 / (a + b + 1),
        [(1e8, 1)],
    ),
    "LogNormal.variance": (
        lambda m, s: D.LogNormal(m, s).variance,
        lambda m, s: mp.expm1(s * s) * mp.exp(2 * m + s * s),
        [(-100, 10), (0, 1e-4)],
    ),
    "Binomial.variance": (
        lambda n, z: D.Binomial(n, logits=z).variance,
        lambda n, z: n * expit(z) * expit(-z),
        [((1e9,), (20,))],
    ),
    "Gamma.cdf": (
        lambda x, a: D.Gamma(a, 1).cdf(x),
        lambda x, a: mp.gammainc(a, 0, x, regularized=True),
        [(10_050, (1e4,))],
    ),
    "Normal.icdf": (
        lambda p: D.Normal(0, 1).icdf(p),
        lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
        [(1e-30,), (1e-9,), (0.01,), (0.4,), (1 - 1e-6,)],
    ),
    "Cauchy.icdf": (
        lambda p: D.Cauchy(0, 1).icdf(p),
        lambda p: mp.tan(mp.pi * (p - 0.5)),
        [(1e-9,), (0.49,), (1 - 1e-6,)],
    ),
    "HalfCauchy.icdf": (
        lambda p: D.HalfCauchy(1).icdf(p),
        lambda p: mp.tan(mp.pi * p / 2),
        [(1e-9,), (1 - 1e-6,)],
    ),
    "KL of Normal": (divergence(D.Normal), between_normals, NORMALS),
    "KL of MultivariateNormal": (
        divergence(lambda m, s: D.MultivariateNormal(m.view(1), scale_tril=s.view(1, 1))),
        between_normals,
        NORMALS[:2],
    ),
    "KL of Beta": (divergence(D.Beta), between_betas, BETAS),
    "KL of Dirichlet": (divergence(dirichlet), between_betas, BETAS),
    "KL of Gamma": (
        divergence(D.Gamma),
        between_gammas,
        [(n, n, 1.01 * n, n) for n in HUGE] + [(1e12, 1e12, 2e12, 2e12), (2, 1e-30, 3, 2e-30)],
    ),
    "KL of Poisson": (
        divergence(D.Poisson),
        lambda a, b: a * mp.log(a / b) - a + b,
        [(n, 1.001 * n) for n in HUGE] + [(1e-30, 1), (1, 1e-30)],
    ),
    "KL of Cauchy": (
        divergence(D.Cauchy),
        lambda m, s, n, t: mp.log(((s + t) ** 2 + (m - n) ** 2) / (4 * s * t)),
        [(1e30, 1, 0, 2), (1e-30, 1e-30, 0, 2e-30)],
    ),
    "KL of Laplace": (
        divergence(D.Laplace),
        lambda m, s, n, t: (s * mp.exp(-abs(m - n) / s) + abs(m - n)) / t + mp.log(t / s) - 1,
        [(1e-4, 1, 0, 1.0001), (1, 1e-30, 0, 1e20)],
    ),
    "KL of Bernoulli": (divergence(lambda z: D.Bernoulli(logits=z)), between_logits, LOGITS),
    "KL of Categorical": (divergence(two_categories), between_logits, LOGITS[1:]),
    "KL of Binomial": (
        divergence(lambda z: D.Binomial(1e8, logits=z)),
        lambda a, b: 1e8 * between_logits(a, b),
        [(0.5, 0.5001), (20, 19)],
    ),
    "KL from Beta to Normal": (
        lambda a, s: D.kl_divergence(D.Beta(a, a), D.Normal(0.5, s)),
        lambda a, s: (
            between_betas(a, a, 1, 1) + mp.log(2 * mp.pi * s * s) / 2 + 1 / (16 * a + 8) / s**2
        ),
        [(1e6, 3.4e-4)],
    ),
    "KL from Uniform to Gamma": (
        lambda low, high, a: D.kl_divergence(D.Uniform(low, high), D.Gamma(a, 1)),
        lambda low, high, a: (
            (1 - a) * ((high * mp.log(high) - low * mp.log(low)) / (high - low) - 1)
            + ((low + high) / 2 + mp.loggamma(a) - mp.log(high - low))
        ),
        [(999_000, 1_002_000, 1e6)],
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("create_graph", [False, True])
@mp.workdps(120)
def test_values_and_gradients_keep_their_digits(name, create_graph):
    function, definition, points = CASES[name]
    for point in points:
        given = [
            steppe.tensor(float(np.squeeze(x)), requires_grad=not isinstance(x, tuple))
            for x in point
        ]
        exact = [mp.mpf(x.item()) for x in given]
        result, expected = function(*given), definition(*exact)
        assert result.dtype == steppe.float32
        assert result.item() == pytest.approx(float(expected), rel=1e-4, abs=0), point
        for k, x in enumerate(given):
            if not x.requires_grad:
                continue
            (grad,) = steppe.autograd.grad(result, x, retain_graph=True, create_graph=create_graph)
            unit = abs(exact[k]) or 1
            step = unit * mp.mpf("1e-45")
            ends = [definition(*exact[:k], exact[k] + s, *exact[k + 1 :]) for s in (-step, step)]
            slope = (ends[1] - ends[0]) / (2 * step)
            # A slope is lost if doubling its operand would not show in the result.
            lost = float(max(abs(expected) * 1e-7, 1e-12) / unit)
            assert grad.item() == pytest.approx(float(slope), rel=2e-4, abs=lost), (point, k)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.usefixtures("simd_target")
def test_ndtri_matches_scipy(dtype):
    tail = np.geomspace(np.finfo(dtype).tiny, 0.5, 300)
    p = np.concatenate([tail, 1 - tail, np.linspace(0, 1, 101), [-1, 2, np.nan]]).astype(dtype)
    got = steppe.special.ndtri(steppe.from_numpy(p)).numpy()
    np.testing.assert_allclose(got, special.ndtri(p.astype(float)), 8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("trials", [None, 5])
@pytest.mark.parametrize("create_graph", [False, True])
def test_probs_are_clamped_as_in_pytorch(dtype, trials, create_graph):
    def run(t):
        z = t.tensor([[-800, -40, 0.5, 40, 800]] * 2, dtype=getattr(t, dtype), requires_grad=True)
        module, value = t.distributions, t.tensor([[0], [trials or 1]], dtype=z.dtype)
        law = module.Binomial(trials, z.sigmoid()) if trials else module.Bernoulli(z.sigmoid())
        score = law.log_prob(value)
        (grad,) = t.autograd.grad(score.sum(), z, create_graph=create_graph)
        return score.tolist(), grad.tolist()

    np.testing.assert_allclose(run(steppe), run(torch), 1e-5, 1e-5)


@pytest.mark.parametrize("dtype", [steppe.float16, steppe.bfloat16, steppe.float32])
def test_a_saturated_sigmoid_keeps_gradients_finite(dtype):
    z = steppe.tensor([-200, -20, -12, 0, 12, 20, 200], dtype=dtype, requires_grad=True)
    for make, value in itertools.product((D.Bernoulli, lambda p: D.Binomial(1, p)), (0, 1)):
        law = make(z.sigmoid())
        loss = law.log_prob(steppe.full_like(z, value)) + law.entropy()
        loss = loss + D.kl_divergence(law, make(steppe.full_like(z, 0.5)))
        assert loss.isfinite().all()
        assert steppe.autograd.grad(loss.sum(), z)[0].isfinite().all()


@pytest.mark.parametrize("mask", [-INF, steppe.finfo(steppe.float32).min, -1e9])
@pytest.mark.parametrize("family", [D.Categorical, D.OneHotCategorical])
def test_a_masked_category_is_as_if_absent(mask, family):
    def run(*rest):
        a, b = (steppe.tensor([*x, *rest], requires_grad=True) for x in ([0.0, 1.0], [2.0, -1.0]))
        p, q = family(logits=a), family(logits=b)
        loss = 1e3 * (p.entropy() + D.kl_divergence(p, q))
        return loss.item(), [grad.tolist() for grad in steppe.autograd.grad(loss, [a, b])]

    (loss, grads), (expected_loss, expected_grads) = run(mask), run()
    assert loss == pytest.approx(expected_loss)
    np.testing.assert_allclose(grads, [[*grad, 0] for grad in expected_grads], 1e-5)


@pytest.mark.parametrize(
    "make", [lambda z: D.Bernoulli(logits=z), lambda z: D.Binomial(3, logits=z)]
)
def test_a_certain_outcome_has_no_entropy_and_no_gradient(make):
    z = steppe.tensor([-INF, INF], requires_grad=True)
    loss = 1e3 * (make(z).entropy() + D.kl_divergence(make(z), make(z)))
    assert loss.tolist() == steppe.autograd.grad(loss.sum(), z)[0].tolist() == [0, 0]


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_component_that_rules_a_value_out_passes_no_gradient(create_graph):
    rates = steppe.tensor([0.0, 2.0], requires_grad=True)
    score = D.Poisson(rates).log_prob(steppe.tensor(3.0)).logsumexp(0)
    assert steppe.autograd.grad(score, rates, create_graph=create_graph)[0].tolist() == [0, 0.5]


def test_a_subclass_may_widen_or_narrow_the_support():
    class Smooth(D.Poisson):
        support = constraints.nonnegative

    class Truncated(D.Normal):
        def __init__(self, low, **options):
            self.support = constraints.greater_than(low)
            super().__init__(0.0, 1.0, **options)

    class NotFirst(D.Categorical):
        support = constraints.integer_interval(1, 2)

    half = steppe.tensor(0.5)
    assert Smooth(1.0).log_prob(half).item() == pytest.approx(-1 - math.lgamma(1.5))
    assert Truncated(1, validate_args=False).log_prob(half) == Truncated(0).log_prob(half)
    for law, value in [(Smooth(1.0), -1.0), (Truncated(1), 0.5), (NotFirst(steppe.ones(3)), 0)]:
        with pytest.raises(ValueError, match="support"):
            law.log_prob(steppe.tensor(value))
    with pytest.raises(ValueError, match="rate"):
        Smooth(-1.0)


@pytest.mark.parametrize(
    ("family", "name", "rest"),
    [
        (D.Normal, "scale", {"loc": 0.0}),
        (D.Binomial, "logits", {"total_count": 3}),
        (D.Dirichlet, "concentration", {}),
        (D.Categorical, "probs", {}),
        (D.OneHotCategorical, "probs", {}),
        (D.MultivariateNormal, "loc", {"scale_tril": steppe.eye(2)}),
    ],
)
def test_a_subclass_may_narrow_a_parameter(family, name, rest):
    narrow = type("Narrow", (family,), {"arg_constraints": {name: constraints.greater_than(0.3)}})
    good, bad = {name: steppe.tensor([0.5, 0.5])}, {name: steppe.tensor([0.1, 0.9])}
    value = family(**good, **rest).sample()
    assert narrow(**good, **rest).log_prob(value).equal(family(**good, **rest).log_prob(value))
    narrow(**bad, **rest, validate_args=False)
    with pytest.raises(ValueError, match=f"Narrow: expected parameter {name}"):
        narrow(**bad, **rest)


def test_a_subclass_may_widen_a_parameter():
    class Degenerate(D.Exponential):
        arg_constraints = {"rate": constraints.nonnegative}  # noqa: RUF012

    assert Degenerate(0.0).log_prob(steppe.tensor(1.0)) == -INF
    with pytest.raises(ValueError, match="support"):
        Degenerate(1.0).log_prob(steppe.tensor(-1.0))
