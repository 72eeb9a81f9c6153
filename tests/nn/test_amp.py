"""The switches of autocast, its place in autograd and in plans, and the loss scaler."""

import threading

import pytest
import torch

import steppe
from steppe import amp, nn
from steppe.nn import functional as F
from support.comparing import like_pytorch, raised
from support.compiling import assert_falls_back, assert_replays, batches, gradients


def product_dtype(t):
    return str((t.ones(2, 2) @ t.ones(2, 2)).dtype).rpartition(".")[2]


def perceptron():
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))


@like_pytorch
def test_blocks_nest_and_end_with_an_error(t):
    seen = []
    outer = t.autocast("cpu", dtype=t.float16)
    with pytest.raises(ZeroDivisionError), outer:
        seen.append((product_dtype(t), t.is_autocast_enabled("cpu"), t.is_autocast_enabled()))
        with t.autocast("cpu", enabled=False):
            seen.append(product_dtype(t))
            with t.autocast("cpu"):
                seen.append(product_dtype(t))
        seen.append(t.autocast("cpu", dtype=t.bfloat16)(product_dtype)(t))
        seen.append(product_dtype(t))
        seen.append(1 / 0)
    return seen, product_dtype(t), t.get_autocast_dtype("cpu") == t.bfloat16


@like_pytorch
def test_other_threads_writes_and_out_are_left_alone(t):
    seen = []
    with t.autocast("cpu"):
        thread = threading.Thread(target=lambda: seen.append(product_dtype(t)))
        thread.start()
        thread.join()
        x = t.full((1, 1), 1 + 2**-11)
        seen.append(t.mm(x, x, out=t.empty(1, 1)).item())
    return seen


def test_the_setters_and_the_older_spellings():
    steppe.set_autocast_dtype("cpu", steppe.float16)
    steppe.set_autocast_enabled("cpu", True)
    try:
        assert product_dtype(steppe) == "float16"
        assert steppe.is_autocast_cpu_enabled()
    finally:
        steppe.set_autocast_enabled("cpu", False)
        steppe.set_autocast_dtype("cpu", steppe.bfloat16)
    assert product_dtype(steppe) == "float32"
    assert steppe.cpu.amp.autocast()(product_dtype)(steppe) == "bfloat16"
    assert steppe.cuda.amp.autocast(enabled=False)(product_dtype)(steppe) == "float32"
    assert steppe.cpu.amp.GradScaler(init_scale=4).get_scale() == 4
    assert steppe.cuda.amp.GradScaler(enabled=False).get_scale() == 1


def test_bad_settings_are_named():
    with pytest.warns(UserWarning, match="float32"), steppe.autocast("cpu", steppe.float32):
        assert not steppe.is_autocast_enabled("cpu")
    with pytest.raises(RuntimeError, match="tpu"):
        steppe.autocast("tpu")
    with pytest.raises(RuntimeError, match="no block"):
        steppe.autocast("cpu").__exit__()


def test_a_training_step_agrees_with_pytorch():
    results = []
    for t in (torch, steppe):
        layers = t.nn.Conv1d(3, 8, 3), t.nn.BatchNorm1d(8), t.nn.GroupNorm(2, 8), t.nn.PReLU()
        model = t.nn.Sequential(*layers, t.nn.LayerNorm(6), t.nn.Flatten(), t.nn.Linear(48, 4))
        torch.manual_seed(0)
        for p in model.parameters():
            p.data = t.tensor(torch.randn(*p.shape).tolist()) / 2
        with t.autocast("cpu"):
            logits = model(t.tensor(torch.randn(16, 3, 8).tolist()))
            loss = t.nn.functional.cross_entropy(logits, t.arange(16) % 4)
        loss.backward()
        assert (logits.dtype, loss.dtype) == (t.bfloat16, t.float32)
        results.append([torch.tensor(x.tolist()) for x in (loss, *gradients(model))])
    torch.testing.assert_close(*results, rtol=3e-2, atol=3e-2)


def test_the_backward_pass_casts_nothing():
    x = steppe.randn(8, 8, requires_grad=True)
    (want,) = steppe.autograd.grad((x @ x).sum(), x)
    loss = (x @ x).sum()
    with steppe.autocast("cpu"):
        loss.backward()
        assert product_dtype(steppe) == "bfloat16"
    assert steppe.equal(x.grad, want)


def test_no_cast_of_a_weight_is_stale():
    layer, x = nn.Linear(2, 1, bias=False), steppe.ones(2)
    with steppe.autocast("cpu"):
        for value in (1, 2):
            layer.weight.data.fill_(value)
            assert layer(x).item() == 2 * value


@pytest.mark.parametrize("cast", [False, True])
def test_a_custom_function_keeps_its_settings(cast):
    def run(t):
        seen = []

        class Double(t.autograd.Function):
            @staticmethod
            @t.amp.custom_fwd(device_type="cpu", cast_inputs=t.float32 if cast else None)
            def forward(ctx, x):
                seen.append((x.dtype == t.float32, product_dtype(t)))
                return x * 2

            @staticmethod
            @t.amp.custom_bwd(device_type="cpu")
            def backward(ctx, grad):
                seen.append(product_dtype(t))
                return grad * 2

        x = t.ones(2, dtype=t.bfloat16, requires_grad=True)
        for enabled in (True, False):
            with t.autocast("cpu", enabled=enabled):
                y = Double.apply(x)
            y.sum().backward()
        return seen, x.grad.tolist()

    assert run(steppe) == run(torch)


def test_a_plan_follows_the_autocast_around_it_and_the_weights():
    def scenario(compile):
        model = perceptron()
        run = compile(model)
        for dtype in (steppe.bfloat16, None, steppe.float16, steppe.bfloat16):
            for x in batches(5, 8, calls=4):
                with steppe.autocast("cpu", dtype, dtype is not None):
                    y = run(x)
                model.zero_grad()
                y.sum().backward()
                model[0].weight.data.mul_(-1.5)
                yield y, gradients(model)

    assert_replays(scenario, at_least=10, tolerance=2e-2)


@pytest.mark.parametrize("shared", [False, True])
def test_a_step_with_autocast_inside_replays(shared):
    def scenario(compile):
        model, context = perceptron(), steppe.autocast("cpu")
        optimizer = steppe.optim.SGD(model.parameters(), lr=0.1)
        scaler = amp.GradScaler(enabled=False)

        @compile
        def step(x):
            optimizer.zero_grad()
            with context if shared else steppe.autocast("cpu", dtype=steppe.bfloat16):
                y = model(x)
                loss = F.mse_loss(y, x[:, :4])
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return y.detach(), loss.detach()

        for x in batches(5, 8):
            yield step(x)

    assert_replays(scenario, tolerance=2e-2)


@like_pytorch
def test_the_scaler_skips_overflows_and_adapts(t):
    p = t.nn.Parameter(t.ones(70))
    optimizer, seen = t.optim.SGD([p], lr=0.5), []
    scaler = t.amp.GradScaler("cpu", init_scale=8.0, growth_interval=2)
    for i, factor in enumerate([1, 1, float("inf"), 1, float("nan"), 1, 1, 3e38, 1]):
        optimizer.zero_grad()
        scaler.scale(p[33] * factor + p[0]).backward()
        if i % 2:
            scaler.unscale_(optimizer)
            seen.append(raised(scaler.unscale_, optimizer))
        scaler.step(optimizer)
        seen.append(raised(scaler.step, optimizer))
        scaler.update()
        seen.append((p.tolist(), scaler.state_dict()))
    other = t.amp.GradScaler("cpu")
    other.load_state_dict(scaler.state_dict())
    return seen, other.state_dict()


@pytest.mark.parametrize("whole", [False, True])
def test_the_scaler_in_a_compiled_function(whole):
    def scenario(compile):
        p = nn.Parameter(steppe.ones(3))
        optimizer, scaler = steppe.optim.SGD([p], lr=0.1), amp.GradScaler("cpu", growth_interval=1)

        @compile
        def step(x):
            optimizer.zero_grad()
            scaler.scale((p * x).sum()).backward()
            if whole:
                scaler.step(optimizer)
                scaler.update()

        for x in batches(3):
            step(x)
            if not whole:
                scaler.step(optimizer)
                scaler.update()
            yield p, scaler.get_scale()

    (assert_falls_back if whole else assert_replays)(scenario)
