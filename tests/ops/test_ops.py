"""Runs every check on every record in the table of ops.

On the CPU the oracle is PyTorch. With `--device cuda` it is steppe's own CPU back end, so that a
GPU machine needs no PyTorch. A case that support/cuda_refusals.py lists must then be refused.
"""

import contextlib
import importlib
from dataclasses import dataclass, replace
from types import ModuleType

import pytest

import steppe
from ops import Input, all_ops
from ops._record import LAYOUTS, Literal
from steppe.autograd import gradcheck, gradgradcheck
from support.cuda_refusals import missing_feature, refusal_of
from support.harness import (
    SIMD_TARGETS,
    Case,
    Trial,
    assert_close,
    inputs_of,
    map_leaves,
    noting,
    simd,
    to_numpy,
)
from support.oracle import REFUSALS, Expected

OPS = all_ops()


def for_each_op(applies=lambda op: True):
    chosen = [op for op in OPS if applies(op)]
    return pytest.mark.parametrize("op", chosen, ids=[op.name for op in chosen])


def with_gradients(case):
    return case if "gradients" in case.op.skip else case.with_gradients()


def lacks_for(case, device):
    return device != "cpu" and missing_feature(case)


@dataclass
class Judge:
    """Holds steppe on one device to an oracle."""

    oracle: ModuleType
    device: str

    def targets(self):
        if self.device == "cpu":
            return [(target, simd(target)) for target in SIMD_TARGETS]
        return [(self.device, contextlib.nullcontext())]

    def agrees(self, case, may_refuse=True):
        with noting(case):
            try:
                expected = Expected(case, self.oracle, narrow_terms=self.device != "cpu")
            except REFUSALS as error:
                if not may_refuse:
                    raise
                # Where the oracle only lacks a kernel for the dtype, steppe may have one.
                if "not implemented for" not in str(error) or self.device != "cpu":
                    self.refuses(case, REFUSALS)
                return
            if feature := lacks_for(case, self.device):
                with pytest.raises(NotImplementedError, match=refusal_of(feature)):
                    Trial(case, steppe, self.device).call()
                return
        for name, target in self.targets():
            with target, noting(case, name):
                expected.check(Trial(case, steppe, self.device).outcome())

    def refuses(self, case, kind):
        trial = Trial(case, steppe, self.device)
        before = [to_numpy(base) for base in trial.bases]
        may_lack = lacks_for(case, self.device)
        try:
            trial.outcome()
        except REFUSALS as error:
            if not (may_lack if "no CUDA kernel" in str(error) else isinstance(error, kind)):
                raise
            assert str(error), "the error has no message"
            if "found by an earlier CUDA kernel" in str(error):
                return  # that kernel has written at the valid indices
        else:
            raise AssertionError(f"did not raise {kind}")
        for base, array in zip(trial.bases, before):
            assert_close(to_numpy(base), array, 0, "an operand of a refused call")


@pytest.fixture(scope="module")
def judge(device):
    if device != "cpu":
        return Judge(steppe, device)
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)
    return Judge(torch, device)


def test_names_are_unique():
    names = [op.name for op in OPS]
    assert not {name for name in names if names.count(name) > 1}


@for_each_op()
def test_values_in_every_dtype(op, judge):
    for sample in op.samples:
        for dtype in op.dtypes:
            judge.agrees(Case(op, sample, dtype), may_refuse=dtype != op.dtypes[0])


@for_each_op(lambda op: "gradients" not in op.skip and "float32" in op.dtypes)
def test_gradients(op, judge):
    for sample in op.samples:
        for dtype in op.dtypes:
            case = Case(op, sample, dtype).with_gradients()
            if case.wanted:
                judge.agrees(case)
            if len(case.wanted) > 1 and dtype == op.dtypes[0]:
                for alone in case.wanted:
                    judge.agrees(replace(case, wanted=(alone,)))


@for_each_op(lambda op: any(map(inputs_of, op.samples)))
def test_every_layout(op, judge):
    layouts = [layout for layout in LAYOUTS if layout not in op.skip]
    for layout in layouts:
        for sample in op.samples:
            case = with_gradients(Case(op, sample, op.dtypes[0], layout))
            judge.agrees(case)
            if len(inputs_of(sample)) > 1:
                judge.agrees(replace(case, laid_out=0))
                judge.agrees(replace(case, laid_out=1))
        for dtype in op.dtypes[1:]:
            judge.agrees(Case(op, op.samples[0], dtype, layout))


@for_each_op(lambda op: "degenerate" not in op.skip and inputs_of(op.samples[0]))
def test_empty_and_0d_inputs(op, judge):
    sample = op.samples[0]
    first = inputs_of(sample)[0].shape

    def empty_batch(shape):
        return (0, *shape[1:]) if shape and shape[:1] == first[:1] else shape

    for reshape in (empty_batch, lambda shape: ()):

        def resize(leaf, reshape=reshape):
            return replace(leaf, shape=reshape(leaf.shape)) if isinstance(leaf, Input) else leaf

        judge.agrees(with_gradients(Case(op, map_leaves(resize, sample), op.dtypes[0])))


@for_each_op(
    lambda op: "float64" in op.dtypes and not {"gradients", "finite_differences"} & {*op.skip}
)
def test_finite_differences(op, device):
    for sample in op.samples:
        case = Case(op, sample, "float64").with_gradients()
        specs = inputs_of(sample)
        if not case.wanted or any(isinstance(specs[i], Literal) for i in case.wanted):
            continue
        if any(specs[i].dtype not in (None, "float64") for i in case.wanted):
            continue
        if lacks_for(case, device):
            continue
        trial = Trial(case, steppe, device)

        def call(*bases, trial=trial):
            # The op may write to an input that has no gradient, such as a running mean.
            outputs = trial.call([base if base.requires_grad else base.clone() for base in bases])
            return tuple(filter(trial.is_tensor, outputs))

        with noting(case):
            assert gradcheck(call, trial.bases, fast_mode=True, atol=1e-6, rtol=1e-5)
            if "second_derivatives" not in op.skip:
                assert gradgradcheck(call, trial.bases, fast_mode=True, atol=1e-6, rtol=1e-5)


@for_each_op(lambda op: op.errors)
def test_errors(op, judge):
    for sample in op.errors:
        case = Case(op, sample, op.dtypes[0])
        with noting(case):
            with pytest.raises(REFUSALS) as raised:
                Trial(case, judge.oracle).call()
            judge.refuses(case, next(kind for kind in REFUSALS if isinstance(raised.value, kind)))
