"""The rule that the table of ops is judged by rejects wrong answers, and allows rounding."""

import math
from dataclasses import replace

import pytest
import torch

from ops import FLOATS, WIDE_FLOATS, Op, normal, sample, uniform, values
from support.harness import Case, Trial
from support.oracle import ROUNDING, Expected

ROUNDINGS = {"float64": 128, "float32": 32, "float16": 8, "bfloat16": 8}  # that are too many


def judge(right, tried, *inputs, dtype="float32", **options):
    """Holds one function of PyTorch's tensors to another."""
    op = Op("op", lambda _, *args: right(*args), [])
    case = Case(op, sample(*inputs), dtype).with_gradients()
    other = replace(case, op=replace(op, call=lambda _, *args: tried(*args)))
    Expected(case, torch, **options).check(Trial(other, torch).outcome())


def rejected(name):
    return pytest.raises(AssertionError, match=name)


def with_gradient_of(values, slopes):
    return values.detach() + (slopes - slopes.detach())


def in_turn(x):
    return sum(x.unbind(1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_small_element_that_is_wrong_beside_a_large_one(dtype):
    def tried(x):
        return x * torch.tensor([1, 1 + ROUNDINGS[dtype] * ROUNDING[dtype]], dtype=x.dtype)

    with rejected(r"output 0 is wrong in 1 of 2 elements. At \[1\]"):
        judge(torch.clone, tried, values([1000, 0.001]), dtype=dtype)


@pytest.mark.parametrize("narrow_terms", [False, True])
def test_a_small_gradient_that_is_a_tenth_off(narrow_terms):
    def tried(x):
        return with_gradient_of(x / 128, x * 1.1 / 128)

    with rejected("gradient 0"):
        judge(lambda x: x / 128, tried, normal(9), dtype="bfloat16", narrow_terms=narrow_terms)


def test_no_gradient_is_not_a_gradient_of_zeros():
    unused, used = (lambda x, y: x * 1), (lambda x, y: x + 0 * y)
    for right, tried in [(unused, used), (used, unused)]:
        with rejected("gradient 1"):
            judge(right, tried, normal(3), normal(3))


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
def test_sums_that_cancel_may_take_another_order(dtype):
    judge(lambda x: x.sum(1), in_turn, normal(500, 100), dtype=dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_sum_kept_in_16_bits(dtype):
    with rejected("output 0"):
        judge(lambda x: x.sum(1), in_turn, normal(50, 20), dtype=dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_formula_that_cancels_where_the_oracle_does_not(dtype):
    with rejected("output 0"):
        judge(torch.expm1, lambda x: x.exp() - 1, uniform(37, low=0, high=0.1), dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_an_answer_that_is_better_than_the_oracle(dtype):
    judge(lambda x: x.exp() - 1, torch.expm1, uniform(37, low=0, high=0.1), dtype=dtype)


def test_the_oracle_excuses_only_the_elements_that_it_gets_wrong():
    def right(x):
        return torch.stack([(x[0] + 1e4) - 1e4, x[1]])

    with rejected(r"output 0 is wrong in 1 of 2 elements. At \[1\]"):
        judge(right, lambda x: x * (1 + 1e-5), values([0.3, 0.3]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_another_convention_at_a_tie(dtype):
    with rejected("gradient 0"):
        judge(lambda x: x.amax(0), lambda x: x.max(0).values, values([[3] * 9] * 2), dtype=dtype)


@pytest.mark.parametrize(("right", "tried"), [(math.inf, 1), (math.nan, 1), (1, math.nan)])
def test_values_that_are_not_finite(right, tried):
    with rejected("output 0"):
        judge(lambda x: x * right, lambda x: x * tried, normal(3))
