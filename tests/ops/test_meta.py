"""On the meta device every op gives the CPU's shapes, dtypes and strides, or says why it cannot."""

import warnings

import pytest

import steppe
from ops import all_ops
from support.harness import Case, Trial, noting

OPS = all_ops()
# These read values, or give a shape that depends on them.
NEED_VALUES = set()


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
    for dtype in {op.dtypes[0], op.dtypes[-1]}:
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


@pytest.mark.parametrize("part", range(8))
def test_every_op(part):
    for op in OPS[part::8]:
        check(op)
