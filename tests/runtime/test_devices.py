"""The meta device, the default device, and devices that can only be named."""

import copy
import pickle
import threading

import numpy as np
import pytest
import torch

import steppe
from steppe import nn

META, CPU = steppe.device("meta"), steppe.device("cpu")


@pytest.fixture(autouse=True)
def default_device_restored():
    yield
    steppe.set_default_device(None)


def meta(*shape, **options):
    return steppe.empty(shape, device="meta", **options)


def test_a_meta_tensor_takes_no_memory():
    huge = steppe.ones(1 << 22, 1 << 22, device="meta")
    product = (huge @ huge.T).relu_()
    assert (product.shape, product.device, product.is_meta) == (huge.shape, META, True)
    assert (product.data_ptr(), product.untyped_storage().nbytes()) == (0, 1 << 46)
    assert not (product.is_cpu or product.is_cuda or steppe.ones(1).is_meta)
    assert steppe.ones(2, device="meta:1").device == steppe.ones(2).to("meta:0").device == META


@pytest.mark.parametrize(
    "read",
    [
        *(steppe.Tensor.item, steppe.Tensor.tolist, steppe.Tensor.numpy, steppe.Tensor.cpu),
        *(bool, int, float, np.asarray, np.from_dlpack, steppe.nonzero, steppe.unique),
        lambda x: x[x > 0],
        lambda x: x.numpy(force=True),
        lambda x: x.to(steppe.complex64).cpu(),
        lambda x: steppe.ones(1).copy_(x),
        lambda x: steppe.ones(1).fill_(x[0]),
        lambda x: steppe.tensor([x, x]),
        lambda x: steppe.equal(x, x),
        lambda x: x.untyped_storage().tolist(),
        lambda x: steppe.safetensors.save({"x": x}),
    ],
)
def test_values_cannot_be_read(read):
    with pytest.raises((RuntimeError, TypeError, BufferError), match="meta tensor"):
        read(meta(1))


def test_devices_do_not_mix():
    assert (meta(3) * steppe.tensor(2.0)).is_meta
    assert meta(3).copy_(steppe.ones(3)).is_meta
    assert meta(3)[steppe.tensor([0, 0])].shape == (2,)
    for mix in steppe.add, steppe.Tensor.add_, lambda x, y: x[y[0].long()]:
        with pytest.raises(RuntimeError, match="cpu"):
            mix(steppe.ones(3), meta(3))


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.parametrize("dtype", ["float32", "int64", "float16", "complex64"])
def test_printing(shape, dtype):
    def text(library):
        tensor = library.empty(shape, dtype=getattr(library, dtype), device="meta")
        return f"{tensor} {tensor!r}".replace(library.__name__, "")

    assert text(steppe) == text(torch)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(duplicate):
    original = nn.Parameter(meta(2, 3, dtype=steppe.float64).T)
    twin = duplicate(original)
    assert (type(twin), twin.device, twin.dtype) == (nn.Parameter, META, steppe.float64)
    assert (twin.shape, twin.stride(), twin.requires_grad) == ((3, 2), (1, 3), True)


def network():
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(2), nn.Linear(36, 8)),
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    )


def test_a_model_trains_on_meta_and_draws_nothing():
    state = steppe.get_rng_state()
    with META:
        model = network()
        steppe.randperm(3), steppe.randint(3, (2,)), nn.functional.dropout(steppe.randn(3))
    assert steppe.equal(state, steppe.get_rng_state())
    optimizer = steppe.optim.AdamW(model.parameters())
    model(meta(2, 3, 8, 8)).sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    assert all(p.grad.is_meta and p.grad.shape == p.shape for p in model.parameters())


@pytest.mark.parametrize("name", [n for n in dir(nn.init) if n[0] != "_" and n[-1] == "_"])
def test_initializers(name):
    shape = (4, 4, 3) if name == "dirac_" else (4, 4)
    weight = meta(*shape)
    assert getattr(nn.init, name)(weight, *[0.5] * (name in ("constant_", "sparse_"))) is weight


def test_loading_into_a_meta_model():
    source = network().eval()
    with META:
        model = network().eval()
    with pytest.warns(UserWarning, match="assign=True"):
        model.load_state_dict(source.state_dict())
    with pytest.raises(NotImplementedError, match="to_empty"):
        model.to("cpu")
    filled = copy.deepcopy(model).to_empty(device="cpu")
    filled.load_state_dict(source.state_dict())
    model.load_state_dict(source.state_dict(), assign=True)
    assert model[0].weight.is_set_to(source[0].weight)
    x = steppe.randn(2, 3, 8, 8)
    assert steppe.equal(model(x), source(x)) and steppe.equal(filled(x), source(x))


def test_moving_a_module_to_meta_leaves_the_old_parameters():
    layer = nn.Linear(2, 3)
    layer(steppe.ones(2)).sum().backward()
    weight = layer.weight
    layer.to("meta")
    assert weight.is_cpu and weight.grad.is_cpu
    assert layer.weight.is_meta and layer.weight.grad.is_meta and layer.weight.requires_grad
    assert nn.LazyLinear(3).to("meta")(meta(5, 7)).shape == (5, 3)


def test_skip_init():
    state = steppe.get_rng_state()
    layer = nn.utils.skip_init(nn.Linear, 2, 3, dtype=steppe.float64)
    assert (layer.weight.device, layer.weight.dtype) == (CPU, steppe.float64)
    assert steppe.equal(state, steppe.get_rng_state())
    with pytest.raises(RuntimeError, match="`device`"):
        nn.utils.skip_init(nn.ReLU)


FACTORIES = """empty(2) zeros((2,)) ones(size=(2,)) full((2,),1) arange(2) arange(0,2) eye(2)
    linspace(0,1,2) logspace(0,1,2) rand(2) randn(2) randint(2,(2,)) randperm(2) tensor([1])
    as_tensor([1]) asarray([1]) scalar_tensor(1) empty_strided((2,),(1,)) tril_indices(2,2)
    hann_window(4) kaiser_window(4) fft.fftfreq(4) tensor(array) as_tensor(x) asarray(array)
    empty_like(x) zeros_like(x) full_like(x,1) rand_like(x) randint_like(x,2) from_numpy(array)
    Tensor.new_ones(x,2) Tensor.new_tensor(x,[1]) Tensor(2) FloatTensor([1]) ones(2,device="cpu")
    frombuffer(array,dtype=x.dtype) sort(x)[1] diag(x) cumsum(x,0) get_rng_state()""".split()


@pytest.mark.parametrize("call", FACTORIES)
def test_factories_follow_the_default_as_pytorchs_do(call):
    def device_in(library):
        names = {"library": library, "x": library.ones(2), "array": np.ones(2, np.float32)}
        with library.device("meta"):
            return str(eval(f"library.{call}", names).device)

    assert device_in(steppe) == device_in(torch)


def test_blocks_nest_over_the_chosen_default():
    assert steppe.get_default_device() == CPU
    with CPU as entered:
        steppe.set_default_device("meta")
        assert steppe.get_default_device() == entered == CPU
        with pytest.raises(KeyError), META:
            assert steppe.ones(1).is_meta
            raise KeyError
        assert steppe.ones(1).is_cpu
    assert steppe.ones(1).is_meta and steppe.get_default_device() == META
    steppe.set_default_device(None)
    assert steppe.ones(1).is_cpu


def test_the_default_is_per_thread():
    seen = []
    with META:
        thread = threading.Thread(target=lambda: seen.append(steppe.ones(1).device))
        thread.start()
        thread.join()
    assert seen == [CPU]


def test_the_default_leaves_work_on_existing_tensors_alone():
    x, model = steppe.arange(6.0).view(2, 3), nn.Linear(3, 1)
    with META:
        assert pickle.loads(pickle.dumps(x)).tolist() == (x * np.ones(3)).tolist() == x.tolist()
        model.to("cpu")(x).sum().backward()
        steppe.optim.Adam(model.parameters()).step()
        packed = nn.utils.rnn.pack_padded_sequence(x, [2, 1, 1])
        assert nn.utils.rnn.pad_packed_sequence(packed)[1].tolist() == [2, 1, 1]
        assert steppe.distributions.Uniform(x, x + 1).sample().is_cpu
        assert "device='cpu'" in repr(x)


@pytest.mark.filterwarnings("ignore:compile. the function runs eagerly")
def test_a_compiled_function_follows_the_default():
    compiled = steppe.compile(lambda x: (x + 1, steppe.ones(2)))
    for device in [CPU] * 4 + [META] * 4 + [CPU]:
        x = steppe.zeros(2)
        with device:
            total, made = compiled(x)
        assert (total.tolist(), made.device) == ([1, 1], device)
    assert all(compiled(meta(2))[0].is_meta for _ in range(4))


@pytest.mark.parametrize("name", ["mps", "xpu:1", "hpu", "xla:0", "mtia"])
def test_other_devices_can_only_be_named(name):
    device = steppe.device(name)
    assert repr(device) == repr(torch.device(name))
    assert {device, CPU, pickle.loads(pickle.dumps(device))} == {CPU, device}
    assert not steppe.is_autocast_enabled(device.type)
    for make in lambda: steppe.ones(2, device=name), lambda: steppe.ones(2).to(device):
        with pytest.raises(RuntimeError, match=f'no "{device.type}" back end'):
            make()


@pytest.mark.parametrize(
    "arguments",
    ["", "'meta'", "L.half", "'cpu', L.half, True", "L.ones(1), True", "dtype=L.int8, device='cpu'"]
    + ["memory_format=L.channels_last"],
)
def test_parse_to(arguments):
    def parsed(library):
        found = eval(f"L._C._nn._parse_to({arguments})", {"L": library})
        return repr(found).replace(library.__name__, "")

    assert parsed(steppe) == parsed(torch)
