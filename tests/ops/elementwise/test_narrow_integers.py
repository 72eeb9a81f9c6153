"""Integers that run in their own width give the low bits of what int64 gives."""

import itertools

import pytest

import steppe
from steppe.nn import functional as F
from support.harness import noting

pytestmark = pytest.mark.usefixtures("simd_target")
DTYPES = pytest.mark.parametrize("dtype", [steppe.uint8, steppe.int8, steppe.int16, steppe.int32])
BINARY = """add sub mul maximum minimum fmax fmin eq ne lt le gt ge bitwise_and bitwise_or
bitwise_xor bitwise_left_shift bitwise_right_shift heaviside""".split()
CALLS = {
    **{name: getattr(steppe, name) for name in BINARY},
    **{
        name: lambda a, b, name=name: getattr(steppe, name)(a)
        for name in ("neg", "abs", "sign", "square", "relu", "bitwise_not")
    },
    "relu6": lambda a, b: F.relu6(a),
    "threshold": lambda a, b: F.threshold(a, 3, 100),
    "alpha": lambda a, b: a.add(b, alpha=77),
    "clamp": lambda a, b: a.clamp(b, b.flip(0)),
    "where": lambda a, b: steppe.where(a > 5, a, b),
    "in place": lambda a, b: a.clone().mul_(b),
}


def edges(dtype):
    info = steppe.iinfo(dtype)
    shifts = [*range(-2, 10), 15, 16, 17, 31, 32, 33, 63, 64, 65, 256, 257, 65537]
    extremes = [info.min, info.min + 1, info.min // 3, info.max // 3, info.max - 1, info.max]
    return steppe.tensor([n for n in shifts + extremes if info.min <= n <= info.max], dtype=dtype)


def assert_low_bits(call, *operands):
    got = call(*operands)
    wide = call(*(x.long() if steppe.is_tensor(x) else x for x in operands))
    assert steppe.equal(got, wide.to(got.dtype))


@DTYPES
@pytest.mark.parametrize("name", list(CALLS))
def test_every_pair_of_edges(name, dtype):
    for repeats in (1, 9):
        column, row = edges(dtype).repeat(repeats)[:, None], edges(dtype)
        a, b = (x.contiguous() for x in steppe.broadcast_tensors(column, row))
        for operands in [(a, b), (a.T, b.T.contiguous()), (a, row), (a[1:, ::2], b[1:, ::2])]:
            assert_low_bits(CALLS[name], *operands)


@DTYPES
def test_operands_that_the_type_may_not_hold(dtype):
    x = edges(dtype).repeat(70)
    numbers = [sign * 2**bits + by for sign in (-1, 1) for bits in (7, 8, 15, 31) for by in (-1, 0)]
    kinds = (steppe.uint8, steppe.int8, steppe.int16, steppe.int32)
    tensors = [edges(kind).repeat(100)[: len(x)] for kind in kinds]
    for name, other in itertools.product(["lt", "eq", "mul"], [*numbers, *tensors, x > 3]):
        with noting(name, other):
            assert_low_bits(CALLS[name], x, other)


@DTYPES
@pytest.mark.parametrize("repeats", [0, 1, 200])
def test_compiled_chains_agree(dtype, repeats):
    def chain(a, b):
        results = [call(a * b, b - a) for call in CALLS.values()]
        return [*results, (a + b) < 300, (a + 3) * b, (a * b).float() / 2, (a * b).long() + a]

    compiled = steppe.compile(chain, fullgraph=True)
    a = edges(dtype).repeat(repeats) if repeats else edges(dtype)[-4:]
    for _ in range(4):
        b = a[steppe.randperm(len(a))]
        steppe.testing.assert_close(compiled(a, b), chain(a, b), rtol=0, atol=0)
