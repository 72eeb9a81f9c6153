"""The distributions of what the samplers and dropout draw. Every test is seeded."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import steppe
from steppe import nn
from support.harness import SIMD_TARGETS, simd

COUNT = 100_000
UNLIKELY = 1e-4
wide_floats = pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64], ids=str)


def filled(value, dtype=steppe.float64):
    return steppe.full((COUNT,), value, dtype=dtype)


def assert_fits(draws, law):
    assert stats.kstest(np.asarray(draws, float), law.cdf).pvalue > UNLIKELY


def assert_counts_fit(draws, law):
    """Spreading each count evenly over its step of the distribution function makes it uniform."""
    draws = np.asarray(draws, float)
    assert (draws == np.floor(draws)).all()
    counts, places = np.unique(draws, return_inverse=True)
    below, above = law.cdf(counts - 1)[places], law.cdf(counts)[places]
    jitter = np.random.default_rng(0).random(len(draws))
    assert_fits(below + jitter * (above - below), stats.uniform())


@wide_floats
def test_fills(dtype):
    x = steppe.empty(COUNT, 2, dtype=dtype)
    for target in (x[:, 0], x.view(-1)):
        assert_fits(target.exponential_(3), stats.expon(scale=1 / 3))
        assert_fits(target.cauchy_(1, 2), stats.cauchy(1, 2))
        assert_fits(target.log_normal_(1, 0.5), stats.lognorm(0.5, scale=np.e))
        assert_counts_fit(target.random_(-3, 9), stats.randint(-3, 9))
        assert_counts_fit(target.bernoulli_(0.3), stats.bernoulli(0.3))


def test_random_reaches_as_far_as_the_dtype():
    for dtype, highest in [(steppe.bool, 1), (steppe.int8, 127), (steppe.float16, 2048)]:
        x = steppe.empty(COUNT, dtype=dtype).random_()
        assert (x.min().item(), x.max().item()) == (0, highest)
    x = steppe.empty(COUNT, dtype=steppe.int64)
    assert_fits(x.random_(), stats.uniform(0, 2.0**63))
    assert_fits(x.random_(-(2**63), None), stats.uniform(-(2.0**63), 2.0**64))


@wide_floats
def test_tensor_parameters_reach_their_own_elements(dtype):
    first = steppe.tensor([0.2, 0.9, 0.5], dtype=dtype).expand(COUNT // 4, 3)
    second = steppe.tensor([3.0, 40.0, 900.0], dtype=dtype)
    product = first * second
    for k, (p, n) in enumerate(zip(first[0].tolist(), second.tolist())):
        assert_fits(steppe.normal(first, second)[:, k], stats.norm(p, n))
        assert_fits(steppe.normal(2.0, product)[:, k], stats.norm(2, p * n))
        assert_fits(steppe._standard_gamma(product)[:, k], stats.gamma(p * n))
        assert_counts_fit(steppe.bernoulli(first)[:, k], stats.bernoulli(p))
        assert_counts_fit(steppe.poisson(product)[:, k], stats.poisson(p * n))
        assert_counts_fit(steppe.binomial(second, first)[:, k], stats.binom(n, p))


@pytest.mark.parametrize("rate", [0.01, 1, 9.99, 10, 14, 300, 1e7])
def test_poisson(rate):
    assert_counts_fit(steppe.poisson(filled(rate)), stats.poisson(rate))


@pytest.mark.parametrize(
    ("n", "p"),
    [(1, 0.4), (19, 0.5), (20, 0.5), (50, 0.97), (200, 0.06), (5000, 0.7), (1e12, 2e-12)],
)
def test_binomial(n, p):
    assert_counts_fit(steppe.binomial(filled(n), filled(p)), stats.binom(n, p))


@wide_floats
@pytest.mark.parametrize("a", [0.2, 0.99, 1, 2.5, 70, 1e6])
def test_gamma(a, dtype):
    assert_fits(steppe._standard_gamma(filled(a, dtype)), stats.gamma(a))


def test_huge_parameters():
    size = 1e20
    assert_fits((steppe.poisson(filled(size)) - size) / 1e10, stats.norm())
    assert_fits((steppe._standard_gamma(filled(size)) - size) / 1e10, stats.norm())
    assert_fits((steppe.binomial(filled(4 * size), filled(0.5)) - 2 * size) / 1e10, stats.norm())
    extreme = steppe.tensor([1e40, 1.7e308, steppe.inf], dtype=steppe.float64).expand(500, 3)
    assert steppe.allclose(steppe.poisson(extreme), extreme)
    assert steppe.allclose(steppe._standard_gamma(extreme), extreme)
    assert steppe.allclose(steppe.binomial(extreme[:, :2], filled(0.5)[0]), extreme[:, :2] / 2)


@wide_floats
def test_tiny_concentrations(dtype):
    tiny = steppe.finfo(dtype).tiny
    x = steppe._standard_gamma(filled(1e-3, dtype)).numpy()
    assert x.min() == tiny
    floored = stats.binomtest(int((x == tiny).sum()), COUNT, special.gammainc(1e-3, float(tiny)))
    assert floored.pvalue > UNLIKELY
    # Nearly every point is at a corner, chosen in proportion to the concentrations.
    points = steppe._sample_dirichlet(steppe.tensor([1e-6, 3e-6], dtype=dtype).expand(COUNT, 2))
    assert (points.amax(-1) > 0.999).double().mean() > 0.999
    assert_counts_fit(points.argmax(-1), stats.bernoulli(0.75))
    assert steppe._standard_gamma(steppe.tensor([-1, steppe.nan], dtype=dtype)).isnan().all()


@pytest.mark.parametrize("a", [0.004, 0.3, 1, 4.5, 9.9, 10, 35, 2000])
def test_gamma_gradient_is_that_of_the_quantile(a):
    concentration = filled(a).requires_grad_()
    draws = steppe._standard_gamma(concentration)
    draws.sum().backward()
    order = np.argsort(draws.detach().numpy())
    for i in order[[0, 30, 10_000, 50_000, 90_000, -300, -30, -1]].tolist():
        with mpmath.workdps(40):
            x, shape = mpmath.mpf(draws[i].item()), mpmath.mpf(a)
            shift = mpmath.diff(lambda b, x=x: mpmath.gammainc(b, 0, x, regularized=True), shape)
            expected = -shift * mpmath.gamma(shape) / x ** (shape - 1) * mpmath.exp(x)
        assert concentration.grad[i].item() == pytest.approx(float(expected), rel=1e-9, abs=0)


def test_gamma_has_no_second_derivative():
    a = steppe.ones(3, requires_grad=True)
    (slope,) = steppe.autograd.grad(steppe._standard_gamma(a).sum(), a, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        slope.sum().backward()


@pytest.mark.parametrize("categories", [2, 7, 3000])
def test_multinomial_with_replacement(categories):
    weights = steppe.rand(2, categories + 2) + 0.1
    weights[:, 0] = weights[:, -1] = 0
    shares = (weights / weights.sum(1, keepdim=True)).double().numpy()
    laws = [stats.rv_discrete(values=(range(categories + 2), row / row.sum())) for row in shares]
    many = weights.multinomial(COUNT, True)
    assert many.min() > 0 and many.max() <= categories
    single = weights.expand(COUNT // categories, 2, -1).flatten(0, 1).multinomial(1).view(-1, 2)
    for row, law in enumerate(laws):
        assert_counts_fit(many[row], law)
        assert_counts_fit(single[:, row], law)


def test_multinomial_without_replacement():
    weights = [1, 4, 2, 3]
    draws = steppe.tensor(weights).float().expand(COUNT, 4).multinomial(2).numpy()
    pairs = list(itertools.permutations(range(4), 2))
    seen = [(draws == pair).all(1).sum() for pair in pairs]
    expected = [COUNT * weights[i] / 10 * weights[j] / (10 - weights[i]) for i, j in pairs]
    assert stats.chisquare(seen, expected).pvalue > UNLIKELY
    assert sorted(steppe.ones(5000).multinomial(5000).tolist()) == list(range(5000))
    steep = 1e-30 ** steppe.arange(200, dtype=steppe.float64)
    assert steep.multinomial(3).tolist() == [0, 1, 2]


DRAWS = {
    "bernoulli": steppe.bernoulli,
    "gamma": lambda x, **options: steppe._standard_gamma(x * 3, **options),
    "dirichlet": lambda x, **options: steppe._sample_dirichlet(x, **options),
    "poisson": lambda x, **options: steppe.poisson(x * 30, **options),
    "binomial": lambda x, **options: steppe.binomial(steppe.tensor(60.0), x, **options),
    "normal": lambda x, **options: steppe.normal(x, x, **options),
    "with": lambda x, **options: x.multinomial(20_001, True, **options),
    "without": lambda x, **options: x.multinomial(9, **options),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_decides_the_draws(name):
    x = steppe.rand(7, 10_001)

    def draw(parameter=x):
        return DRAWS[name](parameter, generator=steppe.Generator().manual_seed(5))

    state, threads, expected = steppe.get_rng_state(), steppe.get_num_threads(), draw()
    assert steppe.equal(steppe.get_rng_state(), state)
    assert steppe.equal(draw(x.t().contiguous().t()), expected)
    try:
        for count in (1, 3):
            steppe.set_num_threads(count)
            assert steppe.equal(draw(), expected)
    finally:
        steppe.set_num_threads(threads)
    for target in SIMD_TARGETS:
        with simd(target):
            assert steppe.allclose(draw(), expected)


@wide_floats
def test_bernoulli_compares_with_the_uniform_stream(dtype):
    """Other devices compose it so, and must agree."""
    p = steppe.rand(1500, dtype=dtype)
    uniform = steppe.rand(1500, dtype=dtype, generator=steppe.Generator())
    assert steppe.equal(p.bernoulli(generator=steppe.Generator()).bool(), uniform < p)


def test_bad_parameters():
    one = steppe.ones(3)
    for count, p in [(one, one * 2), (one, one * steppe.nan), (-one, one), (one * steppe.inf, one)]:
        with pytest.raises(RuntimeError, match="binomial: expected"):
            steppe.binomial(count, p)


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout(inplace):
    leaf = (steppe.rand(10, 20, 25, 20) + 1).to(memory_format=steppe.channels_last).requires_grad_()
    x = leaf.clone()
    y = nn.Dropout(0.2, inplace)(x)
    assert (y is x) == inplace and y.stride() == leaf.stride()
    kept = y != 0
    assert_counts_fit(kept.flatten(), stats.bernoulli(0.8))
    assert steppe.allclose(y, leaf * kept / 0.8)
    y.sum().backward()
    assert steppe.allclose(leaf.grad, kept / 0.8)
    assert nn.Dropout(0.2).eval()(x) is x


@pytest.mark.parametrize(
    ("layer", "shape", "within"),
    [
        (nn.Dropout1d, (50, 40, 3), 1),
        (nn.Dropout1d, (2000, 3), 1),
        (nn.Dropout2d, (50, 40, 3, 2), 2),
        (nn.Dropout3d, (50, 40, 2, 3, 2), 3),
        (nn.Dropout3d, (2000, 2, 3, 2), 3),
    ],
)
def test_dropout_of_channels(layer, shape, within):
    channels = layer(0.75)(steppe.ones(shape)).flatten(-within).flatten(0, -2)
    assert steppe.equal(channels.amin(1), channels.amax(1))
    assert_counts_fit(channels[:, 0] / 4, stats.bernoulli(0.25))


@pytest.mark.parametrize("layer", [nn.AlphaDropout, nn.FeatureAlphaDropout])
def test_alpha_dropout_keeps_the_moments(layer):
    y = layer(0.3)(steppe.randn(400, 500, 2))
    assert abs(y.mean()) < 0.01 and abs(y.var() - 1) < 0.02
    assert np.unique(y.numpy(), return_counts=True)[1].max() / y.numel() == pytest.approx(0.3, 0.02)
