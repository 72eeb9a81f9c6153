"""Long loops keep their memory flat, and Ctrl-C stops them."""

import _thread
import collections
import itertools
import operator
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import steppe


@pytest.mark.parametrize(
    ("loop", "steps"),
    [("eager_steps", 30_000), ("compiled_steps", 60_000), ("changing_shapes", 5_000)],
)
def test_memory_stays_flat(loop, steps):
    # In a new process, where no memory that earlier tests have freed can hide a leak.
    source = f"from benchmarks import soak; print(soak.growth(soak.{loop}(), {steps}))"
    command = [sys.executable, "-c", source]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    assert int(printed) < (4_000_000 if loop == "changing_shapes" else 500_000)


MANY_SHAPES = """
import steppe
from benchmarks.soak import resident_bytes

run = steppe.compile(lambda x: (x @ x.t()).softmax(0).sum(0), fullgraph=True)
for rows in range(1024, 1000, -1):
    for _ in range(3):
        run(steppe.ones(rows, 2))
    print(resident_bytes())
"""


def test_plans_for_many_shapes_share_their_memory():
    command = [sys.executable, "-c", MANY_SHAPES]
    first, *_, last = subprocess.check_output(command, cwd=Path(__file__).parents[2]).split()
    assert int(last) - int(first) < 16_000_000  # two arenas


@pytest.fixture
def press_ctrl_c():
    """A function in C that leaves the signal pending, where `raise_signal` would handle it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield _thread.interrupt_main
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_a_backward_pass(press_ctrl_c):
    x = steppe.ones(4, requires_grad=True)
    loss = x.sin().sin().sum()
    with pytest.raises(KeyboardInterrupt):
        # No Python code runs between the two calls.
        list(map(operator.call, [press_ctrl_c, loss.backward]))
    assert x.grad is None
    x.sin().sum().backward()
    assert x.grad is not None


def test_ctrl_c_stops_a_loop_of_replays(press_ctrl_c):
    count = steppe.zeros(())
    step = steppe.compile(lambda: count.add_(1), fullgraph=True)
    calls = itertools.chain([step] * 5, [press_ctrl_c], [step] * 1000)
    with pytest.raises(KeyboardInterrupt):
        collections.deque(map(operator.call, calls), maxlen=0)
    assert count.item() == 5
    assert step().item() == 6
