"""Plays a scenario eagerly and compiled, and compares what it sees.

A scenario is a generator that takes `compile`, passes it one function or module, and yields nests
of tensors and plain values. The eager run gets a `compile` that does nothing.
"""

import re
import warnings
from typing import NamedTuple

import pytest

import steppe
from support.harness import Result, assert_close, leaves, map_leaves, noting

CALLS = 6  # enough to replay three times, even where state settles late


class Counts(NamedTuple):
    plans: int
    recordings: int
    replays: int
    eager_calls: int


class Report(NamedTuple):
    counts: Counts
    explanation: str
    warnings: list[str]
    seen: list


def counts_of(compiled):
    pattern = r"(\d+) plans, (\d+) recordings, (\d+) replays, (\d+) eager calls"
    return Counts(*map(int, re.fullmatch(pattern, compiled.explain().splitlines()[0]).groups()))


def each(table):
    return pytest.mark.parametrize("entry", table.values(), ids=list(table))


def error_of(function, *arguments):
    with pytest.raises((IndexError, ValueError, RuntimeError)) as raised:
        function(*arguments)
    return raised.type, str(raised.value)


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def batches(*shape, calls=CALLS, **options):
    """Fresh values for each call."""
    return (steppe.randn(shape, **options) for _ in range(calls))


def snapshot(nest):
    """A copy that later writes do not reach."""
    return map_leaves(lambda x: Result.of(x) if isinstance(x, steppe.Tensor) else x, nest)


def assert_same(got, want, tolerance=1e-5):
    """Compares two snapshots."""
    assert map_leaves(type, got) == map_leaves(type, want)
    for i, (ours, theirs) in enumerate(zip(leaves(got), leaves(want), strict=True)):
        if not isinstance(theirs, Result):
            assert ours == theirs, f"value {i}"
            continue
        for field in ("dtype", "strides", "requires_grad"):
            assert getattr(ours, field) == getattr(theirs, field), f"{field} of value {i}"
        assert_close(ours.values, theirs.values, tolerance, f"value {i}")


def compare(scenario, tolerance=1e-5):
    """Checks the answers, whether they were replayed or not."""
    made = []

    def compile(function):
        made.append(steppe.compile(function))
        return made[-1]

    def play(compile):
        steppe.manual_seed(0)
        return [snapshot(item) for item in scenario(compile)]

    want = play(lambda function: function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        got = play(compile)
    (compiled,) = made
    assert want, "the scenario yields nothing"
    for i, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        with noting(f"item {i}", compiled.explain()):
            assert_same(ours, theirs, tolerance)
    messages = [str(each.message) for each in caught if each.category is RuntimeWarning]
    return Report(counts_of(compiled), compiled.explain(), messages, want)


def assert_replays(scenario, at_least=3, tolerance=1e-5):
    report = compare(scenario, tolerance)
    assert not report.warnings, report.warnings
    assert report.counts.replays >= at_least, report.explanation
    assert report.counts.eager_calls == 0, report.explanation
    return report


def assert_falls_back(scenario):
    report = compare(scenario)
    assert len(report.warnings) == 1, report.explanation
    assert report.warnings[0].startswith("compile:")
    assert report.counts.eager_calls > 0, report.explanation
    return report


def assert_change_takes_effect(set_up):
    """`set_up()` gives a function and a change that alters its answers."""

    def scenario(compile):
        function, change = set_up()
        run, inputs = compile(function), list(batches(6, 4))
        yield from map(run, inputs)
        change()
        yield from map(run, inputs)

    report = assert_replays(scenario, at_least=CALLS)
    with pytest.raises(AssertionError):
        assert_same(report.seen[0], report.seen[CALLS])
    return report
