"""By default, the flush in an optimizer's step does not show in the parameters."""

import numpy as np
import pytest
import torch

import steppe

pytestmark = pytest.mark.usefixtures("simd_target")

# With round shares, a subnormal moment would often fall on a tie.
SHARE = 0.5**0.5
BETAS = {"betas": (SHARE, 0.999**0.5)}
RULES = [
    ("SGD", {"lr": 0.5}),
    ("SGD", {"lr": 1e6, "momentum": SHARE, "nesterov": True}),
    ("SGD", {"lr": 0.1, "momentum": SHARE, "weight_decay": 0.125}),
    *(("Adam", {"eps": eps, **BETAS}) for eps in (1e-8, 1e-15, 1e-21, 1e-30, 1e-40)),
    ("Adam", {"eps": 1e-20, "amsgrad": True, "weight_decay": 0.125, **BETAS}),
    ("AdamW", {"lr": 0.1, **BETAS}),
    ("RMSprop", {"momentum": SHARE}),
    ("RMSprop", {"eps": 1e-30, "alpha": SHARE}),
    ("Adagrad", {"eps": 1e-30}),
    ("Adadelta", {}),
    ("Adadelta", {"eps": 1e-37}),
]


def steps(t, name, options, start, grads, keeps_float32=False):
    """The parameter after each step."""
    parameter, path = t.tensor(start), []
    optimizer = getattr(t.optim, name)([parameter], **options)
    for grad in grads:
        parameter.grad = t.tensor(grad)
        optimizer.step()
        for tensor in (parameter, *optimizer.state[parameter].values()) if keeps_float32 else ():
            tensor.copy_(tensor.float())
        path.append(parameter.numpy().copy())
    return np.array(path)


def assert_within_rounding(got, want, start):
    limits = np.finfo(got.dtype)
    size = np.maximum.accumulate(abs(want)) + abs(start)
    error = 16 * limits.eps * size + 2 * float(limits.smallest_subnormal)
    np.testing.assert_array_less(abs(got - want), error)


def of_every_size(dtype, run, options):
    """Parameters and gradients from ordinary to zero, in runs of one size. They never cancel."""
    rng, least = np.random.default_rng(0), np.log10(np.finfo(dtype).smallest_subnormal)

    def sizes():
        chosen = 10 ** rng.uniform(least, 0, 600) * (rng.random(600) < 0.8)
        return np.repeat(chosen, run)[:-3]

    start, size = sizes() * (1 if "weight_decay" in options else -1), sizes()
    grads = [size * rng.uniform(1, 2, len(size)) * (step != 2) for step in range(4)]
    return start.astype(dtype), np.array(grads, dtype)


@pytest.mark.parametrize(("name", "options"), RULES, ids=str)
@pytest.mark.parametrize("run", [1, 32])
def test_float32_steps_are_those_of_float64_rounded(name, options, run):
    start, grads = of_every_size("float32", run, options)
    wide = start.astype("float64"), grads.astype("float64")
    want = steps(torch, name, options, *wide, keeps_float32=True)
    assert_within_rounding(steps(steppe, name, options, start, grads), want, start)


@pytest.mark.parametrize(("name", "options"), RULES, ids=str)
@pytest.mark.parametrize("run", [1, 16])
def test_float64_steps_are_those_without_flushing(name, options, run):
    start, grads = of_every_size("float64", run, options)
    options = {key: value**7 if key == "eps" else value for key, value in options.items()}
    steppe.set_flush_denormal(False)
    try:
        want = steps(steppe, name, options, start, grads)
    finally:
        steppe.set_flush_denormal(None)
    assert_within_rounding(steps(steppe, name, options, start, grads), want, start)


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
@pytest.mark.parametrize("gradient", [1e-18, 1e-21, 1e-24])
def test_the_first_step_is_the_learning_rate(name, gradient):
    start, grads = np.zeros(40, "float32"), np.full((1, 40), gradient, "float32")
    np.testing.assert_allclose(steps(steppe, name, {"eps": 1e-30}, start, grads), -1e-3, rtol=1e-5)


def test_a_centered_variance_that_underflows_gives_no_nan():
    start, grads = of_every_size("float32", 3, {})
    got, want = (steps(t, "RMSprop", {"centered": True}, start, grads) for t in (steppe, torch))
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-36)  # PyTorch's lr * grad underflows


def test_threads_change_no_bit():
    start, grads = of_every_size("float32", 211, {})
    threads, results = steppe.get_num_threads(), []
    try:
        for count in (1, 3):
            steppe.set_num_threads(count)
            results.append(steps(steppe, "Adam", {"eps": 1e-20}, start, grads).tobytes())
    finally:
        steppe.set_num_threads(threads)
    assert results[0] == results[1]
