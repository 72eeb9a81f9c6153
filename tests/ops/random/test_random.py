"""Generators, and the distributions of what they draw. Every test is seeded."""

import collections
import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import steppe
from support.harness import SIMD_TARGETS, simd, to_numpy

COUNT = 200_000
UNLIKELY = 1e-4
WIDE_FLOATS = [steppe.float32, steppe.float64]
FLOATS = [*WIDE_FLOATS, steppe.float16, steppe.bfloat16]
DRAWS = {
    "rand": steppe.rand,
    "randn": steppe.randn,
    "rand64": lambda n, **options: steppe.rand(n, dtype=steppe.float64, **options),
    "randn64": lambda n, **options: steppe.randn(n, dtype=steppe.float64, **options),
    "randn16": lambda n, **options: steppe.randn(n, dtype=steppe.float16, **options),
    "randint": lambda n, **options: steppe.randint(-5, 2**40, (n,), **options),
    "randperm": steppe.randperm,
}


def seeded(seed=1):
    return steppe.Generator().manual_seed(seed)


def assert_even(counts):
    assert stats.chisquare(counts).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_real_distributions(dtype):
    x = steppe.empty(COUNT, dtype=dtype)
    for draw, law in [
        (lambda: steppe.rand_like(x), stats.uniform()),
        (lambda: steppe.randn_like(x), stats.norm()),
        (lambda: x.uniform_(-3, 5), stats.uniform(-3, 8)),
        (lambda: x.normal_(-3, 5), stats.norm(-3, 5)),
    ]:
        assert stats.kstest(draw().numpy(), law.cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_normal_tails(dtype):
    x = steppe.randn(10 * COUNT, dtype=dtype).numpy()
    edges = np.array([-7, -4, -3.5, -3, 0, 3, 3.5, 4, 7])
    expected = np.diff(stats.norm.cdf(edges)) * len(x)
    assert stats.chisquare(np.histogram(x, edges)[0], expected).pvalue > UNLIKELY


@pytest.mark.parametrize("name", DRAWS)
def test_elements_draws_and_seeds_are_independent(name):
    draw, generator = DRAWS[name], seeded(1)
    streams = [draw(COUNT, generator=g).numpy() for g in (generator, generator, seeded(2))]
    x, *others = (stream.astype(np.float64) for stream in streams)
    others += [np.roll(x, lag) for lag in (1, 2, 8, 16, 32, 512, 1024)]
    for y in others:
        assert stats.pearsonr(x, y).pvalue > UNLIKELY
        assert stats.pearsonr((x - x.mean()) ** 2, (y - y.mean()) ** 2).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniform_never_reaches_its_upper_bound(dtype):
    # In a range a few steps wide, rounding to nearest would reach the bound all the time.
    step = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}
    width = 4 * step[str(dtype).rpartition(".")[2]]
    for low, high in [(0, 1), (-1, 0), (1, 1 + width), (2 - width, 2), (-1 - width, -1)]:
        x = to_numpy(steppe.empty(COUNT, dtype=dtype).uniform_(low, high)).astype(np.float64)
        assert low <= x.min() < x.max() < high
        assert abs((x - low).mean() / (high - low) - 0.5) < 0.1


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (steppe.bool, 0, 2),
        (steppe.uint8, 0, 256),
        (steppe.int8, -128, 128),
        (steppe.int16, -3, 4),
        (steppe.int32, 2**31 - 5, 2**31),
        (steppe.int64, -(2**63), 11 - 2**63),
        (steppe.bfloat16, 250, 257),
        (steppe.float32, 2**24 - 9, 2**24),
    ],
    ids=str,
)
def test_integers_cover_their_range_evenly(dtype, low, high):
    x = to_numpy(steppe.randint(low, high, (COUNT,), dtype=dtype))
    values, counts = np.unique(x, return_counts=True)
    assert values.tolist() == list(range(low, high))
    assert_even(counts)


@pytest.mark.parametrize(("low", "high"), [(0, 3 << 30), (-(2**63), 2**62), (-(2**63), 2**63 - 1)])
def test_wide_integer_ranges_are_unbiased(low, high):
    """A remainder would favour the low third of these, and a short product every third value."""
    x = steppe.randint(low, high, (COUNT,)).numpy()
    assert low <= x.min() and x.max() < high
    assert_even(np.histogram(x.astype(np.float64), 30, (float(low), float(high)))[0])
    assert_even(np.bincount(x % 24))


@pytest.mark.parametrize("n", [2, 17, 512, 513, 70_001])
def test_randperm_has_each_number_once(n):
    for dtype in (steppe.int64, steppe.int32, steppe.float32):
        np.testing.assert_array_equal(np.sort(steppe.randperm(n, dtype=dtype).numpy()), range(n))


def test_every_order_is_as_likely():
    orders = collections.Counter(tuple(steppe.randperm(4).tolist()) for _ in range(12_000))
    assert len(orders) == 24
    assert_even(list(orders.values()))


@pytest.mark.parametrize("name", DRAWS)
def test_same_numbers_for_any_thread_count_and_simd_target(name):
    expected = DRAWS[name](COUNT + 1, generator=seeded()).numpy()
    before = steppe.get_num_threads()
    try:
        for target in SIMD_TARGETS:
            for threads in (1, 3):
                steppe.set_num_threads(threads)
                with simd(target):
                    got = DRAWS[name](COUNT + 1, generator=seeded()).numpy()
                np.testing.assert_array_equal(got, expected)
    finally:
        steppe.set_num_threads(before)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_elements_depend_on_their_position_alone(dtype):
    expected = to_numpy(steppe.randn(3000, dtype=dtype, generator=seeded()))
    for n in [*range(70), 1023, 1024, 1025]:
        memory = steppe.zeros(n + 40, dtype=dtype)
        memory[1 : n + 1].normal_(generator=seeded())
        np.testing.assert_array_equal(to_numpy(memory), [0, *expected[:n], *[0] * 39])
    transposed = steppe.empty(100, 30, dtype=dtype).t().normal_(generator=seeded())
    np.testing.assert_array_equal(to_numpy(transposed), expected.reshape(30, 100))


def test_states_pass_between_the_libraries():
    torch = pytest.importorskip("torch")

    def theirs(state):
        generator = torch.Generator().set_state(torch.from_numpy(state.numpy()))
        return generator, torch.rand(3, generator=generator).tolist()

    def ours(state):
        generator = steppe.Generator().set_state(steppe.from_numpy(state.numpy()))
        return generator, steppe.rand(3, generator=generator).tolist()

    for start, resume in (seeded(7), theirs), (torch.Generator().manual_seed(7), ours):
        draw = steppe.rand if resume is theirs else torch.rand
        first = start.get_state()
        draw(1, generator=start)
        assert resume(first)[0].initial_seed() == 7
        assert resume(first)[1] == resume(first)[1] != resume(start.get_state())[1]
    # Release 0.1 stored only the seed and the number of draws.
    released = steppe.tensor([7, 0]).view(steppe.uint8)
    assert ours(released)[1] == steppe.rand(3, generator=seeded(7)).tolist()


def test_seeding_and_state():
    assert steppe.manual_seed(7) is steppe.default_generator
    assert steppe.initial_seed() == 7
    assert steppe.rand(5).tolist() == steppe.rand(size=(5,), generator=seeded(7)).tolist()

    state = steppe.get_rng_state()
    copies = [
        steppe.Generator().set_state(state),
        copy.deepcopy(steppe.default_generator),
    ]
    following = steppe.rand(5).tolist()
    assert all(steppe.rand(5, generator=other).tolist() == following for other in copies)
    assert steppe.rand(5).tolist() != following
    steppe.set_rng_state(state)
    assert steppe.rand(5).tolist() == following

    assert steppe.seed() == steppe.initial_seed() != steppe.seed()
    assert seeded(-1).initial_seed() == seeded(2**64 - 1).initial_seed() == 2**64 - 1
    assert seeded(np.int32(3)).initial_seed() == 3


def test_threads_that_share_a_generator_get_different_draws():
    def draws(generator, count):
        return [
            steppe.randint(2**62, (40_000,), generator=generator)[0].item() for _ in range(count)
        ]

    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(draws, [seeded()] * 4, [25] * 4)
    assert sorted(value for part in parts for value in part) == sorted(draws(seeded(), 100))


def test_factories_make_leaves():
    for x in [
        steppe.randn(3, requires_grad=True),
        steppe.rand_like(steppe.zeros(2, 3).t(), requires_grad=True),
        steppe.randint(5, (3,), dtype=steppe.float32, requires_grad=True),
        steppe.randperm(3, dtype=steppe.float32, requires_grad=True),
    ]:
        assert x.requires_grad and x.grad_fn is None


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (NotImplementedError, "randn.*int64", lambda: steppe.randn(2, dtype=steppe.int64)),
        (RuntimeError, "randint.*uint8", lambda: steppe.randint(257, (2,), dtype=steppe.uint8)),
        (RuntimeError, "randperm.*float16", lambda: steppe.randperm(3000, dtype=steppe.float16)),
        (RuntimeError, "uniform_", lambda: steppe.empty(2).uniform_(-3e38, 3e38)),
        (RuntimeError, "uniform_", lambda: steppe.empty(1).expand(3).uniform_()),
        (RuntimeError, "normal_", lambda: steppe.ones(2, requires_grad=True).normal_()),
        (ValueError, "64 bits", lambda: steppe.manual_seed(2**64)),
        (TypeError, "integer", lambda: steppe.default_generator.manual_seed("1")),
        (TypeError, "uint8", lambda: steppe.set_rng_state(steppe.zeros(16))),
        (RuntimeError, "16 bytes", lambda: steppe.set_rng_state(steppe.get_rng_state()[1:])),
    ],
)
def test_bad_input_leaves_the_generator_alone(error, message, call):
    before = steppe.get_rng_state().tolist()
    with pytest.raises(error, match=message):
        call()
    assert steppe.get_rng_state().tolist() == before
