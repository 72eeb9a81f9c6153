"""Which kernels flush subnormals, in each setting and on every thread."""

import numpy as np
import pytest

import steppe

pytestmark = pytest.mark.usefixtures("simd_target")


@pytest.fixture(params=[None, True, False], ids=["default", "flush", "ieee"])
def mode(request):
    """Runs the test in each setting, and then checks that the caller's own mode is as it was."""
    threads = steppe.get_num_threads()
    steppe.set_num_threads(3)
    assert steppe.set_flush_denormal(request.param) is True
    yield request.param
    numpy_result = np.full(8, 1e-30, np.float32) * np.float32(1e-10)
    steppe.set_flush_denormal(None)
    steppe.set_num_threads(threads)
    assert numpy_result.view(np.int32).all()


def tiny(dtype):
    """A power of two, so that its small multiples are exact."""
    return float(np.finfo(dtype).smallest_normal) / 256


def full(shape, value, dtype="float32"):
    return steppe.from_numpy(np.full(shape, value, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW"])
def test_optimizer_steps_flush_tiny_weights_only_when_asked(optimizer, dtype, mode):
    weight = full(1 << 18, tiny(dtype), dtype).requires_grad_()
    weight.grad = full(1 << 18, tiny(dtype), dtype)
    options = {"momentum": 0.9} if optimizer == "SGD" else {"eps": 1.0}
    stepper = getattr(steppe.optim, optimizer)([weight], lr=0.25, **options)
    for _ in range(2):
        stepper.step()
    average = stepper.state[weight]["momentum_buffer" if optimizer == "SGD" else "exp_avg"]
    for tensor in weight, average:
        assert (tensor.detach().numpy() != 0).mean() == (mode is not True)


def test_other_ops_flush_only_when_asked(mode):
    steppe.ones(200, 200) @ steppe.ones(200, 200)  # workers that have just flushed
    x = full((64, 8192), tiny("float32"))
    for result, factor in (x * 2, 2), (x + x, 2), (x.sum(0), 64):
        np.testing.assert_array_equal(result.numpy(), 0 if mode else factor * tiny("float32"))
    np.testing.assert_array_equal(x.clone().numpy(), tiny("float32"))


def test_the_setting_can_be_taken_back(mode):
    x, ones = full((4, 4), tiny("float32")), steppe.ones(4, 4)
    assert steppe.set_flush_denormal(None)
    assert (x @ ones).numpy().all()
    assert (x * 2).numpy().all()
