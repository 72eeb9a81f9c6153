"""On the meta device every op gives the CPU's shapes, dtypes and strides, or says why it cannot."""

import warnings

import numpy as np
import pytest

import steppe
from ops import all_ops
from support.harness import Case, Trial, inputs_of, noting, to_numpy

OPS = all_ops()
# These read values, or give a shape that depends on them.
NEED_VALUES = {
    *("item", "tolist", "cpu", "equal", "allclose", "nonzero", "argwhere", "where.positions"),
    *("masked_select", "getitem.mask", "setitem.mask", "setitem.augmented", "index_put"),
    *("index_put_", "nanmedian", "unique", "unique_consecutive", "bincount", "one_hot"),
    *("repeat_interleave", "repeat_interleave.indices", "linalg.lstsq by singular values"),
    "grouped_mm",
}


def described(item):
    if not isinstance(item, steppe.Tensor):
        return item
    pairs = zip(item.shape, item.stride())
    strides = [stride for size, stride in pairs if size > 1 and item.numel()]
    return item.shape, item.dtype, strides, item.requires_grad


def descriptions(case, device):
    trial = Trial(case, steppe, device)
    outputs = trial.call()
    ends = [x for x in outputs if isinstance(x, steppe.Tensor) and x.requires_grad]
    grads = []
    if ends and case.wanted:
        wanted = [trial.bases[i] for i in case.wanted]
        seeds = [steppe.ones_like(end) for end in ends]
        grads = steppe.autograd.grad(ends, wanted, seeds, allow_unused=True)
    assert all(grad is None or grad.device.type == device for grad in grads)
    return [described(x) for x in outputs], [x if x is None else x.shape for x in grads]


def cases_of(op):
    for dtype in dict.fromkeys([op.dtypes[0], op.dtypes[-1]]):
        for sample in op.samples:
            case = Case(op, sample, dtype)
            yield case if "gradients" in op.skip else case.with_gradients()


def check(op):
    for case in cases_of(op):
        with noting(case), warnings.catch_warnings(action="ignore"):
            try:
                expected = descriptions(case, "cpu")
            except (RuntimeError, TypeError, ValueError, IndexError):
                continue
            try:
                assert descriptions(case, "meta") == expected
            except (RuntimeError, TypeError) as error:
                if op.name not in NEED_VALUES or "meta tensor" not in str(error):
                    raise


def test_a_meta_operand_never_gives_values_on_the_cpu():
    for op in OPS:
        case = Case(op, op.samples[0], op.dtypes[0])
        for moved in range(len(inputs_of(case.sample))):
            trial = Trial(case, steppe)
            bases = [x.to("meta") if i == moved else x for i, x in enumerate(trial.bases)]
            with noting(case, f"input {moved}"), warnings.catch_warnings(action="ignore"):
                try:
                    outputs = trial.call(bases)
                except (RuntimeError, TypeError, ValueError, IndexError):
                    continue
                # What came without reading the meta operand must be what comes with its values.
                for found, wanted in zip(outputs, Trial(case, steppe).call()):
                    if isinstance(found, steppe.Tensor) and found.is_cpu:
                        np.testing.assert_array_equal(to_numpy(found), to_numpy(wanted))


@pytest.mark.parametrize("part", range(8))
def test_every_op(part):
    for op in OPS[part::8]:
        check(op)
