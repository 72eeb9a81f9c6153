"""Tensors print as PyTorch's do."""

import math

import numpy as np
import pytest
import torch

import steppe

RNG = np.random.default_rng(0)
ARRAYS = [
    *(RNG.standard_normal(shape) for shape in [(), (3,), (30,), (2, 3), (2, 12), (2, 1, 2, 2)]),
    *(RNG.standard_normal(shape) for shape in [(1001,), (40, 40), (2, 600), (11, 10, 10)]),
    *(np.zeros(shape) for shape in [(0,), (2, 0), (0, 3, 1), (3,), (40,)]),
    np.arange(-20.0, 20),
    np.array([1.0, 2000]),
    np.array([1e9, 2e9]),
    np.array([1e-5, 2e-5]),
    np.array([0.5, 0, -100.25]),
    np.array([1.0, math.nan, -math.inf, -0.0]),
    np.array([0.5, math.nan, math.inf]),
    np.array([math.nan, math.inf]),
]
OPTIONS = [
    {},
    {"precision": 2},
    {"sci_mode": True},
    {"sci_mode": False},
    {"linewidth": 30},
    {"threshold": 5, "edgeitems": 1},
    {"threshold": 5, "edgeitems": 0},
    {"profile": "short"},
    {"profile": "full"},
]


@pytest.fixture(autouse=True)
def _default_options():
    yield
    for library in (steppe, torch):
        library.set_printoptions(profile="default")


def assert_prints_alike(make):
    # The libraries' names differ in length, so only the breaks between trailing notes may differ.
    def unwrapped(text):
        for note in ("dtype=", "requires_grad=", "grad_fn="):
            text = text.replace(f",\n       {note}", f", {note}")
        return text.replace("steppe.", "torch.")

    got, want = repr(make(steppe)), repr(make(torch))
    if "dtype=" in want:
        got, want = unwrapped(got), unwrapped(want)
    assert got == want


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_floats(options):
    for library in (steppe, torch):
        library.set_printoptions(**options)
    for array in ARRAYS:
        assert_prints_alike(lambda t, array=array: t.tensor(array, dtype=t.float32))


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int64", "int8", "bool"])
def test_dtypes(dtype):
    for array in (np.arange(-20, 20), np.zeros((0,)), np.zeros((0, 2)), np.array(3), np.eye(40)):
        assert_prints_alike(lambda t, array=array: t.tensor(array).to(getattr(t, dtype)))


def test_autograd_notes_wrap_with_the_line():
    for size in range(20):
        assert_prints_alike(lambda t, size=size: t.ones(size, requires_grad=True))
        assert_prints_alike(lambda t, size=size: t.ones(2, size, requires_grad=True) * 0.5)
    assert_prints_alike(lambda t: t.nn.Parameter(t.ones(2)))


def test_a_huge_view_is_summarised_without_reading_it_all():
    assert_prints_alike(lambda t: t.ones(1).expand(10**6, 10**6))


def test_bad_options_change_nothing():
    for options in ({"profile": "long"}, {"precision": 2, "edgeitems": -1}):
        with pytest.raises(ValueError, match="set_printoptions"):
            steppe.set_printoptions(**options)
    assert repr(steppe.tensor(0.5)) == "tensor(0.5000)"
