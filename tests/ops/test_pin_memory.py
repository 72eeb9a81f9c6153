"""Factories take `pin_memory`, which changes nothing."""

import pytest

import steppe

LIKE = ["empty_like", "ones_like", "rand_like", "randn_like", "zeros_like"]
WINDOWS = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window"]
SIZED = ["arange", "empty", "eye", "ones", "rand", "randn", "randperm", "zeros", *WINDOWS]
X = steppe.ones(3)
CALLS = {
    **{name: (getattr(steppe, name), 3) for name in SIZED},
    **{name: (getattr(steppe, name), X) for name in LIKE},
    **{name: (getattr(X, name), 3) for name in ["new_empty", "new_ones", "new_zeros"]},
    "empty_strided": (steppe.empty_strided, [3], [1]),
    "full": (steppe.full, [3], 2),
    "full_like": (steppe.full_like, X, 2),
    "linspace": (steppe.linspace, 0, 1, 3),
    "logspace": (steppe.logspace, 0, 1, 3),
    "new_full": (X.new_full, [3], 2),
    "normal": (steppe.normal, 0.0, 1.0, [3]),
    "randint": (steppe.randint, 5, [3]),
    "randint_like": (steppe.randint_like, X, 5),
    "scalar_tensor": (steppe.scalar_tensor, 2),
    "tensor": (steppe.tensor, [1, 2]),
    "tril_indices": (steppe.tril_indices, 2, 2),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_factory_takes_pin_memory(name):
    factory, *arguments = CALLS[name]
    for pins in (False, True):
        made = factory(*arguments, pin_memory=pins)
        assert made.shape == factory(*arguments).shape and not made.is_pinned()
    if steppe.cuda.is_available():
        assert factory(*arguments, device="cuda", pin_memory=False).is_cuda
        with pytest.raises(RuntimeError, match="pin_memory needs a tensor on the CPU"):
            factory(*arguments, device="cuda", pin_memory=True)


def test_other_ops_refuse_pin_memory():
    with pytest.raises(TypeError, match="pin_memory"):
        steppe.sin(X, pin_memory=True)
