"""Calls on scalars and tiny tensors, which a plan runs in registers, give the eager bits."""

import math
import random
import re

import numpy as np
import pytest

import steppe
from steppe import distributions
from support.compiling import counts_of, error_of

DTYPES = pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64], ids=str)
SHAPES = [(), (), (1,), (2,), (2,), (3,), (8,), (9,), (17,), (2, 2), (2, 1), (3, 2), (2, 9), (70,)]
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-42, 1e-310, 1e30]
UNARY = "neg square sqrt exp log tanh sigmoid abs clone double float isinf half long".split()
BINARY = "add add sub mul mul div maximum fmax atan2 gt eq".split()
WRITES = "add_ sub_ mul_ copy_ copy_".split()


def assert_same_bits(got, want):
    for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), place
        ours, theirs = (x.detach().double().numpy() for x in (ours, theirs))
        np.testing.assert_array_equal(ours, theirs, err_msg=f"value {place}")
        assert np.all((np.signbit(ours) == np.signbit(theirs)) | np.isnan(ours)), place


def calls_in_registers(compiled):
    return int(re.search(r"in registers: (\d+) calls", compiled.explain())[1])


def check_replays(function, draw_arguments, calls=5):
    """Compares the results, and the arguments afterwards."""
    compiled = steppe.compile(function)
    for _ in range(calls):
        ours = draw_arguments()
        theirs = [x.clone() for x in ours]
        assert_same_bits([*compiled(*ours), *ours], [*function(*theirs), *theirs])
    assert counts_of(compiled).replays == calls - 2, compiled.explain()
    return compiled


def draw_tensor(rng, shape, dtype):
    numbers = [
        rng.choice(SPECIAL) if rng.random() < 0.05 else rng.gauss(0, 2)
        for _ in range(math.prod(shape))
    ]
    return steppe.tensor(numbers, dtype=steppe.float64).to(dtype).reshape(shape)


def draw_step(rng, values):
    """A function from the values so far to the next."""
    i, j, k = (max(rng.randrange(len(values)) for _ in range(rng.choice([1, 4]))) for _ in "ijk")
    shape = values[i].shape
    unary, binary, write = rng.choice(UNARY), rng.choice(BINARY), rng.choice(WRITES)
    number = rng.choice([2, -0.3, 0.0])
    steps = [
        *2 * [lambda v: getattr(v[i], unary)()],
        *4 * [lambda v: getattr(v[i], binary)(v[j])],
        *3 * [lambda v: getattr(v[i], write)(v[j])],
        lambda v: getattr(v[i], binary)(number),
        lambda v: v[i].fill_(number),
        lambda v: steppe.zeros_like(v[i]),
        lambda v: steppe.tensor([1.5, -2.0], dtype=v[i].dtype),
        lambda v: steppe.where(v[i] > 0, v[j], v[k]),
        lambda v: steppe.stack([v[i], v[j], v[i]], -1),
        lambda v: steppe.cat([v[i].flatten(), v[j].flatten(), v[k].flatten()]),
        lambda v: v[i].expand(2, *shape),
        lambda v: v[i].float().contiguous().view(steppe.int32).bitwise_and(255),
    ]
    if shape:
        dim = rng.randrange(len(shape))
        index, stride = rng.randrange(shape[dim]), rng.randint(1, 2)
        steps += 3 * [lambda v: v[i].select(dim, index)]
        steps += [
            lambda v: v[i][(slice(None),) * dim + (slice(index, None, stride),)],
            lambda v: v[i].transpose(0, -1),
            lambda v: v[i].flip(dim),
            # Either zero may be the extreme of both.
            lambda v: v[i].amax(dim) + 0,
            lambda v: v[i].amin(dim) + 0,
        ]
        if shape[dim] <= 2:  # longer sums may round differently, and any may lose a zero's sign
            steps += [lambda v: v[i].sum(dim) + 0, lambda v: v[i].mean(dim) + 0]
            steps += [lambda v: v[i].logsumexp(dim)]
    return rng.choice(steps)


def interpret(steps, arguments):
    values = list(arguments)
    for step in steps:
        values.append(step(values))
    return values


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed, simd_target):
    rng = random.Random(seed)
    dtypes = rng.choice([[steppe.float32], [steppe.float64], [steppe.float32, steppe.float64]])
    kinds = [(rng.choice(SHAPES), rng.choice(dtypes)) for _ in range(4)]

    def draw_arguments():
        return [draw_tensor(rng, *kind) for kind in kinds]

    steps, values = [], draw_arguments()
    while len(steps) < 50:
        step = draw_step(rng, values)
        try:
            value = step(values)
        except (RuntimeError, TypeError):  # the shapes or the dtypes do not suit it
            continue
        steps.append(step)
        values.append(value)
    kept = [*rng.sample(range(len(values)), 12), -1]

    def function(*arguments):
        values = interpret(steps, arguments)
        return [values[place] for place in kept]

    check_replays(function, draw_arguments)


def with_gradients(function):
    def both(*arguments):
        leaves = [x.detach().requires_grad_() for x in arguments]
        result = function(*leaves)
        return result.detach(), *steppe.autograd.grad(result, leaves, steppe.ones_like(result))

    return both


@DTYPES
def test_a_long_recurrence_and_its_gradient(dtype, simd_target):
    def variances(rate, shocks):
        found = [rate * rate]
        for shock in shocks:
            found.append(shock + rate * found[-1])
        return steppe.stack(found).square()

    def draw_arguments():
        return [steppe.rand((), dtype=dtype), steppe.randn(300, dtype=dtype)]

    assert calls_in_registers(check_replays(with_gradients(variances), draw_arguments)) > 1500


@DTYPES
@pytest.mark.parametrize("shape", [(3,), (8,), (13,), (64,), (3, 5), (7, 2), (2, 3, 4), (1, 5)])
def test_sums_and_products_of_whole_numbers(shape, dtype, simd_target):
    def function(x):
        rows = x.reshape(shape[0], -1)
        sums = [x.sum(dim) for dim in range(x.ndim)]
        products = [rows @ rows[0], rows.T @ rows, steppe.addmm(rows[0, 0], rows, rows.T)]
        return x.sum(), (x.abs() * -0.0).sum(), x.sum((0, -1)[: x.ndim]), *sums, *products

    compiled = check_replays(function, lambda: [steppe.randint(1, 99, shape).to(dtype) - 50.5])
    assert calls_in_registers(compiled) > 0 or math.prod(shape) > 16


@DTYPES
def test_logsumexp_of_infinite_terms(dtype, simd_target):
    rng = random.Random(0)

    def draw_arguments():
        terms = rng.choices([-math.inf, math.inf, math.nan, 0.5, -3e38], [4, 1, 1, 3, 1], k=12)
        return [steppe.tensor(terms, dtype=dtype).view(2, 2, 3)]

    check_replays(with_gradients(lambda x: x.logsumexp(1)), draw_arguments, calls=20)


@DTYPES
@pytest.mark.parametrize("states", [3, 4, 5])
def test_a_forward_algorithm(states, dtype):
    @with_gradients
    def likelihood(transitions, emissions):
        weights = emissions[0]
        for emission in emissions[1:]:
            weights = (weights[:, None] + transitions).logsumexp(0) + emission
        return weights.logsumexp(0)

    compiled = steppe.compile(likelihood)
    for _ in range(4):
        arguments = steppe.randn(states, states, dtype=dtype), steppe.randn(9, states, dtype=dtype)
        steppe.testing.assert_close(compiled(*arguments), likelihood(*arguments))
    assert calls_in_registers(compiled) > 0


FAMILIES = {
    **dict.fromkeys(["HalfNormal", "HalfCauchy", "Exponential"], 1),
    **dict.fromkeys(["Normal", "LogNormal", "Cauchy", "Laplace", "Gamma", "Beta", "Weibull"], 2),
    "StudentT": 3,
}


@DTYPES
@pytest.mark.parametrize("name", FAMILIES)
def test_densities(name, dtype, simd_target):
    family = getattr(distributions, name)

    @with_gradients
    def log_prob(value, *parameters):
        return family(*parameters).log_prob(value)

    for shapes in [[()] * 4, [(11,)] * 4, [(2,), (), (2,), (1,)], [(2, 1), (2,), (2, 2), (2,)]]:
        check_replays(
            log_prob,
            lambda shapes=shapes: [
                steppe.rand(shape, dtype=dtype) * 0.9 + 0.05
                for shape in shapes[: FAMILIES[name] + 1]
            ],
        )


@DTYPES
@pytest.mark.parametrize("name", ["Normal", "Gamma", "Uniform", "Pareto"])
def test_an_invalid_operand_raises_the_eager_error_after_the_earlier_writes(name, dtype):
    def function(count, value, first, second):
        count += 1
        log_prob = getattr(distributions, name)(first * 1, second).log_prob(value + 0)
        count += 1
        return log_prob

    def valid():
        rise = steppe.linspace(0, 0.5, 11, dtype=dtype)
        return [rise[0].clone(), rise + 2, rise[0] + 1, rise + 3]

    compiled = steppe.compile(function)
    for _ in range(3):
        compiled(*valid())
    for operand, places in [(1, [0]), (1, [4, 10]), (2, [0]), (3, [9]), (3, [10, 2])]:
        for bad in [math.nan] if name in ("Normal", "Uniform") else [math.nan, -1.5]:
            ours, theirs = valid(), valid()
            for arguments in (ours, theirs):
                for place in places:
                    arguments[operand].view(-1)[place] = bad * (place + 1)
            assert error_of(compiled, *ours) == error_of(function, *theirs)
            assert ours[0].item() == theirs[0].item() == 1
    assert_same_bits([compiled(*valid())], [function(*valid())])
    assert counts_of(compiled).recordings == 2


@pytest.mark.parametrize("flushes", [False, True])
def test_the_flush_mode_holds(flushes):
    def function(x):
        return x * 1e-30, (x * 1e-30).double(), x[0] * 1e-30 + 0, (x * -1e-30).sum()

    steppe.set_flush_denormal(flushes)
    try:
        check_replays(function, lambda: [steppe.rand(2) * 1e-10])
        assert bool(function(steppe.full((2,), 1e-10))[1][0] == 0) == flushes
    finally:
        steppe.set_flush_denormal(None)


def test_a_profile_times_each_call_and_changes_no_result():
    def function(x):
        return [(x[0] * x[1] + x).cumsum(0).exp()[1] - x[2]]

    compiled = check_replays(function, lambda: [steppe.randn(3)])
    x = steppe.randn(3)
    with steppe.profiler.profile():
        assert_same_bits(compiled(x), function(x))
    table = compiled.explain(kernels=True).split("timed in 1 replays")[1]
    assert re.findall(r"\b(mul|add|exp|sub)\b", table) == ["mul", "add", "exp", "sub"]
