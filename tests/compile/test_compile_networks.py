"""Fused epilogues, layouts and packed weights: a replay gives what the eager network gives."""

import copy
import ctypes
import gc
import io
import pickle
import re
import threading

import numpy as np
import pytest

import steppe
from steppe import nn, optim
from steppe.nn import functional as F
from support.compiling import CALLS, assert_replays, assert_same, each, snapshot


def count(explanation, what):
    return int(re.search(rf"(\d+) {what}", explanation)[1])


def used_norm(kind, channels):
    norm = kind(channels).eval()
    with steppe.no_grad():
        norm.running_mean.normal_()
        norm.running_var.uniform_(0.5, 2)
        norm.weight.normal_()
        norm.bias.normal_()
    return norm


def conv(shape, outputs, side, last=False, **options):
    def make():
        x = steppe.randn(shape)
        layer = nn.Conv2d(shape[1], outputs, side, **options)
        return layer, x.contiguous(memory_format=steppe.channels_last) if last else x

    return make


def linear(rows, inputs, outputs):
    return lambda: (nn.Linear(inputs, outputs), steppe.randn(rows, inputs))


LAYERS = {
    "one row": linear(1, 70, 301),
    "few rows": linear(7, 600, 83),
    "many rows": linear(203, 24, 144),
    "deep": linear(50, 2100, 200),
    "long sums": linear(16, 40000, 17),
    "implicit GEMM": conv((2, 9, 9, 11), 70, (2, 3), stride=2),
    "implicit GEMM, last": conv((2, 70, 9, 11), 70, 3, True, stride=2),
    "groups, last": conv((2, 64, 9, 11), 80, 2, True, groups=2),
    "pointwise": conv((2, 9, 12, 12), 20, 1),
    "pointwise, last": conv((2, 40, 12, 12), 24, 1, True),
    "pointwise groups, last": conv((2, 40, 12, 12), 48, 1, True, groups=2),
    "rows": conv((2, 2, 40, 67), 3, 3, padding=1),
    "depthwise": conv((2, 40, 3, 4), 40, 3, padding=1, groups=40),
    "depthwise, last": conv((2, 40, 37, 35), 40, 3, True, padding=1, groups=40),
    "depthwise by two, last": conv((1, 72, 23, 30), 72, 3, True, padding=1, stride=2, groups=72),
    "depthwise of whole vectors, last": conv((2, 48, 37, 35), 48, 3, True, padding=1, groups=48),
    "wide depthwise, last": conv((1, 24, 30, 29), 24, 7, True, padding=3, groups=24),
    "Winograd": conv((2, 32, 30, 29), 40, 3, padding=1),
    "Winograd, last": conv((2, 32, 30, 29), 40, 3, True, padding=1),
    "Winograd by panels, last": conv((1, 136, 13, 14), 150, 3, True, padding=1),
}
ACTIVATIONS = {"relu6": lambda c: nn.ReLU6(), "silu": lambda c: nn.SiLU(), "prelu": nn.PReLU}
TOLERANCES = {steppe.float32: 1e-4, steppe.float64: 1e-11, steppe.bfloat16: 3e-2}


@each(LAYERS)
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_algorithm_applies_the_whole_epilogue_once(entry, dtype, activation, simd_target):
    def scenario(compile):
        layer, x = entry()
        channels = layer.weight.size(0)
        norm = used_norm(nn.BatchNorm1d if x.dim() == 2 else nn.BatchNorm2d, channels)
        last = ACTIVATIONS[activation](channels)
        nn.ModuleList([layer, norm, last]).to(dtype).requires_grad_(False)
        for slopes in last.parameters():
            slopes.normal_()
        x = x.to(dtype)
        skip = steppe.randn_like(layer(x))
        run = compile(lambda x, skip: last(norm(layer(x)) + skip))
        for call in range(CALLS):
            x.normal_()
            if call % 2:
                x[(0,) * x.dim()] = 1e3  # Winograd redoes what is near an outlier
            yield run(x, skip.normal_())

    explanation = assert_replays(scenario, tolerance=TOLERANCES[dtype]).explanation
    assert "1 batch norms, 1 residual sums, 1 activations" in explanation


@each(LAYERS)
@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e-41])
@pytest.mark.parametrize("where", ["input", "weight", "scale"])
def test_special_values_pass_through_an_epilogue(entry, value, where):
    layer, x = entry()
    norm = used_norm(nn.BatchNorm1d if x.dim() == 2 else nn.BatchNorm2d, layer.weight.size(0))
    model = nn.Sequential(layer, norm, nn.ReLU()).requires_grad_(False)
    target = {"input": x, "weight": layer.weight, "scale": norm.weight}[where]
    target[(0,) * target.dim()] = value
    norm.bias[0] = 0
    want, run = model(x).numpy(), steppe.compile(model)
    for _ in range(CALLS):
        got = run(x).numpy()
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
        if where == "scale":
            np.testing.assert_allclose(got[:, 0], want[:, 0], rtol=1e-4, atol=1e-44)


def network():
    return nn.Sequential(
        nn.Conv2d(3, 32, 3),
        used_norm(nn.BatchNorm2d, 32),
        nn.PReLU(32),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.Conv2d(32, 32, 3, groups=32),
        nn.Conv2d(32, 48, 1),
        nn.MaxPool2d(5),
        nn.Flatten(),
        nn.Linear(48 * 16, 20),
    ).eval()


def through_the_address(tensor):
    ctypes.c_float.from_address(tensor.data_ptr()).value += 1


def through_a_compiled_function(write):
    def change(tensor):
        run = changers.setdefault((id(tensor), write), steppe.compile(lambda: write(tensor)))
        run()

    changers = {}
    return change


def through_an_optimizer(tensor):
    tensor.grad = steppe.rand_like(tensor) * -0.1
    optim.SGD([tensor], lr=1).step()
    tensor.grad = None


CHANGES = {
    "in place": lambda x: x.mul_(1.1),
    "through a view": lambda x: x.view(-1)[::2].add_(0.1),
    "out=": lambda x: steppe.mul(x, 1.1, out=x),
    "through .data": lambda x: x.data.mul_(1.1),
    "through a view of .data": lambda x: x.data[0].add_(0.1),
    "through NumPy": lambda x: x.detach().numpy().__imul__(1.1),
    "through DLPack": lambda x: steppe.from_dlpack(x.detach()).mul_(1.1),
    "through the address": through_the_address,
    "by an optimizer": through_an_optimizer,
    "by a replay": through_a_compiled_function(lambda x: x.mul_(1.1)),
    "by a replay, through .data": through_a_compiled_function(lambda x: (x.data.mul_(1.1), 0)[1]),
}


@each(CHANGES)
def test_packed_weights_are_never_stale(entry):
    model, x = network(), steppe.randn(4, 3, 26, 26)
    run = steppe.compile(model)
    tensors = [each for each in [*model.parameters(), *model.buffers()] if each.is_floating_point()]
    with steppe.no_grad():
        for _ in range(3):
            run(x)
        assert count(run.explain(), "weights") == 5
        for _ in range(4):  # so that a compiled change is replayed too
            for tensor in tensors:
                entry(tensor)
                assert_same(snapshot(run(x)), snapshot(model(x)), 1e-4)
    assert count(run.explain(), "recordings") == 2


@pytest.mark.parametrize("exported_before", [False, True])
def test_an_array_that_is_still_alive_can_write_at_any_time(exported_before):
    model, x = network().requires_grad_(False), steppe.randn(4, 3, 26, 26)
    run = steppe.compile(model)
    for _ in range(0 if exported_before else 3):
        run(x)
    arrays = [parameter.numpy() for parameter in model.parameters()]
    for _ in range(CALLS):
        for array in arrays:
            array *= 1.1
        assert_same(snapshot(run(x)), snapshot(model(x)), 1e-4)
    del arrays, array
    gc.collect()
    assert_same(snapshot(run(x)), snapshot(model(x)), 1e-4)


def test_weights_that_view_an_array_are_read_each_time():
    array = np.random.default_rng(0).normal(size=(64, 64)).astype("float32")
    weight, x = steppe.from_numpy(array), steppe.randn(9, 64)
    run = steppe.compile(lambda x: F.linear(x, weight))
    for _ in range(CALLS):
        array += 1
        assert_same(snapshot(run(x)), snapshot(F.linear(x, weight)))
    assert count(run.explain(), "weights") == 0


def test_saving_and_copying_leave_the_weights_packable():
    model, x = network().requires_grad_(False), steppe.randn(4, 3, 26, 26)
    file = io.BytesIO()
    steppe.save(model, file)
    steppe.safetensors.save(model.state_dict())
    file.seek(0)
    pickled = pickle.loads(pickle.dumps(model))
    for made in (model, copy.deepcopy(model), steppe.load(file, weights_only=False), pickled):
        run = steppe.compile(made)
        for _ in range(3):
            run(x)
        assert count(run.explain(), "weights") == 5


def test_weights_in_training_are_not_packed():
    model, x = network(), steppe.randn(4, 3, 26, 26)
    run = steppe.compile(model)
    for _ in range(3):
        run(x)
    assert count(run.explain(), "weights") == 0


def test_replays_give_the_same_bits_on_any_thread_and_with_any_number_of_threads():
    model, x = network().requires_grad_(False), steppe.randn(4, 3, 26, 26)
    run, results, before = steppe.compile(model), [], steppe.get_num_threads()
    run(x), run(x)
    callers = [threading.Thread(target=lambda: results.append(run(x))) for _ in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    try:
        for threads in (1, 2, 5):
            steppe.set_num_threads(threads)
            results.append(run(x))
    finally:
        steppe.set_num_threads(before)
    assert len(results) == 7
    assert all(steppe.equal(result, results[0]) for result in results)


BETWEEN_CONVOLUTIONS = {
    "pooling": lambda x: F.avg_pool2d(F.max_pool2d(x, 2), 2, 1),
    "indices": lambda x: F.max_pool2d(x, 2, return_indices=True)[1] * 0.01,
    "upsampling": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "padding": lambda x: F.pad(x, (1, 2, 0, 1), mode="reflect"),
    "cat": lambda x: steppe.cat([x[:, 8:], x[:, :8].relu()], 1),
    "crop": lambda x: x[1:, :, 1::2, 2:-1],
    "transposed pixels": lambda x: x.transpose(2, 3).tanh(),
    "excitation": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "shuffle": lambda x: x.unflatten(1, (4, 8)).transpose(1, 2).flatten(1, 2),
    "tokens": lambda x: F.layer_norm(x.flatten(2).mT, (32,)).mT.unflatten(2, x.shape[2:]),
    "group norm": lambda x: F.group_norm(x, 4),
    "flattened": lambda x: x.flatten(1).cumsum(1).view_as(x) / 50,
    "batch in channels": lambda x: x.flatten(0, 1)[16:80].unflatten(0, (2, 32)),
    "other dtype": lambda x: (x.view(steppe.int32) >> 31).float(),
    "write to a part": lambda x: (x[:, 3:9, 2].zero_(), x)[1],
    "dropout": lambda x: F.dropout(x, 0.3),
    "overlapping windows": lambda x: x.unfold(3, 3, 2).sum(-1),
    "strides that cross": lambda x: x.as_strided((2, 32, 4, 4), (1000, 37, 11, 3)),
}


@each(BETWEEN_CONVOLUTIONS)
@pytest.mark.parametrize("trains", [False, True])
def test_a_change_of_layout_shows_nowhere(entry, trains):
    def scenario(compile):
        layers = nn.Sequential(*(nn.Conv2d(32, 32, side) for side in (3, 1, 1, 2)))

        def forward(x):
            with steppe.set_grad_enabled(trains):
                y = layers[2:](entry(layers[:2](x).relu() * 2))
                if not trains:
                    return y
                return steppe.autograd.grad(y.square().mean(), layers[3].weight), y.detach()

        run = compile(forward)
        for _ in range(CALLS):
            yield run(steppe.randn(3, 32, 12, 14))

    assert count(assert_replays(scenario, tolerance=1e-4).explanation, "temporaries") > 0


def test_a_training_step_with_channels_last_temporaries():
    def scenario(compile):
        model = network().train().double()
        optimizer = optim.SGD(model.parameters(), lr=0.01)

        @compile
        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        for _ in range(CALLS):
            step(steppe.randn(4, 3, 26, 26, dtype=steppe.float64))
            yield list(model.state_dict().values())

    assert count(assert_replays(scenario, tolerance=1e-9).explanation, "temporaries") > 0
