"""A plan's fused densities, against eager code."""

import math
import re

import pytest

import steppe
from steppe import distributions as D
from support.compiling import CALLS, assert_replays, each, error_of
from support.products import on_threads

# Each takes a function that gives parameters from 0.2 to 0.9.
FAMILIES = {
    "Normal": lambda p: D.Normal(p(), p()),
    "LogNormal": lambda p: D.LogNormal(p(), p()),
    "HalfNormal": lambda p: D.HalfNormal(p()),
    "Cauchy": lambda p: D.Cauchy(p(), p()),
    "HalfCauchy": lambda p: D.HalfCauchy(p()),
    "StudentT": lambda p: D.StudentT(5 * p(), p(), p()),
    "Laplace": lambda p: D.Laplace(p(), p()),
    "Uniform": lambda p: D.Uniform(-p(), 1 + p()),
    "Exponential": lambda p: D.Exponential(p()),
    "Gamma": lambda p: D.Gamma(3 * p(), p()),
    "Beta": lambda p: D.Beta(p(), p()),
    "Gumbel": lambda p: D.Gumbel(p(), p()),
    "Weibull": lambda p: D.Weibull(p(), p()),
    "Pareto": lambda p: D.Pareto(p() / 5, p()),
    "GeneralizedPareto": lambda p: D.GeneralizedPareto(-p(), p(), p()),
    "InverseGamma": lambda p: D.InverseGamma(p(), p()),
    "FisherSnedecor": lambda p: D.FisherSnedecor(9 * p(), 9 * p()),
    "Kumaraswamy": lambda p: D.Kumaraswamy(p(), p()),
    "VonMises": lambda p: D.VonMises(p(), p()),
    "ContinuousBernoulli": lambda p: D.ContinuousBernoulli(logits=p()),
    "LogitRelaxedBernoulli": lambda p: D.relaxed_bernoulli.LogitRelaxedBernoulli(p(), logits=p()),
}
COUNTS = {
    "Bernoulli": lambda p: D.Bernoulli(p()),
    "Bernoulli.logits": lambda p: D.Bernoulli(logits=p()),
    "Binomial": lambda p: D.Binomial(3, p()),
    "Binomial.logits": lambda p: D.Binomial(3, logits=p()),
    "Poisson": lambda p: D.Poisson(p()),
    "Geometric": lambda p: D.Geometric(p()),
    "Geometric.logits": lambda p: D.Geometric(logits=p()),
    "NegativeBinomial": lambda p: D.NegativeBinomial(5 * p(), p()),
    "NegativeBinomial.logits": lambda p: D.NegativeBinomial(5 * p(), logits=p()),
}
# The shapes of a value and of two parameters.
SHAPES = {
    "scalars": [(700,), (), ()],
    "regression": [(1100,), (1100,), ()],
    "all vary": [(300,), (300,), (300,)],
    "one value": [(), (300,), ()],
    "rows": [(70, 140), (70, 1), (70, 1)],
    "columns": [(130, 600), (600,), (600,)],
    "crossed": [(5, 530), (5, 1), (530,)],
    "short rows": [(300, 1), (3,), (3,)],
    "short rows of data": [(300, 3), (3,), (3,)],
    "three dimensions": [(3, 2, 140), (2, 1), (140,)],
    "merged dimensions": [(6, 7, 40), (6, 1, 1), (6, 1, 1)],
}
TOLERANCES = {steppe.float32: 2e-4, steppe.float64: 1e-11}


def uniform(shape, dtype=steppe.float64):
    return steppe.rand(shape, dtype=dtype) * 0.7 + 0.2


def with_gradients(total, inputs):
    return total.detach(), steppe.autograd.grad(total, inputs, allow_unused=True)


def kernels_of(compiled):
    return re.findall(r"^  (\w+) ", compiled.explain(kernels=True), re.MULTILINE)


@pytest.mark.parametrize("name", FAMILIES | COUNTS)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_each_family(name, dtype):
    def function(x, *parameters):
        total = 0
        for given in (parameters, parameters[::-1]):
            family = (FAMILIES | COUNTS)[name](iter(given).__next__)
            total = total + family.log_prob(x.round() if name in COUNTS else x).sum()
            # A constant value, whose terms are folded.
            steps = steppe.arange(600, dtype=dtype).view(2, 300) % 2
            total = total + family.log_prob(steps if name in COUNTS else steps / 2 + 0.25).mean()
        return with_gradients(total, [x, *parameters])

    def scenario(compile):
        run = compile(function)
        for _ in range(CALLS):
            yield run(*[uniform(s, dtype).requires_grad_() for s in [(2, 300), (), (), (300,)]])

    assert "4 density passes" in assert_replays(scenario, tolerance=TOLERANCES[dtype]).explanation


USES = {
    "sum": lambda terms: terms.sum(),
    "weighted": lambda terms: (terms * terms.detach().cos()).sum(),
    "last": lambda terms: terms.sum(-1).square().mean(),
    "first": lambda terms: terms.mean(0, keepdim=True).square().mean(),
    "twice": lambda terms: terms.sum() + terms.mean() + terms[::2].sum(),
    "mixture": lambda terms: terms.logsumexp(-1).sum(),
    "changed": lambda terms: terms.mul_(2).sum(),
}


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=list(SHAPES))
@each(USES)
def test_shapes_and_uses(shapes, entry):
    def function(x, loc, scale):
        return with_gradients(entry(D.Normal(loc, scale).log_prob(x)), [x, loc, scale])

    def scenario(compile):
        run = compile(function)
        for _ in range(CALLS):
            yield run(*[uniform(shape).requires_grad_() for shape in shapes])

    assert_replays(scenario, tolerance=1e-10)


@each(
    {
        "integers": lambda: steppe.randint(9, (600,)),
        "floats": lambda: steppe.randint(9, (600,)).float(),
        "strided": lambda: steppe.randint(9, (600, 3)).double()[:, 1],
        "transposed": lambda: steppe.randint(9, (600, 3)).double().t(),
    }
)
def test_data_of_any_kind_that_changes_between_calls(entry):
    def scenario(compile):
        data = entry()
        run = compile(lambda rate: with_gradients(D.Poisson(rate).log_prob(data).sum(), rate))
        for _ in range(CALLS):
            yield run(uniform(600).requires_grad_())
            data.copy_(entry())

    assert_replays(scenario, tolerance=1e-12)


@each({"Laplace": lambda s: D.Laplace(0.5, s), "StudentT": lambda s: D.StudentT(3.0, 0.5, s)})
def test_the_backward_pass_of_a_result(entry):
    def scenario(compile):
        run = compile(lambda x, scale: entry(scale).log_prob(x))
        for _ in range(CALLS):
            inputs = [uniform(shape).requires_grad_() for shape in [(3, 400), (3, 1)]]
            terms = run(*inputs)
            yield terms, steppe.autograd.grad(terms, inputs, uniform((3, 400)))

    assert_replays(scenario, tolerance=1e-12)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_repeated_scale_of_any_size_gives_the_bits_of_a_division(dtype):
    def function(x, scale):
        terms = D.Normal(0.0, scale).log_prob(x)
        return terms.detach(), steppe.autograd.grad(terms, x, x.isfinite().to(dtype))[0]

    limits, run = steppe.finfo(dtype), steppe.compile(function)
    scales = [1.0, 3.0, 0.1, 49.0, 1e-17, 1e17, limits.tiny / 8, limits.tiny, limits.max, math.inf]
    for number in scales:
        scale = steppe.tensor(number, dtype=dtype)
        x = steppe.randn(300, dtype=dtype) * min(number, 1e30)
        x[:5] = steppe.tensor([0, math.inf, -math.inf, number, limits.max], dtype=dtype)
        for ours, theirs in zip(run(x.requires_grad_(), scale), function(x, scale)):
            steppe.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    assert "fused_density" in kernels_of(run)


def test_an_element_without_weight_adds_nothing():
    x = uniform(400)
    x[::3] = math.inf

    def function(scale):
        terms = D.Normal(0.0, scale).log_prob(x)
        return with_gradients(steppe.where(x.isfinite(), terms, 0).sum(), scale)

    def scenario(compile):
        run = compile(function)
        for _ in range(CALLS):
            yield run(uniform(()).requires_grad_())

    assert math.isfinite(assert_replays(scenario, tolerance=1e-12).seen[-1][1][0].values)


@pytest.mark.parametrize("place", range(3))
def test_validation_raises_the_eager_error_before_a_later_write(place):
    calls = steppe.zeros(())

    def function(x, shape, rate, counts):
        family = D.Gamma(shape, rate)
        if counts:
            calls.add_(1)
        return family.log_prob(x).sum()

    run = steppe.compile(function)
    for counts in (False, True):
        inputs = [uniform(1500), uniform(1500), uniform(())]
        for _ in range(CALLS):
            run(*inputs, counts)
        inputs[place].view(-1)[-1] = -2
        before = calls.item()
        assert error_of(run, *inputs, counts) == error_of(function, *inputs, counts)
        assert calls.item() == before + 2 * (counts and place == 0)


def test_a_parameter_that_changes_after_its_check():
    def function(x, scale):
        scale = scale.clone()
        family = D.Normal(0.0, scale)
        scale.abs_()
        return family.log_prob(x).sum()

    run, x = steppe.compile(function), uniform(400)
    for _ in range(CALLS):
        run(x, uniform(400))
    assert error_of(run, x, -x) == error_of(function, x, -x)


def test_a_regression_and_a_mixture_take_few_passes():
    x, y = uniform(1000), uniform(1000)

    def regression(q):
        return with_gradients(D.Normal(q[0] * x, q[1]).log_prob(y).sum(), q)

    def mixture(q):
        return with_gradients(D.Normal(q, 1.0).log_prob(y[:, None]).logsumexp(1).sum(), q)

    for function, passes in [(regression, 1), (mixture, 2)]:
        run = steppe.compile(function)
        for _ in range(CALLS):
            run(uniform(2).requires_grad_())
        kernels = kernels_of(run)
        assert kernels.count("fused_density") == passes
        assert not {"density_backward", "logsumexp_forward"} & set(kernels)


@pytest.mark.parametrize("shape", [(), (200, 1), (700,)])
def test_sums_have_the_same_bits_on_any_threads(shape):
    x = steppe.randn(200, 700)
    scale = uniform(shape, steppe.float32).requires_grad_()
    run = steppe.compile(lambda s: with_gradients(D.Cauchy(0.0, s).log_prob(x).sum(), s))
    for _ in range(CALLS):
        total, (slope,) = run(scale)
    for other_total, (other_slope,) in on_threads(lambda: run(scale)):
        assert steppe.equal(total, other_total) and steppe.equal(slope, other_slope)


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("is_read_otherwise", [False, True])
def test_a_constant_design_matrix(width, is_read_otherwise):
    def function(slopes):
        design = steppe.arange(160.0 * width, dtype=steppe.float64).sin_().view(160, width)
        total = (design @ slopes).square().sum()
        return with_gradients(
            total + (design * slopes).sum() if is_read_otherwise else total, slopes
        )

    def scenario(compile):
        run = compile(function)
        for _ in range(CALLS):
            yield run(uniform(width).requires_grad_())

    assert_replays(scenario, tolerance=1e-12)
