"""Checks one case's results against PyTorch's, and times it beside PyTorch and beside its twin."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import steppe
from benchmarks.timing import best_seconds
from support.harness import TOLERANCES, dtype_name, to_numpy

from .cases import Arrays, Call, Case, without_backward

NEAR, FAR, CLIFF = 1.1, 1.5, 3.0


@dataclass
class Measurement:
    number: int
    family: str
    case: str
    ours: float = math.nan
    pytorch: float = math.nan
    twin: float = math.nan
    fault: str = ""

    @property
    def speedup(self) -> float:
        return self.pytorch / self.ours

    @property
    def cliff(self) -> float:
        return self.ours / self.twin

    @property
    def is_suspect(self) -> bool:
        return self.speedup < 1 / NEAR or self.cliff > CLIFF


@contextlib.contextmanager
def threads_for(case: Case) -> Iterator[None]:
    usual = steppe.get_num_threads()
    try:
        for library in (steppe, torch):
            library.set_num_threads(4 * len(os.sched_getaffinity(0)) if case.crowded else usual)
        yield
    finally:
        for library in (steppe, torch):
            library.set_num_threads(usual)


def _errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """As shares of the largest finite value, or of 1. Unequal NaNs and infinities are infinite."""
    with np.errstate(all="ignore"):
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=1))
        errors = np.nan_to_num(np.abs(got - want) / scale, nan=np.inf, posinf=np.inf)
    return np.where((got == want) | np.isnan(got) & np.isnan(want), 0, errors)


def _to_check(case: Case, call: Call) -> list[Any]:
    # At values that are not ordinary, and at ties, gradients are a matter of convention.
    has_ties = case.layout == "expanded" or case.dtype in ("float16", "bfloat16")
    is_conventional = case.values != "ordinary" or (has_ties and case.family == "sort")
    # PyTorch's running mean turns an infinity into NaN.
    has_wrong_mean = case.op.name in ("var_mean", "std_mean") and case.values == "infinite"
    results = (
        call.results[:1] if case.op.name.endswith(".values") or has_wrong_mean else call.results
    )
    return results + ([] if is_conventional else call.gradients)


def find_fault(arrays: Arrays, ours: Call, theirs: Call) -> str:
    """Each element must be near PyTorch's, or about as near to float64's as PyTorch's worst is."""
    case, precise = arrays.case, None
    for i, (got, want) in enumerate(zip(_to_check(case, ours), _to_check(case, theirs))):
        if got is None or want is None:
            if any(each is not None and bool(each.any()) for each in (got, want)):
                return f"result {i} is missing on one side"
            continue
        if (tuple(got.shape), dtype_name(got)) != (tuple(want.shape), dtype_name(want)):
            return f"result {i} is {got.dtype} {tuple(got.shape)}, not {want.dtype} {want.shape}"
        allowed = 4 * max(case.op.tolerance, 1) * TOLERANCES.get(dtype_name(want), 0)
        allowed = max(allowed, 4 * TOLERANCES.get(case.dtype, 0)) if allowed else 0
        got, want = to_numpy(got), to_numpy(want)
        if case.family == "random" or np.array_equal(got, want):
            continue
        if want.dtype.kind != "f":
            return f"result {i} differs in {np.count_nonzero(got != want)} elements"
        differs = _errors(got, want) > allowed
        if case.values == "huge":  # PyTorch may overflow on the way to a finite result
            differs &= np.isfinite(want) | ~np.isfinite(got)
        if not differs.any():
            continue
        precise = precise or _to_check(case, Call(arrays, torch, widen=True))
        exact = to_numpy(precise[i])
        # Beyond the dtype's range the right answer is infinite, where PyTorch may give NaN.
        exact = np.where(abs(exact) > np.finfo(want.dtype).max, np.copysign(np.inf, exact), exact)
        their_errors = _errors(want, exact)
        allowed = max(allowed, 2 * their_errors[np.isfinite(their_errors)].max(initial=0))
        if (worst := _errors(got, exact)[differs].max()) > allowed:
            return f"result {i} is off by {worst:.1e}"
    return ""


def measure(number: int, case: Case, twin: Case, is_rerun: bool = False) -> Measurement | None:
    """None if PyTorch refuses the case. A rerun takes longer, and does not check the results."""
    found = Measurement(number, case.family, str(case))
    arrays = Arrays(case)
    with threads_for(case):
        try:
            theirs = Call(arrays, torch)
        except (RuntimeError, ValueError, TypeError):
            if not case.backward:
                return None
            return measure(number, without_backward(case), without_backward(twin), is_rerun)
        try:
            ours = Call(arrays, steppe)
        except Exception as error:
            found.fault = f"{type(error).__name__}: {error}"
            return found
    if not is_rerun:
        found.fault = find_fault(arrays, ours, theirs)
    effort = {"rounds": 12, "burst": 0.002, "most": 0.4}
    if not is_rerun:
        effort = {"rounds": 3, "burst": 0.0007, "most": 0.05}
    twins = {} if twin == case else {"twin": Call(Arrays(twin), steppe).run}
    with threads_for(case):
        calls = {"ours": ours.run, "pytorch": theirs.run, **({} if case.crowded else twins)}
        best = best_seconds(calls, **effort)
    if case.crowded:
        best |= best_seconds(twins, **effort)
    found.ours, found.pytorch = best["ours"], best["pytorch"]
    found.twin = best.get("twin", found.ours)
    return found
