"""Pyro. Draws differ from PyTorch's, so samplers are held to posteriors that are known."""

import pickle
import re
import warnings

import pyro
import pyro.contrib.gp as gp
import pytest
import torch
from pyro import distributions as dist
from pyro import infer, poutine
from pyro.infer import autoguide, reparam
from pyro.infer.mcmc.util import initialize_model
from pyro.nn import PyroModule, PyroParam, PyroSample
from pyro.ops import stats
from pyro.ops.integrator import potential_grad

from packages.oracle import assert_agrees, normal, seeded


@pytest.fixture(autouse=True)
def _fresh():
    pyro.clear_param_store()
    pyro.set_rng_seed(0)


def _chol(r):
    return (r[:, None] * r).tril(-1) + r.exp().diag_embed()


def _hmm(r):
    step = dist.Normal(r, r.exp()).to_event(1)
    return dist.GaussianHMM(step, _chol(r) / 3, step, _chol(r), step, duration=4)


# Each is made from three reals.
FAMILIES = {
    "AsymmetricLaplace": lambda r: (r, r.exp(), 0.7),
    "Bernoulli": lambda r: (r.sigmoid(),),
    "Beta": lambda r: (r.exp(), 2.0),
    "BetaBinomial": lambda r: (r.exp(), 2.0, 7),
    "Binomial": lambda r: (7, r.sigmoid()),
    "Categorical": lambda r: (r.softmax(0),),
    "Cauchy": lambda r: (r, r.exp()),
    "Chi2": lambda r: (r.exp(),),
    "ContinuousBernoulli": lambda r: (r.sigmoid(),),
    "Dirichlet": lambda r: (r.exp(),),
    "DirichletMultinomial": lambda r: (r.exp(), 5),
    "Exponential": lambda r: (r.exp(),),
    "FisherSnedecor": lambda r: (r.exp() + 5, 6.0),
    "FoldedDistribution": lambda r: (dist.Normal(r, 1.0),),
    "Gamma": lambda r: (r.exp(), 2.0),
    "GammaPoisson": lambda r: (r.exp(), 2.0),
    "Geometric": lambda r: (r.sigmoid(),),
    "Gumbel": lambda r: (r, r.exp()),
    "HalfCauchy": lambda r: (r.exp(),),
    "HalfNormal": lambda r: (r.exp(),),
    "InverseGamma": lambda r: (r.exp() + 2, r.exp()),
    "Kumaraswamy": lambda r: (r.exp(), 2.0),
    "LKJCholesky": lambda r: (3, r.exp()),
    "Laplace": lambda r: (r, r.exp()),
    "LogNormal": lambda r: (r, r.exp()),
    "Logistic": lambda r: (r, r.exp()),
    "LogisticNormal": lambda r: (r, r.exp()),
    "LowRankMultivariateNormal": lambda r: (r, r[:, None], r.exp()),
    "MixtureSameFamily": lambda r: (dist.Categorical(logits=r), dist.Normal(r, 1.0)),
    "Multinomial": lambda r: (5, r.softmax(0)),
    "MultivariateNormal": lambda r: (r, None, None, _chol(r)),
    "MultivariateStudentT": lambda r: (r.exp().sum() + 2, r, _chol(r)),
    "NegativeBinomial": lambda r: (r.exp(), r.sigmoid()),
    "Normal": lambda r: (r, r.exp()),
    "OneHotCategorical": lambda r: (r.softmax(0),),
    "OrderedLogistic": lambda r: (r, r.exp().cumsum(0)),
    "Pareto": lambda r: (r.exp(), 3.0),
    "Poisson": lambda r: (r.exp(),),
    "ProjectedNormal": lambda r: (r,),
    "RelaxedBernoulli": lambda r: (r.exp().sum(), r.sigmoid()),
    "RelaxedOneHotCategorical": lambda r: (r.exp().sum(), r.softmax(0)),
    "SoftLaplace": lambda r: (r, r.exp()),
    "Stable": lambda r: (r.sigmoid() + 1, r.tanh()),
    "StudentT": lambda r: (r.exp() + 2, r, r.exp()),
    "Uniform": lambda r: (r - 1, r + 2),
    "VonMises": lambda r: (r, r.exp()),
    "Weibull": lambda r: (r.exp(), 2.0),
    "Wishart": lambda r: (r.exp().sum() + 3, None, None, _chol(r)),
    "ZeroInflatedPoisson": lambda r: (r.exp(),),
}


def family(name, r):
    options = {"gate": r.sigmoid()} if name.startswith("ZeroInflated") else {}
    return getattr(dist, name)(*FAMILIES[name](r), **options)


def density(name, values):
    r = (normal(3).double() / 2).requires_grad_()
    made = family(name, r)
    wide = made.expand((2, *made.batch_shape))
    log_prob = wide.log_prob(torch.from_numpy(values))
    moments = {}
    for moment in ("mean", "variance"):
        try:
            moments[moment] = getattr(wide, moment)
        except NotImplementedError:
            continue
    facts = type(wide).__name__, tuple(wide.shape()), wide.has_rsample, wide.sample().shape
    event = made.to_event().mask(True).log_prob(torch.from_numpy(values))
    gradient = torch.autograd.grad(log_prob.sum(), r, allow_unused=True)
    return log_prob, event, gradient, moments, facts


@pytest.mark.quick
@pytest.mark.parametrize("name", FAMILIES)
def test_distribution(name):
    values = family(name, normal(3).double() / 2).sample((2,))
    assert_agrees(density, name, values.numpy(), tolerance=1e-6)


def hidden_markov(kind):
    r = (normal(3).double() / 2).requires_grad_()
    values = normal(4, 3, seed=1).double()
    if kind == "gaussian":
        log_prob = _hmm(r).log_prob(values)
    else:
        log_prob = dist.DiscreteHMM(r, _chol(r), dist.Normal(r, 1.0)).log_prob(values.T)
    return log_prob, torch.autograd.grad(log_prob.sum(), r)


@pytest.mark.parametrize("kind", ["gaussian", "discrete"])
def test_hidden_markov_model(kind):
    assert_agrees(hidden_markov, kind, tolerance=1e-9)


def flow(name):
    transform = seeded(getattr(dist.transforms, name)(4))
    x = normal(5, 4, seed=9)
    y = transform(x)
    jacobian = transform.log_abs_det_jacobian(x, y)
    return (
        y,
        jacobian,
        torch.autograd.grad((y.sum(-1) + jacobian.sum()).sum(), [*transform.parameters()]),
    )


@pytest.mark.parametrize(
    "name", ["affine_coupling", "householder", "planar", "radial", "spline", "spline_coupling"]
)
def test_flow(name):
    assert_agrees(flow, name)


DATA = [1.2, 0.4, 2.1, 1.7, 0.9, 1.3, 1.8, 0.6]
MEAN, SD = sum(DATA) / 9, 1 / 3


def conjugate(data=DATA):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(DATA)):
        pyro.sample("x", dist.Normal(mean, 1.0), obs=data and torch.tensor(data))


@pytest.mark.parametrize(
    ("guide", "loss"),
    [
        pytest.param(autoguide.AutoNormal, infer.Trace_ELBO, marks=pytest.mark.quick),
        (autoguide.AutoNormal, infer.TraceMeanField_ELBO),
        (autoguide.AutoDiagonalNormal, infer.TraceGraph_ELBO),
        (autoguide.AutoMultivariateNormal, infer.Trace_ELBO),
        (autoguide.AutoLowRankMultivariateNormal, infer.Trace_ELBO),
        (autoguide.AutoNormalMessenger, infer.Trace_ELBO),
        (autoguide.AutoStructured, infer.Trace_ELBO),
        (autoguide.AutoGaussian, infer.Trace_ELBO),
    ],
)
def test_variational_inference(guide, loss):
    guide = guide(conjugate)
    optimizer = pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.99})
    loss = loss(num_particles=32, vectorize_particles=True, max_plate_nesting=1)
    guide()
    fit = infer.SVI(conjugate, guide, optimizer, loss)
    for _ in range(300):
        fit.step()
    with pyro.plate("draws", 4000, dim=-2):
        draws = guide()["mean"]
    assert draws.mean().item() == pytest.approx(MEAN, abs=0.05)
    assert draws.std().item() == pytest.approx(SD, abs=0.05)


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(infer.NUTS, marks=pytest.mark.quick),
        lambda model: infer.NUTS(model, full_mass=True),
        lambda model: infer.HMC(model, trajectory_length=1.0),
        infer.RandomWalkKernel,
    ],
)
def test_markov_chain(kernel):
    chain = infer.MCMC(kernel(conjugate), 800, 200, disable_progbar=True)
    chain.run()
    draws = chain.get_samples()["mean"]
    assert draws.mean().item() == pytest.approx(MEAN, abs=0.1)
    assert draws.std().item() == pytest.approx(SD, abs=0.07)
    assert chain.diagnostics()["mean"]["r_hat"] < 1.05
    predicted = infer.Predictive(conjugate, {"mean": draws[:, None]}, parallel=True)(None)["x"]
    assert predicted.shape == (800, 8)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_chains_in_processes(context, monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "cpu_count", lambda: 3)  # Pyro spares one
    chain = infer.MCMC(infer.NUTS(conjugate), 200, 100, num_chains=2, mp_context=context)
    chain.run()
    first, second = chain.get_samples(group_by_chain=True)["mean"]
    assert not torch.equal(first, second)
    assert (first.mean() + second.mean()).item() / 2 == pytest.approx(MEAN, abs=0.15)


def enumerated_mixture():
    pyro.clear_param_store()
    data = normal(20) + 3 * (normal(20, seed=1) > 0)

    @infer.config_enumerate
    def model():
        weights = pyro.param("weights", torch.ones(2) / 2, constraint=dist.constraints.simplex)
        means = pyro.param("means", torch.tensor([-1.0, 1.0]))
        with pyro.plate("rows", 20):
            which = pyro.sample("which", dist.Categorical(weights))
            pyro.sample("x", dist.Normal(means[which], 1.0), obs=data)

    loss = infer.TraceEnum_ELBO(max_plate_nesting=1)
    fit = infer.SVI(model, lambda: None, pyro.optim.Adam({"lr": 0.1}), loss)
    losses = [fit.step() for _ in range(20)]
    best = poutine.trace(infer.infer_discrete(model, -2, temperature=0)).get_trace()
    pyro.get_param_store().save("store.pt")
    return losses, dict(pyro.get_param_store()), best.nodes["which"]["value"]


@pytest.mark.quick
def test_enumeration():
    assert_agrees(enumerated_mixture)


@pytest.fixture
def traces(monkeypatch):
    """The traces that Pyro makes, none of which may warn."""
    made, trace = [], torch.jit.trace

    def noted(*args, **options):
        made.append(trace(*args, **options))
        return made[-1]

    monkeypatch.setattr(torch.jit, "trace", noted)
    with warnings.catch_warnings(action="error", category=torch.jit.TracerWarning):
        yield made


def assert_replayed(traces, at_least):
    (text,) = (trace.explain() for trace in traces)
    _, recordings, replays, eager_calls = map(int, re.findall(r"\d+", text.splitlines()[0]))
    assert replays >= at_least and recordings < 10 and eager_calls == 0, text


@pytest.mark.parametrize("kernel", [pytest.param(infer.NUTS, marks=pytest.mark.quick), infer.HMC])
def test_traced_markov_chain(kernel, traces):
    options = {"trajectory_length": 1.0} if kernel is infer.HMC else {}
    kernel = kernel(conjugate, jit_compile=True, **options)
    chain = infer.MCMC(kernel, 800, 200, disable_progbar=True)
    chain.run()
    draws = chain.get_samples()["mean"]
    assert draws.mean().item() == pytest.approx(MEAN, abs=0.1)
    assert draws.std().item() == pytest.approx(SD, abs=0.07)
    assert_replayed(traces, 1000)


def schools(effects, errors):
    mean = pyro.sample("mean", dist.Normal(0.0, 5.0))
    spread = pyro.sample("spread", dist.HalfCauchy(5.0))
    with pyro.plate("schools", len(effects)):
        offset = pyro.sample("offset", dist.Normal(0.0, 1.0))
        pyro.sample("effect", dist.Normal(mean + spread * offset, errors), obs=effects)


@infer.config_enumerate
def mixture(effects, errors):
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2)))
    means = pyro.sample("means", dist.Normal(torch.zeros(2), 1.0).to_event(1))
    scale = pyro.param("scale", torch.ones(()), constraint=dist.constraints.positive)
    with pyro.plate("rows", len(effects)):
        which = pyro.sample("which", dist.Categorical(weights))
        pyro.sample("effect", dist.Normal(means[which], scale * errors), obs=effects)


@pytest.mark.parametrize("model", [schools, mixture])
def test_traced_potential(model, traces):
    data = normal(8), normal(8, seed=1).exp()
    start, eager, *_ = initialize_model(model, data)
    traced = initialize_model(model, data, jit_compile=True)[1]
    traced(start)  # without gradients, so that those are recorded in a later call
    for _ in range(10):
        point = {name: torch.randn_like(value) for name, value in start.items()}
        torch.testing.assert_close(potential_grad(traced, point), potential_grad(eager, point))
    assert_replayed(traces, 6)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("Trace_ELBO", schools),
        ("TraceGraph_ELBO", schools),
        ("TraceEnum_ELBO", schools),
        ("TraceEnum_ELBO", mixture),
    ],
)
def test_traced_loss(name, model, traces):
    def losses(loss):
        pyro.clear_param_store()
        pyro.set_rng_seed(0)
        guide = autoguide.AutoNormal(poutine.block(model, hide=["which"]))
        errors = normal(8, seed=1).exp() + 1
        guide(normal(8), errors)
        loss = loss(max_plate_nesting=1, strict_enumeration_warning=False)
        infer.SVI(model, guide, pyro.optim.SGD({"lr": 0.0}), loss).step(normal(8), errors)
        pyro.set_rng_seed(1)  # a traced loss draws more in its first step
        fit = infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), loss)
        for step in range(20):
            yield fit.step(normal(8, seed=step), errors)

    expected = list(losses(getattr(infer, name)))
    assert list(losses(getattr(infer, "Jit" + name))) == pytest.approx(expected, rel=1e-4)
    assert_replayed(traces, 17)


def test_traced_loss_of_a_module_on_batches(traces):
    def losses(loss):
        pyro.clear_param_store()
        layer = seeded(torch.nn.Linear(2, 1))

        def model(x):
            with pyro.plate("rows", len(x)):
                mean = pyro.module("layer", layer)(x)[:, 0]
                pyro.sample("y", dist.Normal(mean, 1.0), obs=x.sum(1))

        fit = infer.SVI(model, lambda x: None, pyro.optim.SGD({"lr": 0.01}), loss)
        return [fit.step(x) for epoch in range(6) for x in normal(10, 2, seed=epoch).split(4)]

    assert losses(infer.JitTrace_ELBO()) == pytest.approx(losses(infer.Trace_ELBO()), rel=1e-5)
    assert_replayed(traces, 12)


def test_traced_mean_field_loss(traces):
    guide, data = autoguide.AutoNormal(schools), (normal(8), normal(8, seed=1).exp())
    guide(*data)

    def last_of(loss, calls):
        pyro.set_rng_seed(1)
        *_, value = (loss.differentiable_loss(schools, guide, *data) for _ in range(calls))
        return value, torch.autograd.grad(value, list(guide.parameters()))

    # Pyro traces this loss anew in each call, and so runs the model three times.
    expected = last_of(infer.TraceMeanField_ELBO(max_plate_nesting=1), 3)
    got = last_of(infer.JitTraceMeanField_ELBO(max_plate_nesting=1), 1)
    torch.testing.assert_close(got, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("jit_compile", [False, True])
def test_steppes_sampler_on_a_potential(jit_compile):
    runs = []

    def model():
        runs.append(None)
        conjugate()
        pyro.sample("rate", dist.Gamma(4.0, 2.0))

    start, potential, transforms, _ = initialize_model(model, jit_compile=jit_compile)
    runs.clear()
    with pyro.validation_enabled(jit_compile):  # a traced potential turns it off itself
        fit = torch.infer.nuts(lambda point: -potential(point), start)
    assert len(runs) < 10
    assert fit.draws["mean"].mean().item() == pytest.approx(MEAN, abs=0.03)
    assert fit.draws["mean"].std().item() == pytest.approx(SD, abs=0.03)
    assert transforms["rate"].inv(fit.draws["rate"]).mean().item() == pytest.approx(2, abs=0.1)


def gaussian_process(sparse):
    pyro.clear_param_store()
    x = normal(20).double()
    kernel = gp.kernels.Sum(gp.kernels.RBF(1), gp.kernels.Matern52(1)).double()
    noise = torch.tensor(0.3).double()
    if sparse:
        model = gp.models.SparseGPRegression(x, x.sin(), kernel, x[:5].clone(), noise)
    else:
        model = gp.models.GPRegression(x, x.sin(), kernel, noise)
    return gp.util.train(model, num_steps=10), model(normal(4, seed=1).double())


@pytest.mark.parametrize("sparse", [False, True])
def test_gaussian_process(sparse):
    assert_agrees(gaussian_process, sparse)


def bayesian_layer():
    pyro.clear_param_store()
    layer = PyroModule[torch.nn.Linear](3, 1)
    layer.weight = PyroSample(dist.Normal(0.0, 1.0).expand([1, 3]).to_event(2))
    layer.bias = PyroParam(torch.ones(1), dist.constraints.positive)

    def model():
        mean = layer(normal(10, 3))[:, 0]
        with pyro.plate("rows", 10):
            pyro.sample("y", dist.Normal(mean, 1.0), obs=normal(10, seed=1))

    guide = autoguide.AutoLaplaceApproximation(model, init_loc_fn=autoguide.init_to_mean)
    fit = infer.SVI(model, guide, pyro.optim.SGD({"lr": 0.02}), infer.Trace_ELBO())
    losses = [fit.step() for _ in range(10)]
    posterior = guide.laplace_approximation().get_posterior()
    return losses, layer.bias, posterior.covariance_matrix


def test_modules():
    assert_agrees(bayesian_layer)


def reparametrised():
    def model():
        scale = pyro.sample("scale", dist.HalfCauchy(1.0))
        pyro.sample("path", dist.Normal(torch.zeros(8), scale).to_event(1))
        pyro.sample("size", dist.LogNormal(0.0, scale))
        pyro.sample("offset", dist.Normal(1.0, scale))

    ways = {
        "path": reparam.DiscreteCosineReparam(),
        "size": reparam.TransformReparam(),
        "offset": reparam.LocScaleReparam(0.0),
    }
    values = {"scale": normal(1)[0].exp(), "path_dct": normal(8), "size_base": normal(1)[0]}
    values["offset_decentered"] = normal(1, seed=1)[0]
    trace = poutine.trace(poutine.condition(poutine.reparam(model, ways), values)).get_trace()
    dependencies = infer.inspect.get_dependencies(model)["prior_dependencies"]
    sites = [trace.nodes[name]["value"] for name in ways]
    return trace.log_prob_sum(), sites, {name: sorted(on) for name, on in dependencies.items()}


def test_handlers():
    assert_agrees(reparametrised)


def statistics():
    draws = normal(4, 100, 3).cumsum(1)
    flat = draws.flatten(0, 1)
    mixing = stats.split_gelman_rubin(draws), stats.effective_sample_size(draws)
    return mixing, stats.hpdi(flat, 0.9), stats.quantile(flat, [0.1, 0.5]), stats.waic(flat)


def test_statistics():
    assert_agrees(statistics)


def test_a_guide_is_pickled():
    guide = autoguide.AutoNormal(conjugate)
    guide()
    assert torch.equal(pickle.loads(pickle.dumps(guide)).median()["mean"], guide.median()["mean"])
