"""R-hat, effective sizes and Monte Carlo errors agree with ArviZ, and with theory."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

import steppe
from steppe.infer import ess, mcse, rhat


def autoregressive(rng, shape, slope):
    return lfilter([1], [1, -slope], rng.normal(size=shape), axis=1)


def by_chain(shape):
    return np.arange(shape[0]).reshape(-1, 1, 1)


KINDS = {
    "independent": lambda rng, shape: rng.normal(size=shape),
    "autocorrelated": lambda rng, shape: autoregressive(rng, shape, 0.9),
    "random walk": lambda rng, shape: autoregressive(rng, shape, 1),
    "antithetic": lambda rng, shape: autoregressive(rng, shape, -0.7),
    "heavy-tailed": lambda rng, shape: rng.standard_cauchy(shape),
    "tied": lambda rng, shape: autoregressive(rng, shape, 0.5).round(),
    "repeated": lambda rng, shape: rng.normal(size=shape).repeat(3, 1)[:, : shape[1]],
    "shifted chains": lambda rng, shape: rng.normal(size=shape) + by_chain(shape),
    "scaled chains": lambda rng, shape: rng.normal(size=shape) * (1 + by_chain(shape)),
    "far from zero": lambda rng, shape: 1e6 + rng.normal(size=shape),
}
RANKED = [rhat, ess, lambda x: ess(x, "tail")]
MOMENTS = [lambda x: ess(x, "mean"), lambda x: ess(x, "sd"), mcse, lambda x: mcse(x, "sd")]


def ours(draws, functions=RANKED + MOMENTS):
    return np.stack([function(steppe.as_tensor(draws)).numpy() for function in functions])


def arviz(draws):
    x = np.moveaxis(draws, (0, 1), (-2, -1))
    with np.errstate(all="ignore"):
        sizes = [array_stats.ess(x, method=method) for method in ("mean", "sd")]
        # arviz-stats 0.8 divides by the effective size of the mean, and not of the squares.
        squares = (draws - draws.mean((0, 1))) ** 2
        sd_error = np.sqrt(squares.var((0, 1)) / sizes[1] / squares.mean((0, 1))) / 2
        ranked = [array_stats.rhat(x), array_stats.ess(x, method="bulk")]
        ranked.append(array_stats.ess(x, method="tail", prob=(0.05, 0.95)))
        return np.stack([*ranked, *sizes, array_stats.mcse(x, method="mean"), sd_error])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "shape", [(4, 1000), (3, 333), (1, 500), (1, 77), (2, 4), (2, 5), (4, 9), (2, 11), (40, 14)]
)
def test_agrees_with_arviz(kind, shape):
    draws = KINDS[kind](np.random.default_rng(0), (*shape, 2))
    np.testing.assert_allclose(ours(draws), arviz(draws), rtol=1e-7)


@pytest.mark.parametrize("value", [0.0, 0.1, -1e300])
def test_a_constant_has_every_draw_and_no_r_hat(value):
    found = ours(np.full((4, 100), value))
    np.testing.assert_array_equal(found, [np.nan, 400, 400, 400, 400, 0, np.nan])
    np.testing.assert_array_equal(found, arviz(np.zeros((4, 100))))


def test_chains_that_are_stuck_apart_have_an_infinite_r_hat():
    draws = steppe.tensor([0.1, 0.2, 0.7])[:, None].expand(3, 1000)
    assert rhat(draws).item() == np.inf
    assert ess(draws).item() < 4


@pytest.mark.parametrize("place", [0, 50, 100])
def test_a_nan_spoils_only_its_own_entry(place):
    draws = np.random.default_rng(0).normal(size=(2, 101, 3))
    expected = ours(draws)
    draws[1, place, 1] = expected[:, 1] = np.nan
    np.testing.assert_array_equal(ours(draws), expected)


def test_infinities_have_ranks_and_no_moments():
    draws = np.random.default_rng(0).normal(size=(4, 100))
    draws[0, 3], draws[2, 70] = np.inf, -np.inf
    np.testing.assert_allclose(ours(draws, RANKED), arviz(draws)[:3], rtol=1e-9)
    assert np.isnan(ours(draws, MOMENTS)).all()


@pytest.mark.parametrize("shape", [(4, 3, 2), (4, 1), (4, 0, 2), (0, 10, 2), (4, 10, 0, 3)])
def test_too_few_draws_give_nan(shape):
    found = ours(np.random.default_rng(0).normal(size=shape))
    assert found.shape[1:] == shape[2:]
    assert np.isnan(found).all()


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_units_do_not_matter(unit):
    draws = autoregressive(np.random.default_rng(0), (4, 200), 0.5)
    np.testing.assert_allclose(ours(unit * draws), ours(draws) * ([1] * 5 + [unit] * 2))


def test_errors_match_the_spread_of_repeated_estimates():
    draws = autoregressive(np.random.default_rng(0), (4, 600, 500), 0.7)[:, 100:]
    tensor = steppe.as_tensor(draws)
    assert ess(tensor).mean().item() == pytest.approx(2000 * 0.3 / 1.7, rel=0.05)
    assert mcse(tensor).mean().item() == pytest.approx(draws.mean((0, 1)).std(), rel=0.1)
    assert mcse(tensor, "sd").mean().item() == pytest.approx(draws.std((0, 1)).std(), rel=0.1)


def test_entries_are_independent_of_batches_layout_and_threads():
    draws = autoregressive(np.random.default_rng(0), (4, 1000, 70), 0.97).reshape(4, 1000, 7, 10)
    together = ours(draws)
    np.testing.assert_array_equal(ours(draws[..., 6, 9]), together[:, 6, 9])
    np.testing.assert_array_equal(ours(np.asfortranarray(draws)), together)
    threads = steppe.get_num_threads()
    steppe.set_num_threads(1)
    try:
        np.testing.assert_array_equal(ours(draws), together)
    finally:
        steppe.set_num_threads(threads)


@pytest.mark.parametrize("dtype", [steppe.float32, steppe.bfloat16, steppe.int64, steppe.bool])
def test_any_real_dtype_is_computed_in_float64(dtype):
    draws = steppe.as_tensor(np.random.default_rng(0).poisson(1, (4, 50))).to(dtype)
    assert rhat(draws).dtype == steppe.float64
    np.testing.assert_array_equal(ours(draws), ours(draws.double()))
    assert not ess(draws.double().requires_grad_()).requires_grad


@pytest.mark.filterwarnings("ignore:compile")
def test_a_compiled_function_gives_each_input_its_own_result():
    steppe.manual_seed(0)
    compiled = steppe.compile(lambda x: ess(2 * x))
    for draws in steppe.randn(6, 2, 50):
        assert compiled(draws).item() == ess(draws).item()


@pytest.mark.parametrize("function", [rhat, ess, mcse])
def test_bad_draws_are_refused(function):
    with pytest.raises(ValueError, match=rf"{function.__name__}: .*\(chains, draws, \.\.\.\)"):
        function(steppe.zeros(100))
    with pytest.raises(TypeError, match="but got dict"):
        function({"mu": steppe.zeros(4, 100)})
    with pytest.raises(RuntimeError, match="expected real draws"):
        function(steppe.zeros(4, 100, dtype=steppe.complex64))
    with pytest.raises(RuntimeError, match="meta"):
        function(steppe.zeros(4, 100, device="meta"))


@pytest.mark.parametrize("function", [ess, mcse])
def test_an_unknown_method_is_refused(function):
    with pytest.raises(ValueError, match='mean or sd, but got "median"'):
        function(steppe.zeros(4, 100), "median")
