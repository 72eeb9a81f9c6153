"""Checkpoints that hold more than tensors, and those of early versions of PyTorch."""

import collections
import copyreg
import functools
import io
import operator
import pickle
import sys
import types

import pytest
import torch

import steppe
from support.file_samples import assert_same

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older"])


def saved(obj, zipped=True, lib=torch):
    stream = io.BytesIO()
    lib.save(obj, stream, _use_new_zipfile_serialization=zipped)
    return stream.getvalue()


def loaded(data, weights_only=False):
    return steppe.load(io.BytesIO(data), weights_only=weights_only)


@FORMATS
@pytest.mark.parametrize(
    "path",
    """
    nn.functional.gelu nn.functional.relu nn.functional.logsigmoid nn.functional.conv2d
    nn.functional.threshold tanh norm einsum Tensor.add Tensor.norm linalg.norm special.expit
    nn.init.xavier_uniform_ nn.utils.clip_grad_norm_ utils.data.default_collate FloatTensor no_grad
    random.manual_seed optim.Adam optim.lr_scheduler.StepLR distributions.kl_divergence nn.ReLU
    """.split(),
)
def test_a_function_or_a_class_becomes_ours(path, zipped):
    theirs, ours = (functools.reduce(getattr, path.split("."), lib) for lib in (torch, steppe))
    data = saved(theirs, zipped)
    assert loaded(saved(loaded(data), zipped, steppe)).__name__ == ours.__name__
    assert "torch" not in (getattr(loaded(data), "__module__", None) or "")
    with pytest.raises(pickle.UnpicklingError, match="could run code"):
        loaded(data, weights_only=True)


@FORMATS
def test_values_of_the_standard_library_and_the_version(zipped):
    extras = [torch.__version__, collections.UserDict(a=1), functools.reduce, KeyError, range(3)]
    assert loaded(saved(extras, zipped)) == extras


@FORMATS
@pytest.mark.parametrize(
    "op", [lambda x: x.topk(1), lambda x: x.max(0), torch.aminmax, torch.linalg.qr, torch.svd]
)
def test_a_result_tuple_keeps_its_fields(op, zipped):
    result = op(torch.tensor([[1.0, 2], [4, 3]]))
    ours = loaded(saved(result, zipped))
    for again in (ours, loaded(saved(ours, lib=steppe))):
        assert again._fields == result.__match_args__
        assert_same(tuple(again), tuple(result))


@FORMATS
def test_a_generator_keeps_its_seed_and_does_not_start_again(zipped):
    def draws(generator):
        return steppe.rand(3, generator=generator).tolist()

    theirs = torch.Generator().manual_seed(2**63 + 5)
    first = draws(steppe.Generator().manual_seed(2**63 + 5))
    assert draws(loaded(saved(theirs, zipped))) == first
    torch.rand(2, generator=theirs)
    data = saved(theirs, zipped)
    assert loaded(data).initial_seed() == 2**63 + 5
    assert draws(loaded(data)) == draws(loaded(data)) != first


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop"])
def test_a_whole_optimizer_and_its_scheduler_go_on(name):
    def step(parameter, optimizer, scheduler):
        optimizer.zero_grad()
        parameter.square().sum().backward()
        optimizer.step()
        scheduler.step()
        return parameter.tolist()

    parameter = torch.nn.Parameter(torch.tensor([1.0, -2]))
    optimizer = getattr(torch.optim, name)([parameter], lr=0.1)
    theirs = parameter, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    step(*theirs)
    ours = loaded(saved(theirs))
    for _ in range(2):
        assert step(*ours) == pytest.approx(step(*theirs), rel=1e-5)


@FORMATS
def test_a_state_dict_keeps_its_metadata(zipped):
    state = torch.nn.Sequential(torch.nn.BatchNorm1d(2)).state_dict()
    again = saved(loaded(saved(state, zipped), True), zipped, steppe)
    assert torch.load(io.BytesIO(again), weights_only=zipped)._metadata == state._metadata


class Reduced:
    def __init__(self, *parts):
        self.parts = parts

    def __reduce__(self):
        return self.parts


def early_parameter(values, version):
    """As that version pickled one."""
    data = torch.tensor(values)
    if version == "0.4":
        return Reduced(torch.nn.Parameter, (data, True))
    if version == "0.3":
        return Reduced(torch.nn.Parameter, (data,), (True, False, None))
    return Reduced(torch.nn.Parameter, (), (data, None, None, True, False))


@pytest.mark.parametrize("version", ["0.1", "0.3", "0.4"])
def test_early_parameters_need_no_trust(version):
    result = loaded(saved(early_parameter([1.0, 2], version), False), weights_only=True)
    assert_same(result, steppe.nn.Parameter(steppe.tensor([1.0, 2])))


@pytest.mark.parametrize("version", ["0.1", "0.3"])
def test_a_whole_model_from_2017_trains(monkeypatch, version):
    def backend():
        raise AssertionError

    backend.__module__, backend.__qualname__ = (
        "torch.nn.backends.thnn",
        "_get_thnn_function_backend",
    )
    module = types.ModuleType(backend.__module__)
    setattr(module, backend.__qualname__, backend)
    monkeypatch.setitem(sys.modules, backend.__module__, module)

    def layer(kind, parameters=(), buffers=(), children=(), **options):
        Ordered = collections.OrderedDict
        state = {
            "_backend": Reduced(backend, ()),
            "_parameters": Ordered((k, early_parameter(v, version)) for k, v in parameters),
            "_buffers": Ordered((k, torch.tensor(v)) for k, v in buffers),
            "_modules": Ordered((str(i), child) for i, child in enumerate(children)),
            "_backward_hooks": Ordered(),
            "_forward_hooks": Ordered(),
            "training": True,
        }
        return Reduced(copyreg._reconstructor, (kind, object, None), state | options)

    nn, one, zero = torch.nn, (1, 1), (0, 0)
    window = {"stride": one, "padding": zero, "dilation": one}
    shape = {"in_channels": 1, "out_channels": 1, "kernel_size": one, "groups": 1}
    shape |= {"transposed": False, "output_padding": zero}
    statistics = [("running_mean", [0.0]), ("running_var", [1.0])]
    norm = {"num_features": 1, "affine": True, "eps": 0.0001, "momentum": 0.1}
    layers = [
        layer(nn.Conv2d, [("weight", [[[[2.0]]]]), ("bias", [0.0])], **window, **shape),
        layer(nn.BatchNorm2d, [("weight", [1.0]), ("bias", [0.0])], statistics, **norm),
        layer(nn.ReLU, threshold=0, value=0, inplace=True),
        layer(nn.MaxPool2d, kernel_size=2, return_indices=False, ceil_mode=False, **window),
        layer(nn.AvgPool2d, kernel_size=1, stride=1, padding=0, ceil_mode=False),
        layer(nn.Linear, [("weight", [[3.0]]), ("bias", [1.0])], in_features=1, out_features=1),
    ]
    model = loaded(saved(layer(nn.Sequential, children=layers), zipped=False))
    result = model(steppe.tensor([[[[-1.0, 1], [1, -1]]]]))
    result.sum().backward()
    assert result.item() == pytest.approx(4, rel=1e-4)
    assert model[5].bias.grad.item() == 1 and "Conv2d" in repr(model)
    assert list(loaded(saved(model, lib=steppe)).state_dict()) == list(model.state_dict())


@pytest.mark.parametrize(
    "name", [b"torch\nload", b"torch.serialization\nos.system", b"torch._script\nrun_script"]
)
def test_no_name_under_torch_reaches_code_without_trust(name):
    data = saved(None, zipped=False).replace(b"\x80\x02N.", b"\x80\x02c" + name + b"\n.")
    with pytest.raises(pickle.UnpicklingError, match=r"could run code|steppe lacks"):
        loaded(data, weights_only=True)


@pytest.mark.parametrize("text", ["2.16.0+cu132", "2.9.0", "1.10.0a0+git1", "2.9.0.dev20250101"])
def test_the_version_compares_as_a_version(text):
    theirs = torch.torch_version.TorchVersion(text)
    ours = loaded(saved(loaded(saved(theirs)), lib=steppe))
    for other in ("2.9", "2.16", "1.9.1", "1.10", "2.9.0rc1", (2, 10), (2, 9), text, "nightly"):
        for compare in (operator.lt, operator.le, operator.eq, operator.gt, operator.ge):
            assert compare(ours, other) == compare(theirs, other), (other, compare)


def pytorch_distributions():
    D = torch.distributions
    a, b = torch.tensor([0.3, 0.6]), torch.tensor([1.5, 2.0])
    for family in (
        D.Bernoulli,
        D.Categorical,
        D.OneHotCategorical,
        D.Geometric,
        D.ContinuousBernoulli,
        functools.partial(D.Binomial, 3),
        functools.partial(D.NegativeBinomial, 3),
        functools.partial(D.Multinomial, 3),
        functools.partial(D.RelaxedBernoulli, b[0]),
        functools.partial(D.RelaxedOneHotCategorical, b[0]),
    ):
        yield from (family(probs=a), family(logits=a))
    for family in (D.Beta, D.Cauchy, D.Gamma, D.Laplace, D.LogNormal, D.Normal, D.Uniform):
        yield family(a, b)
    for family in (D.Dirichlet, D.Exponential, D.HalfCauchy, D.HalfNormal, D.Poisson):
        yield family(b)
    for family in (D.FisherSnedecor, D.Gumbel, D.Pareto, D.VonMises, D.Weibull, D.LogisticNormal):
        yield family(a, b)
    yield from (D.InverseGamma(b, a), D.Kumaraswamy(b, b), D.Chi2(b), D.LKJCholesky(3, b))
    yield D.Wishart(4.0, b.diag())
    yield D.LowRankMultivariateNormal(a, b.diag(), b)
    yield D.MixtureSameFamily(D.Categorical(a), D.Normal(a, b))
    yield D.Independent(D.Normal(a, b), 1)
    yield D.MultivariateNormal(a, precision_matrix=b.diag())
    affine = D.AffineTransform(a, b, event_dim=1)
    for transform in (
        D.ComposeTransform([affine, D.ExpTransform(), D.PowerTransform(b)]),
        D.IndependentTransform(D.SigmoidTransform(), 1),
        D.ReshapeTransform((2,), (1, 2)),
    ):
        yield D.TransformedDistribution(D.Normal(a, b), transform)


@FORMATS
@pytest.mark.parametrize("theirs", list(pytorch_distributions()), ids=lambda d: type(d).__name__)
def test_a_distribution_keeps_its_density(theirs, zipped):
    value = theirs.sample((3,))
    ours, our_value = loaded(saved([theirs, value], zipped))
    expected = theirs.log_prob(value).numpy()
    for each in (ours, ours.expand(ours.batch_shape), loaded(saved(ours, zipped, steppe))):
        assert each.log_prob(our_value).numpy() == pytest.approx(expected, rel=1e-4, abs=1e-5)
        assert (each.has_rsample, each.sample().shape) == (theirs.has_rsample, value.shape[1:])
