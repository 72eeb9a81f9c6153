"""Helpers for the tests of matrix products and convolutions."""

import contextlib

import numpy as np

import steppe
from support.harness import lay_out

LAYOUTS = ["contiguous", "transposed", "sliced", "padded", "channels_last"]


def whole_numbers(shape, seed):
    """Small enough that sums of their products are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype("float64")


def tensor_of(array, dtype, layout="contiguous"):
    base, view = lay_out(array if "float" in dtype else array.astype("int64"), layout)
    return view(steppe.from_numpy(np.array(base, order="C")).to(getattr(steppe, dtype)))


def on_threads(work):
    """The results of `work()` on one thread and on several."""
    before = steppe.get_num_threads()
    try:
        for count in (1, 2, 3, 7):
            steppe.set_num_threads(count)
            yield work()
    finally:
        steppe.set_num_threads(before)


@contextlib.contextmanager
def on_unit(name):
    """Chooses what multiplies bfloat16."""
    before = steppe._C._set_bfloat16_unit(name)
    try:
        yield
    finally:
        steppe._C._set_bfloat16_unit(before)
