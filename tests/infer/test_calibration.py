"""The sampler draws from the right posterior, or says that it could not.

Simulation-based calibration (Talts et al. 2018): if parameters come from the prior and data from
them, their ranks among the posterior's draws are uniform.
"""

import numpy as np
import pytest
from scipy import stats

import steppe
from steppe.distributions import Bernoulli, Dirichlet, Gamma, LKJCholesky, Normal, constraints
from steppe.infer import nuts

RUNS, KEPT, THINNING, BINS = 200, 29, 5, 5
# The p-value below which ranks are not taken as uniform.
LEVEL = 1e-3


def floats(values):
    return steppe.tensor(values, dtype=steppe.float64)


def p_values(simulate, seed=0, **options):
    """For each entry, and for the log density, which shows a fault in their dependence."""
    rng = np.random.default_rng(seed)
    ranks = []
    for run in range(RUNS):
        truth, log_density, sample = simulate(rng)
        fit = sample(chains=1, warmup=150, draws=KEPT * THINNING, seed=run, **options)
        points = {
            name: steppe.cat([value[None], fit[name][0, THINNING - 1 :: THINNING]])
            for name, value in truth.items()
        }
        values = steppe.column_stack([*points.values(), log_density(points)])
        ranks.append((values[1:] < values[0]).sum(0).numpy())
    bins = np.array(ranks) * BINS // (KEPT + 1)
    counts = (bins[..., None] == np.arange(BINS)).sum(0)
    return stats.chisquare(counts, axis=1).pvalue


def regression(rng, jacobian=True):
    """Few observations, so that the prior matters, and an offset that correlates the weights."""
    truth = {"scale": floats(rng.gamma(2, 1 / 2)), "weights": floats(rng.normal(size=2))}
    x = floats([[1.0, 1, 1], [2, 3, 4]])
    y = truth["weights"] @ x + truth["scale"] * floats(rng.normal(size=3))

    def log_density(p):
        prior = Gamma(2.0, 2.0).log_prob(p["scale"]) - p["weights"].square().sum(-1) / 2
        return prior + Normal(p["weights"] @ x, p["scale"][..., None]).log_prob(y).sum(-1)

    def sample(**options):
        init = {"scale": floats(1), "weights": floats([0, 0])}
        if jacobian:
            bounds = {"scale": constraints.positive}
            return nuts(log_density, init, constraints=bounds, **options).draws
        draws = nuts(lambda p: log_density(p | {"scale": p["scale"].exp()}), init, **options).draws
        return draws | {"scale": draws["scale"].exp()}

    return truth, log_density, sample


def bounded(rng):
    truth = {
        "rate": floats(rng.uniform()),
        "shares": floats(rng.dirichlet([2, 2, 2])),
        "cuts": floats(np.sort(rng.normal(size=2))),
    }
    trials = floats(rng.uniform(size=3) < truth["rate"].item())
    counts = floats(rng.multinomial(4, truth["shares"].numpy()))
    y = truth["cuts"] + floats(rng.normal(size=2))

    def log_density(p):
        return (
            Bernoulli(p["rate"][..., None]).log_prob(trials).sum(-1)
            + Dirichlet(floats([2, 2, 2])).log_prob(p["shares"])
            + (counts * p["shares"].log()).sum(-1)
            - (p["cuts"].square() + (y - p["cuts"]).square()).sum(-1) / 2
        )

    def sample(**options):
        init = {"rate": floats(0.5), "shares": floats([1 / 3] * 3), "cuts": floats([-1, 1])}
        bounds = {
            "rate": constraints.unit_interval,
            "shares": constraints.simplex,
            "cuts": constraints.ordered,
        }
        return nuts(log_density, init, constraints=bounds, **options).draws

    return truth, log_density, sample


# Runs this short are told to take more draws.
short_runs = pytest.mark.filterwarnings("ignore:.*(not mixed|diverged)")


@short_runs
@pytest.mark.parametrize(
    ("model", "metric"), [(regression, "diagonal"), (regression, "low_rank"), (bounded, "auto")]
)
def test_ranks_are_uniform(model, metric):
    assert p_values(model, metric=metric).min() > LEVEL


@short_runs
def test_the_ranks_show_a_missing_jacobian():
    scale, *_ = p_values(lambda rng: regression(rng, jacobian=False))
    assert scale < LEVEL


def funnel(p):
    """Neal's: the log of x's variance is normal with an sd of 3."""
    return (
        Normal(0.0, 3.0).log_prob(p["v"]) + Normal(0.0, (p["v"] / 2).exp()).log_prob(p["x"]).sum()
    )


def non_centred_funnel(p):
    return Normal(0.0, 3.0).log_prob(p["v"]) + Normal(0.0, 1.0).log_prob(p["x"]).sum()


def origin():
    return {"v": floats(0), "x": floats([0] * 9)}


@pytest.mark.parametrize("seed", range(3))
def test_a_funnel_reports_divergences(seed):
    with pytest.warns(RuntimeWarning) as caught:
        fit = nuts(funnel, origin(), seed=seed)
    assert fit.divergences > 0
    assert any(f"{fit.divergences} of 4000 draws diverged" in str(w.message) for w in caught)


@pytest.mark.filterwarnings("error")
def test_the_advice_cures_the_funnel():
    fit = nuts(non_centred_funnel, origin(), seed=0)
    v = fit.summary()["v"]
    assert abs(v["mean"]) < 4 * v["mcse_mean"]
    assert abs(v["sd"] - 3) < 4 * v["mcse_sd"]


@pytest.mark.filterwarnings("error")
def test_many_parameters_and_constant_entries_give_no_warning():
    def log_density(p):
        return LKJCholesky(3, 4.0).log_prob(p["L"]) - p["x"].square().sum()

    init = {"L": steppe.eye(3, dtype=steppe.float64), "x": floats([0] * 300)}
    fit = nuts(log_density, init, constraints={"L": constraints.corr_cholesky}, seed=0)
    assert fit.summary()["L[0, 1]"]["sd"] == 0
    assert fit.warnings() == []


def test_separate_modes_are_reported():
    with pytest.warns(RuntimeWarning, match="R-hat is .* several modes"):
        nuts(lambda x: -20 * (x.square() - 1).square().sum(), floats([0] * 4), seed=0)


def test_a_saturated_depth_is_reported():
    with pytest.warns(RuntimeWarning) as caught:
        nuts(non_centred_funnel, origin(), max_tree_depth=1, seed=0)
    assert any("maximum tree depth of 1" in str(w.message) for w in caught)
