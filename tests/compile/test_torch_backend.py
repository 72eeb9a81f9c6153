"""torch.compile(backend="steppe") against eager PyTorch."""

import copy
import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad

import steppe
from steppe import torch_backend
from steppe.torch_backend import _part
from support import torch_models
from support.compiling import each
from support.harness import leaves

pytestmark = pytest.mark.filterwarnings("error:compile:RuntimeWarning")


@pytest.fixture(autouse=True)
def _fresh():
    torch._dynamo.reset()
    torch_backend._recent.clear()
    torch.manual_seed(0)


def assert_close(got, want, tolerance=1e-9):
    for ours, theirs in zip(leaves(got), leaves(want), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        scale = float(theirs.detach().abs().max()) if theirs.is_floating_point() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * max(scale, 1))
        assert ours.requires_grad == theirs.requires_grad


def counts():
    """The ops in steppe and in PyTorch, over all graphs."""
    found = re.findall(r"(\d+) ops in steppe.*; (\d+) in PyTorch", torch_backend.explain())
    return tuple(sum(map(int, column)) for column in zip(*found))


def outcome(run, model, x, seed):
    torch.manual_seed(seed)
    outputs = leaves(run(x))
    if torch.is_grad_enabled():
        sum(output.sin().sum() for output in outputs).backward()
    return outputs, [p.grad for p in model.parameters()], list(model.buffers())


def images(side):
    return lambda batch: torch.randn(batch, 3, side, side, dtype=torch.float64)


MODELS = {
    "ResNet-18": (lambda: torch_models.resnet18(torch), images(40)),
    "MobileNet": (torch_models.mobilenet, images(24)),
    "face": (torch_models.FaceNet, images(24)),
    "attention": (torch_models.Decoder, lambda batch: torch.randint(50, (batch, 9))),
    "text": (torch_models.TextCnn, lambda batch: torch.randint(50, (batch, 9))),
}


@each(MODELS)
def test_training_and_inference_with_changing_batches(entry):
    """In float64, where rounding cannot flip a ReLU or a maximum."""
    make, batch_of = entry
    model = make().double()
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend="steppe")
    for seed, batch in enumerate([3, 3, 3, 3, 5, 2]):
        x = batch_of(batch)
        assert_close(outcome(compiled, twin, x, seed), outcome(model, model, x, seed))
    model.eval(), twin.eval()
    with torch.inference_mode():
        for batch in (2, 2, 2, 1):
            x = batch_of(batch)
            assert_close(compiled(x), model(x))
    moved, kept = counts()
    assert kept <= 2 < moved and re.search(r"[1-9] replays", torch_backend.explain())


@each(MODELS)
@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_unaligned_weights_are_read_in_place(entry, dtype):
    """As those of a mapped checkpoint are. A copy in each call would cost more than the model."""
    make, batch_of = entry
    model, x = make().to(dtype).eval(), batch_of(2)
    x = x.to(dtype) if x.is_floating_point() else x
    for weight in model.parameters():
        moved = torch.frombuffer(bytearray(weight.nbytes + 1), dtype=dtype, offset=1)
        weight.data = moved.view_as(weight).copy_(weight.data)
        assert _part._borrow(weight).data_ptr() == weight.data_ptr()
    compiled = torch.compile(model, backend="steppe")
    with torch.no_grad():
        for _ in range(4):
            weight.data.add_(1)
            assert_close(compiled(x), model(x), 1e-4)


@pytest.mark.filterwarnings("error")
def test_only_shapes_that_come_back_are_recorded():
    compiled = torch.compile(lambda x: (x * 2).exp().sum(), backend="steppe", dynamic=True)
    for length in range(2, 50):
        assert_close(compiled(x := randn(length).detach()), (x * 2).exp().sum())
    assert "0 plans, 0 recordings" in torch_backend.explain()
    for _ in range(20):
        assert_close(compiled(x := randn(50).detach()), (x * 2).exp().sum())
    assert "1 plans, 2 recordings, 2 replays" in torch_backend.explain()


def test_factories_do_not_split_a_part():
    def function(x):
        h = F.pad(x.exp(), (1, 1))[..., ::2] + torch.arange(3)
        return torch.cat([h, torch.tensor([1.0])]) * torch.full((4,), 2.0)

    x = torch.ones(4)
    assert_close(torch.compile(function, backend="steppe")(x), function(x), 1e-6)
    assert "6 ops in steppe, in 1 parts; 3 in PyTorch" in torch_backend.explain()


def in_place_on_an_argument(a, b):
    h = a * 2
    torch._dynamo.graph_break()
    return h.mul_(3).relu_() + b


def views_that_escape(a, b):
    h = (a + b).exp() + 1
    first, flat = h[0], h.view(-1)
    torch.special.i0(b.detach())
    first.mul_(2)
    return flat, a.t(), h.max(1), h.size(0)


def without_grad_in_between(a, b):
    h = a.tanh()
    with torch.no_grad():
        scale = (h * b).sum()
    return h * scale, scale


def under_autocast(a, b):
    with torch.autocast("cpu"):
        return (a.float() @ b.float().t()).float() + 1


def in_forward_mode(a, b):
    with forward_ad.dual_level():
        value, tangent = forward_ad.unpack_dual((forward_ad.make_dual(a, b) * 2).exp())
    return value + 1, tangent


def hooked_after_its_use(a, b):
    h = a.exp()
    result = h * b
    h.register_hook(lambda grad: grad * 5)
    return result


FUNCTIONS = {
    "forward mode": in_forward_mode,
    "captured under vmap": lambda a, b: torch.vmap(lambda x: x * (b * 2).exp())(a) * 2,
    "hooked after its use": hooked_after_its_use,
    "one gradient for two": lambda a, b: (a + b) * 3,
    "the seed as a gradient": lambda a, b: torch.special.i0(a + b),
    "unsupported in between": lambda a, b: torch.linalg.svdvals(a @ b.t()).log().sum() + b,
    "complex": lambda a, b: (torch.fft.fft(a) * 2).abs() * b,
    "mask": lambda a, b: (a * b)[a > 0].sum() * 2,
    "tuples": lambda a, b: (
        torch.special.i0(torch.cat((a * b).chunk(2, 1)[::-1], 1)).split(1)[1] + 1
    ),
    "unused": lambda a, b: (a.exp(), (b > 0), b.argmax()),
    "draws": lambda a, b: F.dropout(a * b, 0.5) + torch.randn_like(a),
    "attention that draws": lambda a, b: F.scaled_dot_product_attention(a, b, a * b, None, 0.5),
    "vmap": lambda a, b: torch.vmap(lambda x, y: (x * y).sum())(a, b) * 2,
    "in place on an argument": in_place_on_an_argument,
    "views that escape": views_that_escape,
    "without grad": without_grad_in_between,
    "autocast": under_autocast,
}


@each(FUNCTIONS)
def test_any_function_runs_and_gradients_accumulate(entry):
    def play(run):
        torch.manual_seed(1)
        a, b = (torch.randn(3, 4, dtype=torch.float64, requires_grad=True) for _ in range(2))
        for _ in range(4):
            outputs = leaves(run(a, b))
            ends = [x for x in outputs if getattr(x, "requires_grad", False)]
            sum(end.sin().sum() for end in ends).backward()
            yield outputs, [None if x.grad is None else x.grad.clone() for x in (a, b)]

    assert_close(list(play(torch.compile(entry, backend="steppe"))), list(play(entry)), 1e-6)
    assert counts()[0] > 0


def randn(*sizes):
    return torch.randn(sizes, dtype=torch.float64, requires_grad=True)


def gradients_of_results(wrap):
    """As Grad-CAM takes them: of one result with respect to another."""

    def model(x):
        features, places = x.exp().max(1)
        return features, (features * features).sum(), places

    run = wrap(model)
    for _ in range(4):
        features, score, _ = run(x := randn(3, 4))
        yield torch.autograd.grad(score + features.sum(), features, retain_graph=True)
        features.register_hook(lambda grad: grad * 5)
        score.backward()
        yield x.grad


def two_losses(wrap):
    inputs = randn(3), randn(3)
    for loss in wrap(lambda x, y: (x.exp().sum(), y.sin().sum()))(*inputs):
        loss.backward()
    yield [x.grad for x in inputs]


def unusual_gradients(wrap):
    for finish in (
        lambda y: y.sgn().sum().backward(),  # zeros without memory
        lambda y: y.backward(torch._neg_view(torch.ones_like(y))),
        lambda y: F.embedding(torch.tensor([1]), y, sparse=True).sum().backward(),
    ):
        finish(wrap(lambda x: x * 2)(x := randn(3, 2)))
        yield x.grad.to_dense()


def statistics_shared_with_eager_code(wrap):
    norm = nn.BatchNorm1d(4).double()
    (norm(randn(5, 4)).exp().sum() + wrap(norm)(randn(5, 4)).exp().sum()).backward()
    yield norm.weight.grad, list(norm.buffers())


def unaligned_memory(wrap):
    x = torch.frombuffer(bytearray(25), dtype=torch.float64, offset=1)
    run = wrap(lambda x: x.add_(1).exp())
    for _ in range(4):
        yield run(x), x.clone()


def another_default_dtype(wrap):
    torch.set_default_dtype(torch.float64)
    try:
        yield wrap(lambda i, x: (i > 2**24 + 0.5, x * 0.5))(torch.tensor([2**24 + 1]), randn(2))
    finally:
        torch.set_default_dtype(torch.float32)


def numbers_out_of_range(wrap):
    pixels = torch.tensor([44, 255], dtype=torch.uint8)
    yield wrap(lambda x: (x == -1, x.ge(300), x > 100, x + 300))(pixels)
    yield wrap(lambda x: (x // 300, x % 300, 300 // x, x.fmod(-3), x.max(-1)[0]))(pixels)
    yield wrap(lambda x: (x.div(300, rounding_mode="floor"), x.bitwise_left_shift(257)))(pixels)
    with_scalar = wrap(lambda x, n: (x == n, x // n, x.maximum(n), x.clamp(max=n), x**n))
    for n in (2, 300):
        yield with_scalar(pixels, torch.tensor(n))
    with_symbol = wrap(lambda x, n: (x < n, x % n))
    for n in (2, 3, 300):
        yield with_symbol(pixels, n)


@pytest.mark.parametrize(
    "program",
    [
        gradients_of_results,
        two_losses,
        unusual_gradients,
        statistics_shared_with_eager_code,
        unaligned_memory,
        another_default_dtype,
        numbers_out_of_range,
    ],
)
def test_code_around_a_compiled_call(program):
    def play(wrap):
        torch.manual_seed(1)
        return list(program(wrap))

    assert_close(play(lambda f: torch.compile(f, backend="steppe")), play(lambda f: f))
    assert counts()[0] > 0


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_backward_pass_inside_is_not_traced():
    x = torch.ones(3, requires_grad=True)
    torch.compile(lambda x: (x * x).sum().backward(), backend="steppe")(x)
    assert x.grad.tolist() == [2, 2, 2] and counts() == (2, 0)


def test_a_write_through_an_alias_spoils_what_was_saved():
    x, w = torch.ones(3), torch.ones(3, requires_grad=True)
    product, _ = torch.compile(lambda a, b: (b * w, a.add_(1).sum()), backend="steppe")(x, x[:])
    with pytest.raises(RuntimeError, match="modified"):
        product.sum().backward()


def test_batched_gradients_are_refused():
    y = torch.compile(lambda x: x * 2, backend="steppe")(x := randn(3))
    with pytest.raises(RuntimeError, match="one gradient at a time"):
        torch.autograd.grad(y, x, torch.eye(3).double(), is_grads_batched=True)


@pytest.mark.parametrize("calls_before", [0, 3])
def test_writes_between_forward_and_backward(calls_before):
    compiled = torch.compile(lambda x, w: ((x * w).exp(), x + w), backend="steppe")
    x, w = torch.ones(3, requires_grad=True), torch.ones(3)
    for _ in range(calls_before):
        compiled(x, w)
    for spoil in (lambda saved: saved.add_(1), lambda saved: w.add_(1)):
        saved, _ = compiled(x, w)
        spoil(saved)
        with pytest.raises(RuntimeError, match=r"modified|changed"):
            saved.sum().backward()
    _, unsaved = compiled(x, w)
    unsaved.mul_(2).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_a_write_by_steppe_is_seen_by_pytorch():
    x, buffer = torch.ones(3, requires_grad=True), torch.ones(3)
    earlier = x * buffer
    torch.compile(lambda buffer: buffer.add_(1).sum(), backend="steppe")(buffer)
    assert buffer.tolist() == [2, 2, 2] and counts() == (2, 0)
    with pytest.raises(RuntimeError, match="modified"):
        earlier.sum().backward()


def test_a_second_backward_needs_retain_graph():
    x = torch.ones(3, requires_grad=True)
    loss = torch.compile(lambda x: (x * x).sum(), backend="steppe")(x)
    loss.backward(retain_graph=True)
    loss.backward()
    assert x.grad.tolist() == [4, 4, 4]
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_second_derivatives_are_refused():
    x = torch.ones(3, requires_grad=True)
    y = torch.compile(lambda x: (x * x * x).sum(), backend="steppe")(x)
    with pytest.raises(RuntimeError, match="first derivatives"):
        torch.autograd.grad(y, x, create_graph=True)


def test_explain_says_what_went_where():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 2), nn.PReLU())
    text = torch_backend.explain(model, torch.ones(2, 4))
    assert "3 ops in steppe, in 2 parts; 1 in PyTorch" in text
    assert "1 linear, 1 prelu" in text and "dropout, because it draws" in text
    assert "no graph" in torch_backend.explain()


def test_it_is_registered_and_takes_no_settings():
    assert "steppe" in importlib.metadata.entry_points(group="torch_dynamo_backends").names
    with pytest.raises(Exception, match="no settings, but got mode"):
        torch.compile(torch.sin, backend="steppe", mode="max-autotune")(torch.ones(2))


@pytest.mark.parametrize("first", ["torch", "steppe"])
def test_the_libraries_share_one_pool(first):
    script = f"""if True:
        import {first}, os, steppe, torch
        torch.set_num_threads(2), steppe.set_num_threads(2)
        torch.ones(1 << 20).exp()
        before = set(os.listdir("/proc/self/task"))
        steppe.ones(1 << 20).exp()
        assert set(os.listdir("/proc/self/task")) == before
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_steppe_keeps_its_own_settings():
    before = steppe.get_num_threads()
    steppe.set_num_threads(torch.get_num_threads() + 1)
    try:
        with steppe.no_grad():
            x = torch.ones(3, requires_grad=True)
            torch.compile(lambda x: (x * 2).sum(), backend="steppe")(x).backward()
            assert not steppe.is_grad_enabled() and x.grad.tolist() == [2, 2, 2]
        assert steppe.get_num_threads() == torch.get_num_threads() + 1
    finally:
        steppe.set_num_threads(before)


def train_in_a_group(rank, meeting_place):
    torch.distributed.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=2)
    torch.manual_seed(0)
    wide = nn.Linear(5, 400), nn.PReLU(), nn.Linear(400, 400), nn.ReLU(True), nn.Linear(400, 400)
    model = nn.Sequential(torch_models.mobilenet(), *wide).double()
    twin = copy.deepcopy(model)
    # Buckets this small make torch.compile cut the graph at several places.
    eager, wrapped = (
        nn.parallel.DistributedDataParallel(each, bucket_cap_mb=1) for each in (model, twin)
    )
    compiled = torch.compile(wrapped, backend="steppe")
    for step in range(4):
        torch.manual_seed(10 * step + rank)
        x = images(16)(3)
        assert_close(outcome(compiled, twin, x, step), outcome(eager, model, x, step))
    moved, kept = counts()
    assert moved > 10 * kept and len(torch_backend._recent) > 1, torch_backend.explain()
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    torch.multiprocessing.spawn(train_in_a_group, (tmp_path / "group",), nprocs=2)
