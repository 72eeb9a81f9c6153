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
