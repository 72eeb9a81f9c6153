"""Distributions of categories and vectors, those built from others, and divergences."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats

import steppe
from steppe import distributions as D
from support.harness import noting, to_numpy

COUNT = 20_000
UNLIKELY = 1e-4


def covariance(x):
    return x @ x.transpose(-1, -2)


# Each takes the module, and a function that gives positive parameters of a shape.
COMPOUND = {
    "probs": lambda d, p: d.Categorical(p(2, 4)),
    "logits": lambda d, p: d.Categorical(logits=p(2, 1, 4)),
    "unbatched": lambda d, p: d.Categorical(logits=p(4)),
    "one_hot": lambda d, p: d.OneHotCategorical(logits=p(2, 4)),
    "dirichlet": lambda d, p: d.Dirichlet(p(2, 3)),
    "covariance": lambda d, p: d.MultivariateNormal(p(2, 3), covariance(p(3, 5))),
    "precision": lambda d, p: d.MultivariateNormal(p(3), None, covariance(p(2, 3, 5))),
    "scale_tril": lambda d, p: d.MultivariateNormal(p(2, 3), scale_tril=p(4, 1, 3, 3).tril()),
    "shared_factors": lambda d, p: d.MultivariateNormal(
        p(2, 4, 5, 3), scale_tril=p(1, 4, 1, 3, 3).tril()
    ),
    "expanded_covariance": lambda d, p: d.MultivariateNormal(
        p(3), covariance(p(2, 1, 3, 5)).expand(2, 4, 3, 3)
    ),
    "expanded_constant": lambda d, p: d.MultivariateNormal(
        p(3), covariance(p(2, 1, 3, 5)).detach().expand(2, 4, 3, 3)
    ),
    "independent": lambda d, p: d.Independent(d.Normal(p(2, 3), p(3)), 1),
    "transformed": lambda d, p: d.TransformedDistribution(
        d.Normal(p(3), p(3)), [d.AffineTransform(p(2, 1), -p(3)), d.ExpTransform()]
    ),
    "sticks": lambda d, p: d.TransformedDistribution(
        d.Normal(p(2, 3), 1.0), d.StickBreakingTransform()
    ),
}
SCALAR = {
    **{
        name: lambda d, p, name=name: getattr(d, name)(p(2, 3), p(3))
        for name in ("Normal", "LogNormal", "Cauchy", "Laplace", "Gamma", "Beta")
    },
    **{
        name: lambda d, p, name=name: getattr(d, name)(p(2, 3))
        for name in ("HalfNormal", "HalfCauchy", "Exponential", "Poisson")
    },
    "Uniform": lambda d, p: d.Uniform(p(2, 3) / 4 - 0.2, p(3) / 4 + 0.6),
    "Bernoulli": lambda d, p: d.Bernoulli(p(2, 3) / 3),
    "Binomial": lambda d, p: d.Binomial(7, logits=p(2, 3) - 1),
}


class Parameters:
    """Makes the same leaves in either library."""

    def __init__(self, t):
        self.t, self.rng, self.leaves = t, np.random.default_rng(0), []

    def __call__(self, *shape):
        self.leaves.append(self.t.tensor(self.rng.uniform(0.3, 2.5, shape), requires_grad=True))
        return self.leaves[-1]

    def gradients(self, result):
        found = self.t.autograd.grad(result.sum(), self.leaves, allow_unused=True)
        return [leaf * 0 if grad is None else grad for leaf, grad in zip(self.leaves, found)]


def assert_same(ours, theirs):
    for got, expected in zip(ours, theirs, strict=True):
        if isinstance(expected, torch.Tensor):
            np.testing.assert_allclose(to_numpy(got), to_numpy(expected), 1e-8, 1e-10, strict=True)
        else:
            assert got == expected


def attempt(function):
    try:
        return function()
    except NotImplementedError:
        return None


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("name", COMPOUND)
def test_families_match_pytorch(name, expanded):
    def make(t):
        p = Parameters(t)
        law = COMPOUND[name](t.distributions, p)
        return law.expand((3, *law.batch_shape)) if expanded else law, p

    def describe(t, draws):
        law, p = make(t)
        value = t.tensor(draws)
        found = [tuple(law.batch_shape), tuple(law.event_shape), law.has_rsample]
        for shape in [(), (2, 3)]:
            draw = law.sample(shape)
            found += [tuple(draw.shape), to_numpy(draw).dtype, draw.requires_grad]
        for attribute in ("mean", "variance", "mode"):
            found.append(attempt(lambda attribute=attribute: getattr(law, attribute)))
        found += [getattr(law, parameter) for parameter in law.arg_constraints]
        found += [attempt(law.entropy), attempt(law.enumerate_support), law.support.check(value)]
        found += [law.log_prob(value[0]), law.log_prob(value[(0,) * (1 + len(law.batch_shape))])]
        return [*found, law.log_prob(value), *p.gradients(law.log_prob(value))]

    draws = to_numpy(make(steppe)[0].sample((5,)))
    assert make(steppe)[0].sample((0,)).shape == (0, *draws.shape[1:])
    assert_same(describe(steppe, draws), describe(torch, draws))


@pytest.mark.parametrize(
    ("first", "second"),
    [*itertools.product(SCALAR, SCALAR), *((name, name) for name in COMPOUND)]
    + [("covariance", "scale_tril"), ("scale_tril", "precision"), ("probs", "logits")],
)
def test_divergences_match_pytorch(first, second):
    def run(t):
        p, makers = Parameters(t), SCALAR | COMPOUND
        laws = makers[first](t.distributions, p), makers[second](t.distributions, p)
        result = attempt(lambda: t.distributions.kl_divergence(*laws))
        if result is None or not result.isfinite().all():
            return [result]
        return [result, *p.gradients(result)]

    assert_same(run(steppe), run(torch))


def test_divergences_at_impossible_outcomes():
    logits = steppe.tensor([0.0, -steppe.inf, 1.0], requires_grad=True)
    masked, even = D.Categorical(logits=logits), D.Categorical(steppe.ones(3))
    assert D.kl_divergence(even, masked) == steppe.inf
    divergence = D.kl_divergence(masked, even) + masked.entropy()
    assert divergence.item() == pytest.approx(np.log(3))
    assert steppe.autograd.grad(divergence, logits)[0].abs().max() < 1e-6
    assert (masked.sample((1000,)) != 1).all()
    ends = D.Bernoulli(steppe.tensor([0.0, 1.0]))
    assert D.kl_divergence(ends, ends).tolist() == [0, 0]


def test_the_nearest_rule_is_chosen():
    class Special(D.Dirichlet):
        pass

    p, q = Special(steppe.ones(2)), D.Dirichlet(steppe.ones(2))
    assert D.kl_divergence(p, q) == 0
    D.register_kl(Special, D.Dirichlet)(lambda p, q: steppe.tensor(7))
    assert (D.kl_divergence(p, q), D.kl_divergence(q, p)) == (7, 0)
    D.register_kl(D.Dirichlet, Special)(lambda p, q: steppe.tensor(8))
    with pytest.warns(RuntimeWarning, match="two rules"):
        assert D.kl_divergence(p, p) == 7


def assert_fits(draws, law):
    assert stats.kstest(to_numpy(draws), law.cdf).pvalue > UNLIKELY


def test_categorical_draws():
    probs = steppe.tensor([[0.125, 0.25, 0.625], [0.5, 0.25, 0.25]])
    law = D.Categorical(logits=probs.log())
    for counts in [
        (law.sample((COUNT,)).unsqueeze(-1) == steppe.arange(3)).sum(0),
        D.OneHotCategorical(probs).expand((COUNT, 2)).sample().sum(0),
    ]:
        fit = stats.chisquare(counts.double().numpy(), probs.numpy() * COUNT, axis=1)
        assert fit.pvalue.min() > UNLIKELY


def test_dirichlet_draws():
    a = steppe.tensor([0.3, 2, 14], dtype=steppe.float64, requires_grad=True)
    law = D.Dirichlet(a)
    draws = law.rsample((COUNT,))
    for k, share in enumerate(a.tolist()):
        assert_fits(draws[:, k], stats.beta(share, 16.3 - share))
    estimate, exact = (steppe.autograd.grad(x[0], a)[0] for x in (draws.mean(0), law.mean))
    assert steppe.allclose(estimate, exact, rtol=0.05)
    point = draws[0].detach()
    assert law.log_prob(point).item() == pytest.approx(stats.dirichlet(a.tolist()).logpdf(point))


@pytest.mark.parametrize("name", ["covariance", "precision", "scale_tril"])
def test_multivariate_normal_draws(name):
    law = COMPOUND[name](D, Parameters(steppe))
    draws = to_numpy(law.rsample((COUNT,))).reshape(COUNT, -1, 3)
    means, matrices = to_numpy(law.mean), to_numpy(law.covariance_matrix)
    for k, (mean, matrix) in enumerate(zip(means.reshape(-1, 3), matrices.reshape(-1, 3, 3))):
        offsets = draws[:, k] - mean
        distances = (offsets @ np.linalg.inv(matrix) * offsets).sum(1)
        assert stats.kstest(distances, stats.chi2(3).cdf).pvalue > UNLIKELY


def test_transformed_draws():
    transforms = [D.AffineTransform(0, steppe.tensor([-0.5, 2.0])), D.ExpTransform()]
    law = D.TransformedDistribution(D.Normal(0.0, 1.0), transforms)
    draws = law.sample((COUNT,))
    assert_fits(draws[:, 0], stats.lognorm(0.5))
    assert_fits(draws[:, 1], stats.lognorm(2))
    assert abs(stats.spearmanr(draws.numpy()).statistic) < 0.03
    levels = law.cdf(draws[:9])
    np.testing.assert_allclose(levels, stats.lognorm([0.5, 2]).cdf(draws[:9].numpy()), 1e-4)
    assert steppe.allclose(law.icdf(levels), draws[:9], rtol=1e-3)


def test_validation():
    ones, eye, tensor = steppe.ones(2), steppe.eye(2), steppe.tensor
    for place, bad in enumerate(
        [
            lambda: D.Categorical(),
            lambda: D.Categorical(ones, ones),
            lambda: D.Categorical(tensor([2.0, -1.0])),
            lambda: D.Categorical(ones * 0),
            lambda: D.Categorical(logits=ones * steppe.nan),
            lambda: D.Categorical(ones).log_prob(tensor(2)),
            lambda: D.Categorical(ones).log_prob(tensor(-1)),
            lambda: D.Categorical(ones).log_prob(tensor([0.5])),
            lambda: D.Categorical(eye).log_prob(tensor([0, 1, 1])),
            lambda: D.OneHotCategorical(ones).log_prob(ones),
            lambda: D.Dirichlet(ones * 0),
            lambda: D.Dirichlet(ones).log_prob(ones),
            lambda: D.MultivariateNormal(ones),
            lambda: D.MultivariateNormal(ones, steppe.eye(3)),
            lambda: D.MultivariateNormal(ones, -eye),
            lambda: D.MultivariateNormal(ones, None, (eye + 1).tril()),
            lambda: D.MultivariateNormal(ones, scale_tril=eye + 1),
            lambda: D.MultivariateNormal(ones, eye).log_prob(steppe.ones(3)),
            lambda: D.Independent(D.Dirichlet(ones), 1),
            lambda: D.TransformedDistribution(D.Dirichlet(ones), D.ExpTransform()).log_prob(-ones),
        ]
    ):
        with noting(place), pytest.raises(ValueError):
            bad()
    assert D.Dirichlet(ones, validate_args=False).log_prob(ones) == 0
