"""A fit's summary, warnings and export, on draws that are made to order."""

import pickle
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.cells import cell_len
from scipy.signal import lfilter

import steppe
from steppe._nests import leaves
from steppe.infer import Fit, ess, mcse, rhat


def normal(*shape, slope=0.0):
    noise = np.random.default_rng(shape).normal(size=shape)
    return steppe.as_tensor(lfilter([1], [1, -slope], noise, axis=1))


def fit_of(draws, **options):
    shape = leaves(draws)[0].shape[:2]
    names = ("log_density", "energy", "acceptance", "step_size")
    statistics = {name: steppe.full(shape, 0.5) for name in names}
    statistics["tree_depth"] = steppe.full(shape, 3)
    statistics["leapfrog_steps"] = steppe.full(shape, 7)
    statistics["diverged"] = steppe.zeros(shape, dtype=steppe.bool)
    return Fit(draws, statistics, gradient_evaluations=123, max_tree_depth=10, **options)


def test_the_summary_has_its_numbers_by_column_and_by_row():
    draws = {"mu": normal(4, 200).float(), "w": normal(4, 200, 2, 3)}
    summary = fit_of(draws).summary()
    for name, part in draws.items():
        values = part.double().numpy()
        expected = [values.mean((0, 1)), values.std((0, 1), ddof=1)]
        expected += [np.quantile(values, 0.05, (0, 1)), mcse(part), mcse(part, "sd")]
        expected += [ess(part), ess(part, "tail"), rhat(part)]
        found = [summary.mean, summary.sd, summary.quantiles[0.05], summary.mcse_mean]
        found += [summary.mcse_sd, summary.ess_bulk, summary.ess_tail, summary.r_hat]
        np.testing.assert_allclose([column[name].numpy() for column in found], expected)
    assert list(summary)[:3] == ["mu", "w[0, 0]", "w[0, 1]"]
    assert summary["w[1, 0]"]["95%"] == summary.quantiles[0.95]["w"][1, 0].item()
    assert summary["mu"]["r_hat"] == summary.r_hat["mu"].item()
    with pytest.raises(KeyError, match="no row 'mean'"):
        summary["mean"]


def test_quantiles_can_be_chosen():
    fit = fit_of(normal(2, 50))
    assert list(fit.summary([0.025, 0.975])["x"])[2:4] == ["2.5%", "97.5%"]
    assert fit.summary([]).quantiles == {}
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.summary([95])


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (1e6, 1e-3), (0, 1e-12), (1, 1e-9), (5e20, 1e19)])
def test_the_table_shows_enough_digits_at_any_scale(mean, sd):
    summary = fit_of(mean + sd * normal(4, 100)).summary()
    headings, row = (line.split() for line in str(summary).splitlines())
    shown = dict(zip(headings, map(float, row[1:])))
    assert list(shown) == list(summary["x"])
    for column in ("mean", "sd", "5%", "95%"):
        assert abs(shown[column] - summary["x"][column]) < 0.01 * sd


def test_names_stay_text_and_aligned():
    names = ["<b>&", "[red]x[/red]", "効果", "two\nlines\x1b[0m", 7]
    summary = fit_of({name: normal(2, 20) for name in names}).summary()
    shown = ["<b>&", "[red]x[/red]", "効果", r"two\nlines\x1b[0m", "7"]
    lines = repr(summary).splitlines()
    assert [line.split()[0] for line in lines[1:]] == shown
    assert len({cell_len(line) for line in lines}) == 1
    assert [row[0].text for row in ElementTree.fromstring(summary._repr_html_())[1]] == shown


@pytest.mark.parametrize("draws", [0, 1, 3])
def test_a_run_that_was_cut_short_can_be_summarised(draws):
    fit = fit_of({"a": steppe.ones(1, draws, 2), "none": steppe.ones(1, draws, 0)})
    assert len(str(fit.summary()).splitlines()) == 3
    assert fit.summary().r_hat["a"].isnan().all()
    assert re.search("cannot be checked.*more draws", *fit.warnings())


def test_a_fit_and_its_summary_pickle():
    fit = fit_of({"group": {"a": normal(2, 30, 2)}, "pair": [normal(2, 30)]})
    copy = pickle.loads(pickle.dumps(fit))
    assert repr(copy) == repr(fit)
    assert list(copy.summary()) == ["group.a[0]", "group.a[1]", "pair.0"]
    assert str(pickle.loads(pickle.dumps(fit.summary()))) == str(copy.summary())


@pytest.mark.parametrize("chains", [1, 4])
def test_healthy_draws_give_no_warning(chains):
    draws = {"many": normal(chains, 1000, 500, slope=0.4), "L": normal(chains, 1000, 3, 3).tril()}
    fit = fit_of(draws)
    fit.statistics["tree_depth"][0, :3] = 10
    assert fit.warnings() == []


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda x: x[0].add_(0.7), r"R-hat is 1\.0\d+ for w\[1, 2\]"),
        (lambda x: x[0].mul_(3), r"R-hat is 1\.1\d+ for w\[1, 2\]"),
        (lambda x: x.copy_(x[:, :1].clone()), r"R-hat is inf for w\[1, 2\]"),
        (lambda x: x.copy_(normal(4, 1000, slope=0.95)), r"sample size is \d+ for w\[1, 2\]"),
        (lambda x: x[0, 0].fill_(np.nan), r"sample size is 0 for w\[1, 2\]"),
    ],
)
def test_poor_mixing_names_the_entry(spoil, expected):
    draws = {"mu": normal(4, 1000), "w": normal(4, 1000, 20, 5)}
    spoil(draws["w"][..., 1, 2])
    assert re.search(f"{expected}.*Try more warmup", *fit_of(draws).warnings())


@pytest.mark.parametrize(("rate", "advice"), [(0.8, ["0.95"]), (0.95, ["0.99"]), (0.99, [])])
def test_divergences_are_counted_and_the_advice_is_new(rate, advice):
    fit = fit_of(normal(4, 500), target_accept=rate)
    fit.statistics["diverged"][1:, 7] = True
    (message,) = fit.warnings()
    assert fit.divergences == 3
    assert re.match("3 of 2000 draws diverged.*non-centred", message)
    assert re.findall(r"target_accept=(0\.\d+)", message) == advice


def test_a_saturated_depth_warns():
    fit = fit_of(normal(4, 500))
    fit.statistics["tree_depth"][0] = 10
    assert re.match("500 of 2000 .* tree depth of 10.*max_tree_depth=12", *fit.warnings())


def test_arviz_gets_the_draws_and_its_own_names_for_the_statistics():
    arviz = pytest.importorskip("arviz")
    fit = fit_of({"mu": normal(4, 100), "w": normal(4, 100, 2, 3)})
    fit.statistics["diverged"][2, 5] = True
    data = fit.to_arviz()
    assert data.posterior["w"].dims[:2] == ("chain", "draw")
    np.testing.assert_array_equal(data.posterior["w"], fit.draws["w"].numpy())
    assert np.argwhere(data.sample_stats["diverging"].values).tolist() == [[2, 5]]
    names = "lp energy acceptance_rate step_size tree_depth n_steps diverging reached_max_treedepth"
    assert set(data.sample_stats.data_vars) == set(names.split())
    for method in ("mean", "sd"):
        ours = mcse(fit.draws["w"], method).numpy()
        np.testing.assert_allclose(ours, arviz.mcse(data, method=method)["w"])
    with pytest.raises(ValueError, match="'draw' is taken"):
        fit_of({"draw": normal(4, 100)}).to_arviz()


def test_without_arviz_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ImportError, match="pip install arviz"):
        fit_of(normal(2, 10)).to_arviz()
