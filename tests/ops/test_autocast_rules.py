"""Under autocast, every op in the table casts what PyTorch casts, and nothing else.

The rules are the table in src/steppe/ops/autocast.cpp.
"""

import dataclasses
import warnings

import numpy as np
import pytest
import torch

import steppe
from ops import Input, all_ops
from support.harness import Case, Trial, dtype_name, leaves, map_leaves, noting, to_numpy
from support.oracle import REFUSALS

OPS = [op for op in all_ops() if "float32" in op.dtypes]


def mixed(sample):
    """Has the first floating input in bfloat16, as a layer's result would be."""
    inputs = [leaf for leaf in leaves(sample) if isinstance(leaf, Input) and not leaf.dtype]
    seen = []

    def narrow_first(leaf):
        if seen or not inputs or leaf is not inputs[0]:
            return leaf
        seen.append(leaf)
        return dataclasses.replace(leaf, dtype="bfloat16")

    return map_leaves(narrow_first, sample)


def outcome(case, library, enabled):
    """The dtype and values of each result, or None for a refusal."""
    trial = Trial(case, library)
    library.manual_seed(0)
    try:
        with warnings.catch_warnings(action="ignore"), library.autocast("cpu", enabled=enabled):
            results = trial.call()
    except REFUSALS:
        return None
    return [(dtype_name(x), to_numpy(x)) for x in results if isinstance(x, library.Tensor)]


def dtypes_of(results):
    return results and [dtype for dtype, _ in results]


def are_equal(a, b):
    return dtypes_of(a) == dtypes_of(b) and all(
        np.array_equal(x, y, equal_nan=True) for (_, x), (_, y) in zip(a or (), b or ())
    )


@pytest.mark.parametrize("op", OPS, ids=[op.name for op in OPS])
def test_casts_follow_pytorch(op):
    for sample in op.samples:
        cases = [Case(op, sample, dtype) for dtype in ("float32", "bfloat16", "float64")]
        for case in [*cases, Case(op, mixed(sample), "float32")]:
            theirs, their_plain = (outcome(case, torch, on) for on in (True, False))
            if theirs is None:
                continue
            ours, our_plain = (outcome(case, steppe, on) for on in (True, False))
            with noting(case):
                if dtypes_of(theirs) != dtypes_of(their_plain):
                    assert dtypes_of(ours) == dtypes_of(theirs)
                    continue
                assert dtypes_of(ours) == dtypes_of(our_plain)
                # Equal dtypes could hide a product that was rounded on the way.
                if "empty" not in op.name and are_equal(theirs, their_plain):
                    assert are_equal(ours, our_plain)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM", "projected"])
@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("state_dtype", ["float32", "bfloat16"])
def test_a_recurrent_layer_follows_the_dtype_of_its_state(name, packs, state_dtype):
    def dtypes(t):
        projects = name == "projected"
        layer = t.nn.LSTM(3, 4, proj_size=2) if projects else getattr(t.nn, name)(3, 4)
        x = t.ones(5, 2, 3)
        sizes = (2 if projects else 4, 4)
        h, c = (t.ones(1, 2, size, dtype=getattr(t, state_dtype)) for size in sizes)
        is_lstm = isinstance(layer, t.nn.LSTM)
        with warnings.catch_warnings(action="ignore"), t.autocast("cpu"):
            output, last = layer(
                t.nn.utils.rnn.pack_padded_sequence(x, [5, 3]) if packs else x,
                (h, c) if is_lstm else h,
            )
        return [dtype_name(y) for y in (output.data, *(last if is_lstm else [last]))]

    assert dtypes(steppe) == dtypes(torch)


def test_a_chunked_loss_has_gradients_for_operands_of_mixed_dtypes():
    steppe.manual_seed(0)
    x = steppe.randn(7, 4).bfloat16().requires_grad_()
    table, target = steppe.randn(5, 4, requires_grad=True), steppe.randint(5, (7,))
    found = []
    for options in (None, steppe.nn.LinearCrossEntropyOptions(batch_chunk_size=3)):
        with steppe.autocast("cpu"):
            loss = steppe.nn.functional.linear_cross_entropy(x, table, target, options=options)
        found.append(steppe.autograd.grad(loss, [x, table]))
    for whole, chunked in zip(*found):
        assert whole.dtype == chunked.dtype
        assert steppe.allclose(whole, chunked, rtol=2**-6, atol=2**-8)
