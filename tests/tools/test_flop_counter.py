import pytest
import torch.utils.flop_counter

import steppe
import steppe.utils.flop_counter
from steppe import nn
from steppe.utils.flop_counter import FlopCounterMode


def counted(library):
    nn = library.nn
    head = nn.Sequential(nn.Flatten(), nn.Linear(96, 5), nn.ReLU(), nn.Linear(5, 2))
    model = nn.Sequential(nn.Conv2d(4, 6, 3), head)
    with library.utils.flop_counter.FlopCounterMode(display=False) as counter:
        loss = model(library.ones(3, 4, 6, 6)).sum()
        forward = {name: sum(ops.values()) for name, ops in counter.get_flop_counts().items()}
        loss.backward()
    return forward, counter.get_total_flops()


def test_counts_are_pytorchs():
    assert counted(steppe) == counted(torch)


def test_the_table_stops_at_its_depth_and_an_error_ends_the_count(capsys):
    model = nn.Sequential(nn.Sequential(nn.Linear(3, 4), nn.Linear(5, 1)))
    with pytest.raises(RuntimeError), FlopCounterMode() as counter:
        model(steppe.ones(2, 3))
    model[0][0](steppe.ones(2, 3))
    assert counter.get_total_flops() == 48
    table = capsys.readouterr().out
    assert "Sequential.0 " in table and "Sequential.0.0" not in table
    assert not steppe.autograd._profiler_enabled()
