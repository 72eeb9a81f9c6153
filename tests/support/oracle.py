"""Holds the outcome of a case to an oracle's: the same structure, and about the same accuracy.

The exact result is the oracle's in float64, from the same rounded inputs. Each element has a bound
of its own on its distance from that, so a large element excuses nothing in a small one. The bound
is the sum of three parts:

- Twice the oracle's own error at that element. One run may be right by luck, so this is the worst
  over neighbouring inputs too.
- A few roundings of the element.
- What a few roundings of the inputs would do to the element. Where a sum cancels, this keeps the
  size of its terms, in whichever order they are added. For 16-bit floats these are roundings of
  float32, in which their sums must be kept.

The bound only grows with each further run of the oracle, so the runs stop once it is met.
"""

import contextlib
from dataclasses import replace
from functools import cached_property

import numpy as np

from ops import FLOATS
from support.harness import NARROW_FLOATS, Nudge, Result, Trial, inputs_of

REFUSALS = (IndexError, ValueError, TypeError, OverflowError, RuntimeError)
# The largest relative error of one rounding, and the smallest positive number.
ROUNDING = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
SMALLEST = {"float64": 2.0**-1074, "float32": 2.0**-149, "float16": 2.0**-24, "bfloat16": 2.0**-133}
STORED_ROUNDINGS = 2  # in the dtype itself
FLOAT32_ROUNDINGS = 6  # in the arithmetic, which is float32 for 16-bit floats too
# In float64 the reference is itself a rounded result, and at times the worse of the two.
FLOAT64_ROUNDINGS = 24
ROUNDS = 64
# A probe is far below float32's rounding and far above float64's. An element that it moves by JUMP
# sits on a kink or a tie, where the oracle's convention holds and no rounding is to blame.
PROBE, JUMP = 2.0**-40, 2.0**-20


class Expected:
    """What an oracle, which is a library, makes of a case. Raises if the oracle refuses it.

    `narrow_terms` lets terms be rounded to a 16-bit dtype before they are added. That is for a GPU,
    whose libraries do so: a convolution is stored before it meets its bias, for one.
    """

    def __init__(self, case, oracle, narrow_terms=False):
        self.case, self.oracle, self.narrow_terms = case, oracle, narrow_terms
        self.outcome = self.run(case)
        # Nothing is more exact than the oracle's float64, unless the record has a definition.
        self._has_reference = case.dtype != "float64" or case.op.definition is not None
        self._errors, self._sensitivities = {}, {}
        self._refinements = self._refine()

    def run(self, case, **options):
        return Trial(case, self.oracle, **options).outcome()

    def check(self, got):
        assert got.keys() == self.outcome.keys(), f"got {list(got)}, not {list(self.outcome)}"
        for name, want in self.outcome.items():
            actual = got[name]
            assert type(actual) is type(want), f"{name} is {actual!r}, not {want!r}"
            if isinstance(want, Result):
                self._check_structure(name, actual, want)
                self._check_values(name, actual.values, want)
            elif isinstance(want, np.ndarray) or actual != want:
                np.testing.assert_equal(actual, want, err_msg=name)

    def _check_structure(self, name, got, want):
        assert got.dtype == want.dtype, f"{name} is {got.dtype}, not {want.dtype}"
        shape, wanted_shape = got.values.shape, want.values.shape
        assert shape == wanted_shape, f"{name} has shape {shape}, not {wanted_shape}"
        if name.startswith("output"):
            assert got.requires_grad == want.requires_grad, f"{name}: requires_grad differs"
            if "strides" not in self.case.op.skip:
                assert got.strides == want.strides, (
                    f"{name} has strides {got.strides}, not {want.strides}"
                )

    @np.errstate(all="ignore")
    def _check_values(self, name, got, want):
        if got.tobytes() == want.values.tobytes():
            return
        is_exact = self.case.op.tolerance == 0 and not name.startswith("gradient")
        if is_exact or want.dtype not in FLOATS:
            np.testing.assert_array_equal(got, want.values, err_msg=name)
            return
        got, theirs = got.astype(float), want.values.astype(float)
        # What is within the floor of the oracle's result is within the bound of the exact one.
        wrong = ~(_same(got, theirs) | (np.abs(got - theirs) <= self._floor(name, theirs)))
        if not wrong.any():
            return
        exact = self._exact[name].values.astype(float)
        wrong &= ~_same(got, exact)
        error, floor = np.abs(got - exact), self._floor(name, exact)
        while True:
            bound = floor + self._margin(name)
            wrong &= ~(error <= bound)
            if not wrong.any():
                return
            if not next(self._refinements, False):
                break
        at = np.unravel_index(np.where(wrong, error / bound, 0).argmax(), got.shape)
        raise AssertionError(
            f"{name} is wrong in {wrong.sum()} of {wrong.size} elements. At {list(map(int, at))} "
            f"it is {got[at]}, the oracle has {theirs[at]}, and float64 has {exact[at]}: the error "
            f"is {error[at] / bound[at]:.3g} times the bound of {bound[at]:.3g}"
        )

    def _dtype(self, name):
        """The least precise of the floats that a result passes through."""
        inputs = [spec.dtype or self.case.dtype for spec in inputs_of(self.case.sample)]
        return max([self.outcome[name].dtype, *inputs], key=lambda dtype: ROUNDING.get(dtype, 0))

    def _computed_roundings(self, dtype):
        if dtype == "float64":
            share = FLOAT64_ROUNDINGS * ROUNDING["float64"]
        else:
            share = FLOAT32_ROUNDINGS * ROUNDING["float32"]
        return max(self.case.op.tolerance, 1) * share

    def _floor(self, name, values):
        dtype = self._dtype(name)
        share = STORED_ROUNDINGS * ROUNDING[dtype] + self._computed_roundings(dtype)
        return share * _finite(np.abs(values)) + SMALLEST[dtype]

    def _margin(self, name):
        dtype = self._dtype(name)
        error = self._errors.get(name, 0)
        if dtype == "float64" and not self._has_reference:
            # The error in float32 tells how many roundings the oracle's formula loses. The
            # reference is off by that much as well.
            error = 1.5 * error * ROUNDING["float64"] / ROUNDING["float32"]
        share = self._computed_roundings(dtype)
        if self.narrow_terms and dtype in NARROW_FLOATS:
            share += STORED_ROUNDINGS * ROUNDING[dtype]
        return 2 * error + share * self._sensitivities.get(name, 0)

    @cached_property
    def _exact(self):
        return self._run_in_float64(self.case)

    def _run_in_float64(self, case, **options):
        if case.op.definition:
            case = replace(case, op=replace(case.op, call=case.op.definition))
        before = self.oracle.get_default_dtype()
        self.oracle.set_default_dtype(self.oracle.float64)  # for the floats that integers give
        try:
            return self.run(case, widen=True, **options)
        finally:
            self.oracle.set_default_dtype(before)

    def _refine(self):
        """Runs the oracle again at each step, and notes what that shows."""
        case = self.case
        if self._has_reference:
            self._note_errors(self.outcome, self._exact)
            yield True
        else:
            case = replace(case, dtype="float32")
        step = max(2 * ROUNDING.get(case.dtype, 0), 2.0**-10)
        for seed in range(ROUNDS):
            # A nudge may take an input out of the op's domain.
            with contextlib.suppress(*REFUSALS):
                self._note_sensitivities(self._run_in_float64(self.case, probe=Nudge(PROBE, seed)))
            yield True
            if seed >= 3:  # probes are cheaper, and a few of them settle most sums
                near = Nudge(step * (1 + seed / ROUNDS), seed)
                with contextlib.suppress(*REFUSALS):
                    rounded = self.run(case, neighbour=near)
                    self._note_errors(rounded, self._run_in_float64(case, neighbour=near))
                yield True

    def _note_errors(self, rounded, exact):
        for name, error in self._differences(rounded, exact):
            if self._has_reference or self._dtype(name) == "float64":
                self._errors[name] = np.maximum(self._errors.get(name, 0), error)

    def _note_sensitivities(self, probed):
        for name, change in self._differences(probed, self._exact):
            sensitivity = np.where(change < JUMP, change / PROBE, 0)
            self._sensitivities[name] = np.maximum(self._sensitivities.get(name, 0), sensitivity)

    def _differences(self, one, other):
        for name, result in self.outcome.items():
            if isinstance(result, Result) and result.dtype in FLOATS:
                left, right = one[name].values, other[name].values
                if left.shape == right.shape == result.values.shape:
                    yield name, _finite(np.abs(left - right))


def _same(a, b):
    return (a == b) | np.isnan(a) & np.isnan(b)


def _finite(array):
    """An infinity or a NaN excuses nothing."""
    return np.where(np.isfinite(array), array, 0)
