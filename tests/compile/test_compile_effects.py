"""What a compiled function does about errors, other threads and side effects."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import steppe
from steppe import distributions
from steppe.nn import functional as F
from support.compiling import (
    CALLS,
    assert_replays,
    assert_same,
    batches,
    counts_of,
    each,
    error_of,
    snapshot,
)

# Each takes whole numbers from 1 to 3, and refuses -9.
CHECKED = {
    "label": lambda x: F.cross_entropy(steppe.eye(4), x),
    "index": lambda x: steppe.arange(4.0)[x] * 2,
    "embedding": lambda x: F.embedding(x, steppe.eye(4)),
    "parameter": lambda x: distributions.Normal(0.0, x.float()).log_prob(steppe.ones(4)),
    "support": lambda x: distributions.Exponential(1.0).log_prob(x.float()),
    "unused check": lambda x: (distributions.Normal(0.0, x.float()), x * 2)[1],
    "unused index": lambda x: (steppe.arange(4.0)[x], x * 2)[1],
    "cholesky": lambda x: steppe.linalg.cholesky(x.float().diag()),
}


@each(CHECKED)
@pytest.mark.parametrize("calls_before", [0, 1, CALLS])
def test_errors_are_those_of_eager(entry, calls_before):
    def scenario(compile):
        run = compile(entry)
        for calls in (calls_before, CALLS):
            yield from (run(steppe.randint(1, 4, (4,))) for _ in range(calls))
            yield error_of(run, steppe.tensor([1, 2, -9, 3]))

    assert_replays(scenario)


@pytest.mark.parametrize("calls_before", [0, CALLS])
def test_threads_call_at_once(calls_before):
    weight = steppe.randn(96, 96) / 10

    def function(x):
        return steppe.autograd.grad(((x @ weight).tanh() @ weight).square().sum(), x)

    compiled, inputs = steppe.compile(function), list(batches(64, 96, calls=60, requires_grad=True))
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(3) as pool:
        for x in inputs[:calls_before]:
            compiled(x)
        results = list(pool.map(compiled, inputs))
    assert_same(snapshot(results), snapshot(list(map(function, inputs))))
    assert counts_of(compiled).replays >= 40


def test_another_threads_work_is_not_recorded():
    total = steppe.zeros(4)
    compiled = steppe.compile(lambda x: [x := (x * 0.5).cos() for _ in range(300)][-1])
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(lambda: [total.add_(1) for _ in range(5000)])
        for x in batches(4):
            compiled(x)
        adding.result()
    compiled(x)
    assert total.tolist() == [5000] * 4
    assert counts_of(compiled).replays == CALLS - 1


def test_side_effects_happen_only_while_recording(capsys):
    compiled = steppe.compile(lambda x: print("ran") or x * 2)
    for x in batches(4):
        assert_same(snapshot(compiled(x)), snapshot(x * 2))
    assert capsys.readouterr().out.count("ran") == counts_of(compiled).recordings == 2
