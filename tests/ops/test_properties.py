"""Random programs, run on steppe and on PyTorch. The search is seeded, so a run is repeatable."""

import math
import operator

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import steppe
from ops import ALL, Op, Sample, positive
from ops._record import LAYOUTS
from support.harness import Case, Result, Trial, assert_close
from support.oracle import Expected


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def attempt(action, *args):
    """The action's result, or None if it is refused."""
    try:
        return action(*args)
    except (RuntimeError, IndexError):
        return None


BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.lt, operator.eq]
INPLACE = [operator.iadd, operator.imul, operator.itruediv]


@seeded(400)
@given(
    action=st.sampled_from(BINARY + INPLACE),
    shapes=arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=5),
    dtypes=st.tuples(st.sampled_from(ALL), st.sampled_from(ALL)),
    number=st.sampled_from([None, None, None, 2, 1.5, True]),
    layout=st.sampled_from(["contiguous", *LAYOUTS]),
    laid_out=st.sampled_from([None, 0, 1]),
)
def test_broadcasting_and_promotion(action, shapes, dtypes, number, layout, laid_out):
    left, right = (
        positive(*shape, dtype=dtype) for shape, dtype in zip(shapes.input_shapes, dtypes)
    )
    op = Op(action.__name__, lambda _, a, b: action(a, b), [], inplace=action in INPLACE)
    sample = Sample((left, right if number is None else number))
    case = Case(op, sample, "float32", layout, laid_out).with_gradients()

    expected = attempt(Expected, case, torch)
    if expected is None:
        assert attempt(Trial(case, steppe).outcome) is None
    else:
        expected.check(Trial(case, steppe).outcome())


def draw_view(draw, shape):
    """A method's name and arguments that give a view of a tensor of this shape, or a copy."""
    rank = len(shape)
    choices = [
        st.tuples(st.just("unsqueeze"), st.integers(0, rank)),
        st.tuples(st.just("permute"), st.permutations(range(rank))),
        st.tuples(st.just("reshape"), st.permutations([*shape])),
        st.just(("squeeze",)),
        st.just(("flatten",)),
    ]
    if rank:
        dim = draw(st.integers(0, rank - 1))
        start = draw(st.integers(0, shape[dim] - 1))
        key = (slice(None),) * dim + (slice(start, None, draw(st.integers(1, 3))),)
        choices += [st.just(("select", dim, start)), *[st.just(("__getitem__", key))] * 2]
    return draw(st.one_of(choices))


WRITES = [
    lambda x, w: x.mul_(2),
    lambda x, w: x.add_(w),
    lambda x, w: x.mul_(w),
    lambda x, w: x.copy_(w),
    lambda x, w: x.zero_(),
    lambda x, w: x.sub_(x.clone() * w),
]


class Program:
    """A tensor, views of it, and a weight for writes to mix in."""

    def __init__(self, library, shape, order, tracked):
        data = np.arange(1.0, math.prod(shape) + 1).reshape(shape) / 8
        self.library = library
        self.leaf = library.tensor(data, requires_grad=tracked)
        self.weight = library.tensor(np.array(1.5), requires_grad=True)
        self.tensors = [self.leaf.permute(order) * 1]

    def view(self, source, name, *args):
        self.tensors.append(getattr(self.tensors[source], name)(*args))

    def write(self, target, action):
        if self.library is torch:
            # Until asked for this, it takes a view for a leaf if the base got its history later.
            _ = self.tensors[target].grad_fn
        action(self.tensors[target], self.weight)

    def gradients(self):
        loss = self.weight + 0
        for i, tensor in enumerate(self.tensors, 1):
            loss = loss + (tensor * tensor).sum() * i
        sources = [self.weight, self.leaf] if self.leaf.requires_grad else [self.weight]
        return [grad.numpy() for grad in self.library.autograd.grad(loss, sources)]


@seeded(250)
@given(st.data())
def test_chains_of_views_with_writes(data):
    draw = data.draw
    shape = draw(arrays.array_shapes(min_dims=1, max_dims=3, min_side=2, max_side=4))
    start = shape, draw(st.permutations(range(len(shape)))), draw(st.booleans())
    ours, theirs = Program(steppe, *start), Program(torch, *start)

    for _ in range(draw(st.integers(2, 8))):
        chosen = draw(st.integers(0, len(theirs.tensors) - 1))
        if draw(st.integers(0, 2)):
            step = operator.methodcaller(
                "view", chosen, *draw_view(draw, theirs.tensors[chosen].shape)
            )
        else:
            step = operator.methodcaller("write", chosen, draw(st.sampled_from(WRITES)))
        step(theirs)
        step(ours)

    for got, want in zip(map(Result.of, ours.tensors), map(Result.of, theirs.tensors)):
        assert_close(got.values, want.values, 1e-13)
        assert (got.strides, got.requires_grad) == (want.strides, want.requires_grad)
    for got, want in zip(ours.gradients(), theirs.gradients()):
        assert_close(got, want, 1e-12)


@seeded(200)
@given(st.data())
def test_basic_indexing_agrees_with_numpy(data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=5))
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    parts = key if isinstance(key, tuple) else (key,)
    key = tuple(
        slice(part.start, part.stop, abs(part.step or 1)) if isinstance(part, slice) else part
        for part in parts
    )
    array = np.arange(math.prod(shape)).reshape(shape)
    tensor = steppe.tensor(array)
    assert_close(tensor[key].numpy(), np.asarray(array[key]), 0)
    tensor[key] = array[key] = -1
    assert_close(tensor.numpy(), array, 0)
