"""Compiled functions on CUDA against eager ones there: fused kernels, and graphs' freshness."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

import steppe
import steppe.nn.functional as F
from steppe import cuda, nn
from support.compiling import CALLS, assert_falls_back, assert_replays, batches, each, gradients

pytestmark = pytest.mark.skipif(not cuda.is_available(), reason="needs CUDA")
EMULATED = cuda.is_available() and cuda.get_device_name() == "CPU emulation"
needs_emulation = pytest.mark.skipif(not EMULATED, reason="needs a hook of the emulation")
needs_two = pytest.mark.skipif(cuda.device_count() < 2, reason="needs two CUDA devices")


def assert_in_a_graph(scenario, most_captures=2, **options):
    explanation = assert_replays(scenario, **options).explanation
    captures = [int(count) for count in re.findall(r"captured (\d+) times", explanation)]
    assert "no CUDA graph" not in explanation and 0 < max(captures) <= most_captures, explanation
    return explanation


def on_gpu(*shape, calls=CALLS):
    """Batches that are all alive together, so that each has an address of its own."""
    return list(batches(*shape, calls=calls, device="cuda"))


def text_cnn():
    layers = [nn.Conv1d(6, 4, 3), nn.BatchNorm1d(4), nn.PReLU(4), nn.AdaptiveMaxPool1d(1)]
    table, head = nn.Embedding(20, 6), nn.Linear(4, 2)
    body = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.3), head)
    return nn.ModuleList([table, body]).cuda()


OPTIMIZERS = {
    "Adam": lambda parameters: steppe.optim.Adam(parameters, lr=0.01, eps=1e-3),
    "SGD": lambda parameters: steppe.optim.SGD(parameters, lr=0.1, momentum=0.9),
    "RMSprop": lambda parameters: steppe.optim.RMSprop(parameters, lr=0.01, eps=1e-3),
}


def training(make_optimizer, between_steps=lambda call, optimizer: None):
    def scenario(compile):
        table, body = model = text_cnn()
        optimizer = make_optimizer(model.parameters())
        scheduler = steppe.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)

        @compile
        def step(words, labels):
            optimizer.zero_grad()
            loss = F.cross_entropy(body(table(words.cuda()).transpose(1, 2)), labels)
            loss.backward()
            optimizer.step()
            return loss.detach()

        labels = [steppe.randint(2, (5,), device="cuda") for _ in range(CALLS + 2)]
        for call, label in enumerate(labels):
            yield step(steppe.randint(20, (5, 9)), label), model.state_dict(), gradients(model)
            scheduler.step()
            between_steps(call, optimizer)

    return scenario


@each(OPTIMIZERS)
def test_a_training_step_with_dropout_and_a_scheduler(entry):
    assert_in_a_graph(training(entry))


def test_step_counts_that_come_to_differ():
    def set_back(call, optimizer):
        if call == 5:
            list(optimizer.state.values())[2]["step"].fill_(1)

    assert_in_a_graph(training(OPTIMIZERS["Adam"], set_back), most_captures=3)


@needs_emulation
def test_calls_run_one_by_one_if_the_graph_is_refused(monkeypatch):
    monkeypatch.setenv("STEPPE_EMULATION_REFUSES_GRAPHS", "1")
    assert "could not capture" in assert_replays(training(OPTIMIZERS["Adam"])).explanation


@needs_emulation
def test_a_refused_graph_keeps_no_twins(monkeypatch):
    monkeypatch.setenv("STEPPE_EMULATION_REFUSES_GRAPHS", "1")
    run, x = steppe.compile(lambda x: (x.flip(0), x.cumsum(1))), steppe.ones(64, 8, device="cuda")
    run(x), run(x)
    gc.collect()
    before = cuda.memory_allocated()
    run(x)
    assert "could not capture" in run.explain() and cuda.memory_allocated() == before


@pytest.mark.parametrize("flag", ["allow_tf32", "deterministic"])
def test_a_graph_is_captured_again_when_a_flag_is_switched(flag):
    def scenario(compile):
        run, x = compile(lambda x: x @ x @ x), steppe.eye(8, device="cuda") * 2
        for value in (False, False, False, True, True, False):
            setattr(steppe.backends.cudnn, flag, value)
            yield run(x)

    assert "captured 3 times" in assert_replays(scenario).explanation


def test_arguments_that_come_to_share_memory():
    def scenario(compile):
        run = compile(lambda a, b: a.mul_(2).cumsum(0) + b.sub_(1))
        for start in (None, 1, 0):
            for x, y in zip(on_gpu(4, 6), on_gpu(4, 6)):
                yield run(x[:, ::2], y[:, ::2] if start is None else x[:, start::2]), x, y

    assert_replays(scenario, at_least=12)


def test_results_outlive_later_calls_and_arguments_are_written():
    def scenario(compile):
        @compile
        def run(x, total):
            total[1:3] += x.sum(0)[:2]
            return x.t() @ x, x.argmax(1)

        rows, totals = steppe.randn(CALLS + 3, 5, device="cuda"), on_gpu(4)
        yield [run(rows[i : i + 3], totals[i]) for i in range(CALLS)], totals

    assert_in_a_graph(scenario)


def test_a_compiled_model_in_eager_autograd():
    def scenario(compile):
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)).cuda()
        run, inputs = compile(model), on_gpu(3, 4)
        for a, b in zip(inputs, reversed(inputs)):
            (run(a) * run(b)).sum().backward()
            yield gradients(model)

    assert_in_a_graph(scenario)


def test_host_values_and_draws_are_fresh():
    def scenario(compile):
        scale = steppe.tensor(1.0)

        @compile
        def run(x):
            order = steppe.randperm(7, device="cuda")
            shift = steppe.tensor([1.0, 2.0, 3.0], device="cuda")
            return (x * scale + shift * (scale + 1) + steppe.randn_like(x))[order].cumsum(0)

        for x in on_gpu(7, 3):
            yield run(x)
            scale.add_(1)

    assert_in_a_graph(scenario)


def test_work_on_the_host_in_between():
    def scenario(compile):
        run = compile(lambda x: (x.exp().cpu().flip(0).cuda() @ x).sum(0))
        yield from map(run, on_gpu(4, 4))

    assert_in_a_graph(scenario)


UNARY = "sin cos tan tanh asin acos atan sinh cosh asinh atanh erf erfc erfinv expm1 log1p exp2"
UNARY += " sigmoid floor ceil round trunc frac sign neg abs square lgamma digamma reciprocal"
CHAINS = {
    "unary": lambda x, y: sum(getattr(steppe, name)(x.tanh()) for name in UNARY.split()),
    "binary": lambda x, y: (
        (x.abs().log() + y.abs().sqrt() ** x).atan2(x % y).hypot(x).clamp(y, None)
    ),
    "activations": lambda x, y: F.gelu(F.mish(x) * F.softplus(y)) + F.elu(x) - F.hardswish(y),
    "dtypes": lambda x, y: (
        ((x * 90).char() * 3 + (y > 0)).where(x > y, (y * 9).long() >> 1).double()
    ),
    "in place": lambda x, y: x.mul_(2).add_(y).clone().copy_(x > 1).sub_(x),
    "swap": lambda x, y: (old := x.clone(), x.copy_(y), y.copy_(old)),
    "interleaved": lambda x, y: x[:, ::2].mul_(2).add_(y[:, 1::2]),
    "many operands": lambda x, y: [a * 0.5 + b for a in x for b in y[:2]] + [sum(x) * sum(y)],
    "beside empty": lambda x, y: (x * 2 + y, x[:0] * 2 + 1, x[:0].sum(0), x[:, :0] @ y[:0]),
    "host numbers": lambda x, y: (x * steppe.tensor(0.1).double() + 3).double() + y.sum().cpu(),
}


@each(CHAINS)
def test_fused_chains(entry):
    def scenario(compile):
        run = compile(entry)
        for x, y in zip(on_gpu(5, 8), on_gpu(5, 8)):
            yield run(x, y), x

    assert re.search(r"fused: [1-9]", assert_replays(scenario).explanation)


OPERANDS = {
    "broadcast": lambda x: (x, x[:, :1, :] + 1, x[0, :, :1] + 1),
    "transposed": lambda x: (x.transpose(0, 2), x.transpose(0, 2).contiguous(), x[0, 0, 0] + 1),
    "misaligned": lambda x: (x.view(-1)[1:9], x.view(-1)[12:20], x.view(-1)[:16:2]),
    "0-d": lambda x: tuple(x[0, 0, :3].double()),
    "half": lambda x: (x.half(), x.half(), x),
}


@each(OPERANDS)
def test_layouts_of_fused_operands(entry):
    def scenario(compile):
        run = compile(lambda a, b, c: (a * b - c).relu() + 0.5)
        for x in on_gpu(3, 5, 8):
            yield run(*entry(x))

    assert_replays(scenario)


def test_a_bad_label_in_a_replay_is_reported():
    run = steppe.compile(lambda x, labels: F.nll_loss(x.exp() @ x, labels), fullgraph=True)
    x, good = steppe.zeros(3, 3, device="cuda"), steppe.arange(3, device="cuda")
    for _ in range(CALLS):
        run(x, good)
    with pytest.raises(IndexError, match="77"):
        run(x, good + 77).item()
    assert run(x + 1, good).item() == pytest.approx(-3 * 2.7182818)


def test_threads_replay_at_once():
    run = steppe.compile(lambda x: (x @ x).sum(0) @ x, fullgraph=True)

    def work(value):
        x = steppe.full((200, 200), value / 64, device="cuda")
        return [run(x)[0].item() for _ in range(5)]

    with ThreadPoolExecutor(3) as pool:
        for value, seen in enumerate(pool.map(work, range(3))):
            assert seen == pytest.approx([(200 * value / 64) ** 3] * 5)


@each({"synchronize": cuda.synchronize, "convolve": lambda: F.conv1d(*on_gpu(2, 2, 5, calls=2))})
def test_another_thread_works_during_a_capture(entry):
    # The tensor is large enough for a replay to give up the GIL.
    x, weight = steppe.ones(1, 2, 20000, device="cuda"), steppe.ones(2, 2, 1, device="cuda")
    run = steppe.compile(lambda x: F.conv1d(x, weight) * 3 - 1, fullgraph=True)
    run(x), run(x)
    with ThreadPoolExecutor(1) as pool:
        replay = pool.submit(run, x)
        while not wait([replay], timeout=0.001).done:
            entry()
    assert replay.result().eq(5).all() and "captured 1 times" in run.explain()


@each({"matmul": lambda x: x @ x, "convolution": lambda x: F.conv1d(x, x)})
def test_a_library_call_may_be_the_first_of_a_thread(entry):
    x = steppe.ones(4, 4, 4, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        assert steppe.equal(entry(x), pool.submit(entry, x).result())


@pytest.mark.skipif(not EMULATED, reason="a real driver is found on that path")
def test_nvrtc_works_with_the_toolkit_off_the_loaders_path():
    script = """if True:
        import steppe
        run = steppe.compile(lambda x: (x + 1) * 2, fullgraph=True)
        assert [run(steppe.ones(1, device="cuda")).item() for _ in range(3)] == [4] * 3
    """
    loader = re.search(r"/\S+/ld-linux\S+", Path("/proc/self/maps").read_text())[0]
    command = [loader, "--inhibit-cache", sys.executable, "-c", script]
    subprocess.run(command, env=os.environ | {"LD_LIBRARY_PATH": ""}, check=True)


EVERY_FORMULA = b"""
#include "steppe/backend/cuda/kernels/chain_parts.h"
using namespace steppe::detail;
template <Formula kFormula, int kArity, Domain kDomain, class T>
__device__ void step(T* v) {
  if constexpr (kDomain == Domain::Floats ? !std::is_floating_point_v<T>
                                          : std::is_floating_point_v<T> && !has_floats(kDomain)) {
  } else if constexpr (kArity == 1) {
    v[0] = gpu::chain::apply<kFormula, T>(v[0]);
  } else if constexpr (kArity == 2) {
    v[0] = gpu::chain::apply<kFormula, T>(v[0], v[1]);
  } else {
    v[0] = gpu::chain::apply<kFormula, T>(v[0], v[1], v[2]);
  }
}
#define STEPPE_FORMULA(name, arity, domain, ...) \\
  __global__ void name##_kernel(float* a, double* b, std::int64_t* c) { \\
    step<Formula::name, arity, Domain::domain>(a); \\
    step<Formula::name, arity, Domain::domain>(b); \\
    step<Formula::name, arity, Domain::domain>(c); \\
  }
#include "steppe/backend/math/formulas.def"
"""


def nvrtc_code(source, architecture):
    build = ctypes.CDLL(os.environ["STEPPE_CUDA_LIBRARY"]).steppe_try_nvrtc
    build.restype = ctypes.c_char_p
    return build(source, architecture)


@needs_emulation
def test_nvrtc_takes_every_formula_in_every_type():
    code = nvrtc_code(EVERY_FORMULA, 90)
    assert code.startswith(b"\x7fELF"), code.decode()


@needs_emulation
def test_a_gpu_that_nvrtc_does_not_know_gets_ptx():
    assert b".entry" in nvrtc_code(b"__global__ void nothing() {}", 990)


@pytest.mark.parametrize(
    "call",
    [
        lambda: cuda.allow_tf32(False),
        lambda: cuda.set_device(0),
        lambda: setattr(steppe.backends.cudnn, "deterministic", False),
        cuda.empty_cache,
        cuda.memory_allocated,
        cuda.reset_peak_memory_stats,
        cuda.synchronize,
    ],
)
def test_what_is_no_kernel_is_not_dropped_from_replays(call):
    assert_falls_back(lambda compile: map(compile(lambda x: (call(), x + 1)[1]), on_gpu(9)))


def test_a_mask_runs_eagerly():
    assert_falls_back(lambda compile: map(compile(lambda x: x[x > 0].sum()), on_gpu(9)))


@needs_two
def test_two_devices_run_eagerly():
    assert_falls_back(lambda compile: map(compile(lambda x: x.to("cuda:1") + 1), on_gpu(9)))


@needs_two
@each(
    {
        "moves": lambda x: x.cuda() + 1,
        "makes": lambda x: steppe.ones(3, device="cuda"),
        "keeps": lambda x: x.cuda(),
    }
)
@pytest.mark.parametrize("home", ["cpu", "cuda:0"])
def test_cuda_means_the_current_device_at_each_call(entry, home):
    run, x = steppe.compile(entry), steppe.ones(3, device=home)
    with warnings.catch_warnings(action="ignore"):  # of functions that use two GPUs
        for index in (0, 1, 0):
            with cuda.device(index):
                assert [run(x).device.index for _ in range(4)] == [index] * 4
