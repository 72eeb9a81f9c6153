"""The less common families: against PyTorch in the bulk, and against SciPy in the tails."""

import importlib
import itertools
import math
import pickle
import pkgutil

import numpy as np
import pytest
import torch
from scipy import special, stats

import steppe
from steppe import distributions as D


def covariance(x):
    return x @ x.mT


# Each takes the module, and a function that gives parameters from 0.2 to 0.9 of a shape.
FAMILIES = {
    "Chi2": lambda d, p: d.Chi2(5 * p(3)),
    "ContinuousBernoulli": lambda d, p: d.ContinuousBernoulli(p(3)),
    "ContinuousBernoulli.logits": lambda d, p: d.ContinuousBernoulli(logits=9 * p(3) - 5),
    "FisherSnedecor": lambda d, p: d.FisherSnedecor(9 * p(3), 20 + p(3)),
    "GeneralizedPareto": lambda d, p: d.GeneralizedPareto(p(3), p(3), p(3) - 0.75),
    "Geometric": lambda d, p: d.Geometric(p(3)),
    "Geometric.logits": lambda d, p: d.Geometric(logits=p(3) - 1),
    "Gumbel": lambda d, p: d.Gumbel(p(3), p(3)),
    "InverseGamma": lambda d, p: d.InverseGamma(9 + p(3), p(3)),
    "Kumaraswamy": lambda d, p: d.Kumaraswamy(1 + p(3), 2 + p(3)),
    "LKJCholesky": lambda d, p: d.LKJCholesky(4, 3 * p(3)),
    "LogisticNormal": lambda d, p: d.LogisticNormal(p(3, 2), p(2)),
    "LowRank": lambda d, p: d.LowRankMultivariateNormal(p(3, 4), p(4, 2), p(4)),
    "LowRank.batch": lambda d, p: d.LowRankMultivariateNormal(p(4), p(3, 4, 2), p(3, 4)),
    "Mixture": lambda d, p: d.MixtureSameFamily(d.Categorical(p(3, 2)), d.Normal(p(3, 2), p(2))),
    "Mixture.vectors": lambda d, p: d.MixtureSameFamily(
        d.Categorical(p(3, 2)), d.Dirichlet(4 * p(3, 2, 4))
    ),
    "Multinomial": lambda d, p: d.Multinomial(7, p(3, 5)),
    "NegativeBinomial": lambda d, p: d.NegativeBinomial(5 * p(3), p(3)),
    "NegativeBinomial.logits": lambda d, p: d.NegativeBinomial(5 * p(3), logits=p(3)),
    "Pareto": lambda d, p: d.Pareto(p(3), 9 + p(3)),
    "RelaxedBernoulli": lambda d, p: d.RelaxedBernoulli(1 + p(), p(3)),
    "RelaxedOneHotCategorical": lambda d, p: d.RelaxedOneHotCategorical(1 + p(), p(3, 4)),
    "VonMises": lambda d, p: d.VonMises(p(3), 5 * p(3)),
    "Weibull": lambda d, p: d.Weibull(p(3), 1 + p(3)),
    "Wishart": lambda d, p: d.Wishart(5 + p(3), covariance(p(2, 6))),
}
# PyTorch's Bessel functions have 7 digits.
TOLERANCE = {"VonMises": 1e-5}


def made(t, build, seed=0):
    rng, leaves = np.random.default_rng(seed), []

    def parameter(*shape):
        leaves.append(t.tensor(rng.uniform(0.2, 0.9, shape), requires_grad=True))
        return leaves[-1]

    return build(t.distributions, parameter), leaves


def array(tensor):
    return tensor.detach().numpy()


def with_gradients(t, result, leaves):
    if not result.requires_grad:
        return array(result)
    slopes = t.autograd.grad(result.sum(), leaves, allow_unused=True, retain_graph=True)
    parts = [t.zeros_like(leaf) if s is None else s for leaf, s in zip(leaves, slopes)]
    return np.concatenate([array(each).ravel() for each in (result, *parts)])


@pytest.fixture(autouse=True)
def _seed_and_widen():
    steppe.manual_seed(0)
    torch.set_default_dtype(torch.float64)  # its GeneralizedPareto takes only the default
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", FAMILIES)
def test_like_pytorch(name):
    (ours, leaves), (theirs, their_leaves) = (made(t, FAMILIES[name]) for t in (steppe, torch))
    close = {"rtol": TOLERANCE.get(name, 1e-6), "atol": 1e-6}
    value = ours.sample((5,))
    assert value.shape == theirs.sample((5,)).shape
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    assert ours.has_rsample == theirs.has_rsample
    chance = steppe.rand(5, 3, dtype=steppe.float64)
    questions = {"mean": None, "mode": None, "variance": None, "entropy": ()}
    for question, given in (
        questions | {"log_prob": [value], "cdf": [value], "icdf": [chance]}
    ).items():
        try:
            want = getattr(theirs, question)
            want = want if given is None else want(*[torch.tensor(array(x)) for x in given])
        except NotImplementedError:
            continue
        if question in ("cdf", "icdf") and (ours.event_shape or name == "Chi2"):
            continue
        got = getattr(ours, question)
        got = got if given is None else got(*given)
        if (name, question) == ("Kumaraswamy", "mode"):
            grid = steppe.linspace(0.001, 0.999, 999).double()[:, None]
            want = grid[ours.log_prob(grid).argmax(0), 0]
            np.testing.assert_allclose(array(got), array(want), atol=1e-3)
            continue
        np.testing.assert_allclose(array(got), array(want), err_msg=question, **close)
        if question in ("log_prob", "entropy", "mean"):
            np.testing.assert_allclose(
                with_gradients(steppe, got, leaves),
                with_gradients(torch, want, their_leaves),
                err_msg=question,
                **close,
            )


@pytest.mark.parametrize("name", FAMILIES)
def test_draws_follow_the_density(name):
    """The slope of the log density along any parameter has the mean zero."""
    family, leaves = made(steppe, FAMILIES[name])
    groups = [family.log_prob(family.sample((500,))).mean(0) for _ in range(16)]
    slopes = np.array([with_gradients(steppe, each, leaves)[3:] for each in groups])
    if name.endswith("Pareto"):  # the support moves with the first parameter
        slopes = slopes[:, 3:]
    assert np.all(np.abs(slopes.mean(0)) <= 1.25 * slopes.std(0) + 1e-9)


@pytest.mark.parametrize("name", FAMILIES)
def test_second_derivatives_of_the_density(name):
    family, leaves = made(steppe, FAMILIES[name])
    value = family.sample((2,))

    def log_prob(*parameters):
        given = iter(parameters)
        return FAMILIES[name](D, lambda *_: next(given)).log_prob(value)

    assert steppe.autograd.gradgradcheck(log_prob, leaves)


@pytest.mark.parametrize("name", FAMILIES)
def test_expanding_and_pickling(name):
    with steppe.no_grad():
        family, _ = made(steppe, FAMILIES[name])
    value, wider = family.sample(), family.expand((2, 3))
    assert type(wider) is type(family)
    assert wider.sample().shape == (2, *value.shape)
    want = array(family.log_prob(value))
    np.testing.assert_allclose(array(wider.log_prob(value)), [want, want])
    np.testing.assert_array_equal(array(pickle.loads(pickle.dumps(family)).log_prob(value)), want)


# The family, SciPy's, and rows of a value and parameters.
TAILS = [
    (D.Gumbel, stats.gumbel_r, [(1e30, 0, 1), (-40, 0, 1), (3, 3, 1e-20)]),
    (
        D.Weibull,
        lambda s, k: stats.weibull_min(k, scale=s),
        [(1e-30, 1, 0.1), (1e20, 2, 0.5), (1.001, 1, 1e3)],
    ),
    (
        D.Pareto,
        lambda s, a: stats.pareto(a, scale=s),
        [(1e30, 1, 0.01), (1.0001, 1, 1e4), (2, 2, 3)],
    ),
    (
        D.GeneralizedPareto,
        lambda m, s, c: stats.genpareto(c, m, s),
        [(1e30, 0, 1, 2), (50, 0, 1, 0), (50, 0, 1, 1e-9), (1.99, 0, 1, -0.5)],
    ),
    (
        D.InverseGamma,
        lambda a, b: stats.invgamma(a, scale=b),
        [(1e30, 0.1, 1), (1e-20, 2, 1), (1.001, 1e6, 1e6)],
    ),
    (D.FisherSnedecor, stats.f, [(1e-30, 3, 5), (1e30, 3, 5), (1.001, 1e6, 1e6), (2, 3, 1e6)]),
    (
        lambda b: D.Kumaraswamy(1, b),
        lambda b: stats.beta(1, b),
        [(1e-20, 1e19), (1 - 1e-6, 3), (0.5, 1e-3)],
    ),
    (
        D.VonMises,
        lambda m, k: stats.vonmises(k, m),
        [(1e-3, 0, 1e7), (3, 0, 1e-20), (0.1, 0, 19.9), (0.1, 0, 20.1)],
    ),
    (D.Geometric, lambda p: stats.geom(p, -1), [(3e12, 1e-12), (0, 1), (1000, 0.999)]),
    (
        lambda x: D.Geometric(logits=x),
        lambda x: stats.geom(special.expit(x), -1),
        [(1e15, -35), (3, 9)],
    ),
    (
        D.NegativeBinomial,
        lambda r, p: stats.nbinom(r, 1 - p),
        [(1e6, 1e6, 0.5), (3, 1e6, 2**-20), (0, 1e-9, 0.5), (1e5, 2, 0.125), (0, 4, 0)],
    ),
    (
        lambda r, x: D.NegativeBinomial(r, logits=x),
        lambda r, x: stats.nbinom(r, special.expit(-x)),
        [(1e6, 1e6, 0), (1e6, 3, 14), (5, 2, -9)],
    ),
    (
        lambda x: D.ContinuousBernoulli(logits=x),
        lambda x: stats.truncexpon(-x, scale=-1 / x),
        [(0.5, -1e-9), (1e-9, -1e9), (1, -200)],
    ),
    (
        lambda t, x: D.relaxed_bernoulli.LogitRelaxedBernoulli(t, logits=x),
        lambda t, x: stats.logistic(x / t, 1 / t),
        [(1e9, 2, 1), (-500, 0.5, 3)],
    ),
]


@pytest.mark.parametrize(("family", "reference", "rows"), TAILS)
def test_densities_in_the_tails(family, reference, rows):
    for row in rows:
        value, *parameters = (float(np.float32(each)) for each in row)
        theirs = reference(*parameters)
        want = theirs.logpmf(value) if hasattr(theirs, "logpmf") else theirs.logpdf(value)
        slopes = []
        for dtype, tolerance in ((steppe.float32, 1e-5), (steppe.float64, 1e-8)):
            leaves = [steppe.tensor(each, dtype=dtype, requires_grad=True) for each in parameters]
            got = family(*leaves).log_prob(steppe.tensor(value, dtype=dtype))
            assert got.item() == pytest.approx(want, rel=tolerance, abs=tolerance), row
            slopes.append([each.item() for each in steppe.autograd.grad(got, leaves)])
        assert slopes[0] == pytest.approx(slopes[1], rel=1e-3, abs=1e-6), row


@pytest.mark.parametrize("concentration", [1e-9, 0.5, 19.0, 21.0, 1e7])
def test_von_mises_at_any_concentration(concentration):
    family = D.VonMises(0, steppe.tensor(concentration, dtype=steppe.float64))
    want = 1 - special.i1e(concentration) / special.i0e(concentration)
    assert family.variance.item() == pytest.approx(want, rel=1e-8)
    assert (
        stats.kstest(array(family.sample((4000,))), stats.vonmises(concentration).cdf).pvalue > 1e-4
    )


@pytest.mark.parametrize(
    "action",
    [
        lambda: D.Geometric(0.0),
        lambda: D.NegativeBinomial(3, 1.0),
        lambda: D.Weibull(1, 0),
        lambda: D.Chi2(-1),
        lambda: D.ContinuousBernoulli(1.5),
        lambda: D.LKJCholesky(1),
        lambda: D.Wishart(0.5, steppe.eye(2)),
        lambda: D.MixtureSameFamily(D.Categorical(steppe.ones(3)), D.Normal(steppe.ones(2), 1)),
        lambda: D.Pareto(2, 1).log_prob(steppe.tensor(1.0)),
        lambda: D.GeneralizedPareto(0, 1, -1).log_prob(steppe.tensor(2.0)),
        lambda: D.LKJCholesky(2).log_prob(2 * steppe.eye(2)),
    ],
)
def test_bad_parameters_and_values(action):
    with pytest.raises(ValueError, match=r"expected|do not fit"):
        action()


BUILDERS = {
    **{name: build for name, build in FAMILIES.items() if "." not in name},
    "Beta": lambda d, p: d.Beta(p(3), p(3)),
    "Exponential": lambda d, p: d.Exponential(p(3)),
    "Gamma": lambda d, p: d.Gamma(p(3), p(3)),
    "Laplace": lambda d, p: d.Laplace(p(3), p(3)),
    "Normal": lambda d, p: d.Normal(p(3), p(3)),
    "Uniform": lambda d, p: d.Uniform(p(3) / 2, 0.5 + p(3) / 2),
    "Uniform.high": lambda d, p: d.Uniform(1 + p(3), 2 + p(3)),
    "Uniform.wide": lambda d, p: d.Uniform(-p(3), 2 + p(3)),
    "MultivariateNormal": lambda d, p: d.MultivariateNormal(p(4), covariance(p(3, 4, 9))),
}


def test_divergences_like_pytorch():
    ours, theirs = (
        [{n: made(t, b, seed)[0] for n, b in BUILDERS.items()} for seed in (1, 2)]
        for t in (steppe, torch)
    )
    compared = 0
    for p, q in itertools.product(BUILDERS, repeat=2):
        if (type(theirs[0][p]), type(theirs[1][q])) not in torch.distributions.kl._KL_REGISTRY:
            continue
        got = array(D.kl_divergence(ours[0][p], ours[1][q]))
        if (p, q) == (
            "ContinuousBernoulli",
            "Uniform",
        ):  # PyTorch misses a support that is too narrow
            assert np.isinf(got).all()
            continue
        want = array(torch.distributions.kl_divergence(theirs[0][p], theirs[1][q]))
        np.testing.assert_allclose(got, want, rtol=1e-6, err_msg=f"{p}, {q}")
        compared += 1
    assert compared > 80


@pytest.mark.parametrize(
    "name", ["Beta", "ContinuousBernoulli", "Exponential", "Gamma", "Normal", "Wishart"]
)
def test_an_exponential_family_follows_from_its_normalizer(name):
    p, q = (made(steppe, BUILDERS[name], seed)[0].expand((3,)) for seed in (1, 2))
    if name != "Beta":
        np.testing.assert_allclose(array(D.ExponentialFamily.entropy(p)), array(p.entropy()))
    draws = p.sample((20_000,))
    terms = array(p.log_prob(draws) - q.log_prob(draws))
    got = array(D.kl._exponential_families(p, q))
    assert np.all(np.abs(got - terms.mean(0)) < 5 * terms.std(0) / math.sqrt(len(terms)))


TRANSFORMS = {
    "corr": lambda d: d.biject_to(d.constraints.corr_cholesky),
    "cat": lambda d: d.biject_to(
        d.constraints.cat([d.constraints.positive, d.constraints.real], -1, [2, 4])
    ),
    "stack": lambda d: d.biject_to(
        d.constraints.stack([d.constraints.positive, d.constraints.unit_interval])
    ),
    "cdf": lambda d: d.CumulativeDistributionTransform(d.Normal(0.5, 2.0)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_like_pytorch(name):
    x, found = np.random.default_rng(0).standard_normal((2, 6)), []
    for t in (steppe, torch):
        transform, leaf = TRANSFORMS[name](t.distributions), t.tensor(x, requires_grad=True)
        y = transform(leaf)
        assert transform.codomain.check(y).all()
        assert transform.forward_shape(leaf.shape) == y.shape
        results = y, transform.inv(y), transform.log_abs_det_jacobian(leaf, y)
        found.append(np.concatenate([with_gradients(t, each, [leaf]) for each in results]))
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize("diag", [-2, -1, 0, 1])
def test_triangles_as_vectors(diag):
    matrix = steppe.arange(1.0, 33).view(2, 4, 4)
    vector = D.utils.tril_matrix_to_vec(matrix, diag)
    assert vector.tolist() == array(matrix)[:, *np.tril_indices(4, diag)].tolist()
    assert steppe.equal(D.utils.vec_to_tril_matrix(vector, diag), matrix.tril(diag))


def test_semidefinite_matrices():
    matrices = steppe.tensor(
        [[[1.0, 1], [1, 1]], [[0, 0], [0, 0]], [[1, 2], [2, 1]], [[1, 1], [0, 1]]]
    )
    assert D.constraints.positive_semidefinite.check(matrices).tolist() == [
        True,
        True,
        False,
        False,
    ]


def test_every_name_of_pytorch_is_in_its_module_with_its_ancestors():
    for each in pkgutil.iter_modules(torch.distributions.__path__):
        theirs, ours = (
            importlib.import_module(f"{t}.distributions.{each.name}") for t in ("torch", "steppe")
        )
        for name in getattr(theirs, "__all__", []):
            item, model = getattr(ours, name), getattr(theirs, name)
            if isinstance(model, type):
                assert {c.__name__ for c in model.__mro__} - {"Generic"} <= {
                    c.__name__ for c in item.__mro__
                }
    assert set(D.__all__) == {*torch.distributions.__all__, "OrderedTransform"}
    assert set(D.constraints.__all__) >= set(torch.distributions.constraints.__all__)


def test_a_subclass_may_build_itself_as_a_transformed_distribution():
    class Own(D.LogNormal):
        def __init__(self, loc, scale):
            super(D.LogNormal, self).__init__(D.Normal(loc, scale), D.ExpTransform())

        def expand(self, batch_shape, _instance=None):
            return super(D.LogNormal, self).expand(batch_shape, self._get_checked_instance(Own))

    value, own = steppe.tensor(2.0), Own(1.0, 3.0).expand((2,))
    assert own.loc.tolist() == [1, 1]
    assert own.log_prob(value).tolist() == [D.LogNormal(1.0, 3.0).log_prob(value).item()] * 2


@pytest.mark.parametrize("name", ["Gumbel", "InverseGamma", "Kumaraswamy", "Pareto", "Weibull"])
def test_the_base_and_the_transforms_make_the_family(name):
    family, _ = made(steppe, FAMILIES[name])
    value, plain = family.sample(), D.TransformedDistribution(family.base_dist, family.transforms)
    np.testing.assert_allclose(array(plain.log_prob(value)), array(family.log_prob(value)))


def test_a_rule_for_a_class_that_is_no_distribution():
    class Masked:
        pass

    D.register_kl(Masked, D.Distribution)(lambda p, q: steppe.tensor(3))
    assert D.kl_divergence(Masked(), D.Normal(0, 1)) == 3


def test_the_slope_of_a_multinomials_mass_has_no_jump_at_a_count_of_zero():
    family = steppe.distributions.Multinomial(5, steppe.tensor([0.2, 0.3, 0.5]).double())
    counts = steppe.tensor([[0, 2, 2], [1e-9, 2, 2]], dtype=steppe.float64, requires_grad=True)
    family.log_prob(counts).sum().backward()
    assert steppe.allclose(counts.grad[0], counts.grad[1])


HEAVY_TAILS = {
    "Pareto": lambda shared, tail: D.Pareto(shared, tail),
    "InverseGamma": lambda shared, tail: D.InverseGamma(tail, shared),
    "FisherSnedecor": lambda shared, tail: D.FisherSnedecor(shared, 2 * tail),
    "GeneralizedPareto": lambda shared, tail: D.GeneralizedPareto(0, shared, 1 / tail),
    "StudentT": lambda shared, tail: D.StudentT(tail, shared, shared),
}


@pytest.mark.parametrize("moment", ["mean", "variance"])
@pytest.mark.parametrize("name", HEAVY_TAILS)
def test_a_moment_that_does_not_exist_leaves_the_gradients_of_the_others_alone(name, moment):
    def gradients(tails):
        sources = [steppe.tensor(x, requires_grad=True) for x in (1.5, tails)]
        last = getattr(HEAVY_TAILS[name](*sources), moment)[-1]
        return steppe.autograd.grad(last + 0 * sum(x.sum() for x in sources), sources)

    (shared, tails), (alone, tail) = gradients([0.5, 1.0, 1.5, 2.0, 5.0]), gradients([5.0])
    assert steppe.allclose(shared, alone)
    assert steppe.allclose(tails, steppe.cat([steppe.zeros(4), tail]))
