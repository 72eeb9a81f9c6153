"""The Python packages with CUDA tensors: each kind gives the CPU's answer, on the device."""

import copy
import io
import pickle

import pytest

import steppe
import steppe.nn.functional as F
from steppe import distributions as D
from steppe import func, nn, optim
from steppe.nn.utils import parametrizations, prune, rnn
from steppe.utils import data
from steppe.utils.checkpoint import checkpoint
from support.on_cuda import assert_as_on_the_cpu, needs_cuda, with_gradients

pytestmark = needs_cuda

MODULES = {
    "LSTM": lambda on: on(nn.LSTM(8, 4, 2, bidirectional=True, proj_size=2, dropout=0.2)),
    "GRU": lambda on: on(nn.GRU(8, 4, batch_first=True)),
    "attention": lambda on: on(nn.TransformerEncoderLayer(8, 2, 8, 0.0)),
    "lazy": lambda on: on(nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d())),
    "weight_norm": lambda on: parametrizations.weight_norm(on(nn.Linear(8, 3))),
    "spectral_norm": lambda on: parametrizations.spectral_norm(on(nn.Linear(8, 3))),
    "pruned": lambda on: prune.random_structured(on(nn.Linear(8, 3)), "weight", 0.4, 0),
    "random": lambda on: nn.Sequential(nn.RReLU(), nn.AlphaDropout(), nn.Dropout1d()),
}


@pytest.mark.parametrize("name", MODULES)
def test_modules(name):
    assert_as_on_the_cpu(lambda on: with_gradients(MODULES[name](on), on.leaf(3, 2, 8)))


@pytest.mark.parametrize(
    "name",
    """ASGD Adadelta Adafactor Adagrad Adam AdamW Adamax LBFGS Muon NAdam RAdam RMSprop Rprop
    SGD""".split(),
)
def test_optimizers_resume_from_the_cpu(name):
    def program(on):
        weight, goal = nn.Parameter(on.normal(3, 4)), on.normal(3, 4)
        optimizer = getattr(optim, name)([weight], lr=0.05)
        scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

        def loss():
            optimizer.zero_grad()
            (value := (weight - goal).square().sum()).backward()
            return value

        for _ in range(3):
            optimizer.step(loss)
            scheduler.step()
            optimizer.load_state_dict(reloaded(optimizer.state_dict(), map_location="cpu"))
        return weight, nn.utils.clip_grad_norm_(weight, 0.5), weight.grad

    assert_as_on_the_cpu(program)


def test_a_scaler_skips_the_steps_that_overflow():
    def program(on):
        model = on(nn.Linear(3, 2))
        optimizer, scaler = optim.SGD(model.parameters(), 0.1), steppe.amp.GradScaler(on.device)
        for _ in range(6):
            optimizer.zero_grad()
            with steppe.autocast(on.device, steppe.float16):
                loss = F.mse_loss(model(on.normal(4, 3)), on.normal(4, 2) * 4)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        assert 2**10 < scaler.get_scale() < 2**16
        return model.state_dict(), scaler.get_scale()

    assert_as_on_the_cpu(program, 1e-3)


# `p(*shape)` gives a parameter from 0.2 to 0.9.
FAMILIES = {
    **{
        name: lambda p, name=name: getattr(D, name)(p(3))
        for name in """Bernoulli Categorical Chi2 ContinuousBernoulli Dirichlet Exponential
            Geometric HalfCauchy HalfNormal OneHotCategorical Poisson""".split()
    },
    **{
        name: lambda p, name=name: getattr(D, name)(p(3), p(2, 1) + 1)
        for name in """Beta Cauchy FisherSnedecor Gamma Gumbel InverseGamma Kumaraswamy Laplace
            LogisticNormal LogNormal Normal Pareto Uniform VonMises Weibull""".split()
    },
    **{
        name: lambda p, name=name: getattr(D, name)(4, logits=p(3))
        for name in ("Binomial", "Multinomial", "NegativeBinomial")
    },
    "StudentT": lambda p: D.StudentT(4 * p(3), p(3), p(3)),
    "GeneralizedPareto": lambda p: D.GeneralizedPareto(p(3), p(3), p(3) - 0.5),
    "RelaxedBernoulli": lambda p: D.RelaxedBernoulli(1 + p(), p(3)),
    "LKJCholesky": lambda p: D.LKJCholesky(3, p(2)),
    "Mixture": lambda p: D.MixtureSameFamily(D.Categorical(p(2)), D.Normal(p(2), 1.0)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_distributions(name):
    def program(on):
        sources = []

        def parameter(*shape):
            sources.append(on(steppe.rand(shape).double() * 0.7 + 0.2).requires_grad_())
            return sources[-1]

        family = FAMILIES[name](parameter)
        value = family.sample((2,))
        return value, with_gradients(lambda *_: family.log_prob(value), *sources)

    assert_as_on_the_cpu(program, 1e-9)


@pytest.mark.parametrize("value, scale", [(0.5, 1.0), (2.0, -1.0)])
def test_a_family_with_four_operands_is_validated(value, scale):
    value, loc, scale = (steppe.tensor([x], device="cuda") for x in (value, 1.0, scale))
    with pytest.raises(ValueError):
        D.GeneralizedPareto(loc, scale, 0.1).log_prob(value)
        steppe.cuda.synchronize()


def reloaded(item, **options):
    steppe.save(item, file := io.BytesIO())
    return steppe.load(io.BytesIO(file.getvalue()), **options)


def copies(on):
    x = on.normal(3, 4)
    kinds = [x.T[1:], x.bfloat16(), x * 1j, x.abs().to(steppe.uint16), x[:0], nn.Parameter(x)]
    moved = reloaded(x.cpu(), map_location=on.device)
    return reloaded(kinds), pickle.loads(pickle.dumps(kinds)), copy.deepcopy(kinds), moved


def storages(on):
    x = on.normal(6)
    storage = x.untyped_storage()
    return x.new().set_(storage.clone(), 1, (2, 2), (1, 2)), storage[2:9].tolist(), x.storage()[1]


def sparse(on):
    matrix = steppe.sparse_coo_tensor([[0, 1, 1, 0], [2, 0, 2, 2]], steppe.randn(4), (3, 3))
    matrix = matrix.cuda() if on.device == "cuda" else matrix
    return matrix.to_dense(), with_gradients(lambda x: matrix @ x, on.leaf(3, 2))


def unsigned(on):
    x = on.indices(4, high=9) - 3
    wide = [x.to(dtype) for dtype in (steppe.uint16, steppe.uint32, steppe.uint64)]
    return [((each * each + 1).long(), each.flip(0).double()) for each in wide]


def generators(on):
    generator = steppe.Generator(on.device).manual_seed(3)
    weights = steppe.rand(5, device=on.device, generator=generator)
    return weights.multinomial(3, generator=generator), steppe.poisson(weights, generator)


def factories(on):
    with steppe.device(on.device):
        made = nn.Linear(2, 2).weight, steppe.tensor([1]), steppe.hann_window(4)
    outs = [f(3, out=on.normal(0)) for f in (steppe.zeros, steppe.arange, steppe.eye, steppe.randn)]
    return made, outs, nn.utils.skip_init(nn.Linear, 2, 2, device=on.device).bias.detach().zero_()


def packed(on):
    sequences = rnn.pack_sequence([on.normal(2, 3), on.normal(4, 3)], enforce_sorted=False)
    return rnn.unpack_sequence(on(nn.RNN(3, 2))(sequences)[0])


def loaders(on):
    pinned = data.DataLoader(steppe.arange(4), 2, pin_memory=True)
    shuffled = data.DataLoader(data.TensorDataset(on.normal(6, 2)), 4, shuffle=True)
    return [batch.to(on.device, non_blocking=True) for batch in pinned], list(shuffled)


def transforms(on):
    def energy(x):
        return x.cumsum(0).sin().sum()

    x = on.normal(2, 3)
    return func.vmap(func.grad(energy))(x), func.hessian(energy)(x[0]), func.jacfwd(steppe.tanh)(x)


def replays(on):
    def again(x):
        return checkpoint(lambda y: F.dropout(y).sin(), x, use_reentrant=False)

    traced = steppe.jit.trace(on(nn.Linear(3, 2)), on.normal(2, 3))
    return [with_gradients(f, on.leaf(2, 3)) for f in (again, traced, traced)]


def divergences(on):
    normal, counts = D.Normal(on.normal(3), 2.0), D.Categorical(logits=on.normal(3))
    return D.kl_divergence(normal, D.Normal(0.0, 1.0)), D.kl_divergence(counts, counts.expand((2,)))


def printing(on):
    x = on.normal(2000)
    return x, repr(x[:3]).replace(", device='cuda:0'", ""), f"{x[0]:.3f}", "..." in repr(x)


PROGRAMS = [copies, storages, sparse, unsigned, generators, factories, packed, loaders]
PROGRAMS += [transforms, replays, divergences, printing]


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs(program):
    assert_as_on_the_cpu(program)
