import json
import re
from pathlib import Path

import ddp_checks
import ddp_training
import numpy as np
import pytest
import torch

import steppe
from steppe import _C, nn


@pytest.fixture(scope="module", params=[2, 4])
def trained(request, run_ranks):
    job = run_ranks(request.param, Path(ddp_training.__file__))
    return [json.loads((job.folder / f"{rank}.json").read_text()) for rank in range(request.param)]


@pytest.mark.parametrize("name", ddp_training.RUNS)
def test_ranks_end_with_the_same_bits_and_with_one_processes_weights(trained, name):
    assert all(other[name] == trained[0][name] for other in trained)
    for library in (steppe, torch):
        expected = ddp_training.train(library, name)
        for state in trained[0][name]:
            assert list(state) == list(expected)
            for key, value in expected.items():
                np.testing.assert_allclose(state[key], value, 1e-5, 2e-6, err_msg=key)


@pytest.fixture(scope="module")
def checked(run_ranks):
    return run_ranks(ddp_checks.RANKS, Path(ddp_checks.__file__), check=False)


@pytest.mark.parametrize("name", ddp_checks.CHECKS)
def test_on_three_ranks(checked, name):
    assert name in checked.stdout.split(), checked.stderr


def test_the_example_learns(run_ranks):
    job = run_ranks(2, Path(__file__).parents[2] / "examples" / "train_distributed.py")
    assert float(re.findall(r"accuracy ([\d.]+)", job.stdout)[-1]) > 0.9


def test_one_rank_only_calls_the_module(run_ranks):
    script = """
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        layer, x = torch.nn.SyncBatchNorm(2), torch.randn(3, 2)
        model = torch.nn.parallel.DistributedDataParallel(layer)
        step = torch.compile(lambda x: model(x).sum().backward(), fullgraph=True)
        for _ in range(5):
            step(x)
        print(layer.bias.grad.tolist())
    """
    assert run_ranks(1, script).stdout.strip() == "[15.0, 15.0]"


def test_callbacks_wait_for_the_outermost_backward_pass():
    events, weight = [], nn.Parameter(steppe.ones(1))
    inner = (weight * 2).sum()
    weight.register_hook(lambda _: _C._after_backward(events.append))
    outer = steppe.ones((), requires_grad=True)
    outer.register_hook(lambda _: inner.backward() or events.append("inner"))
    outer.backward()
    assert events == ["inner", True]
    weight.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        weight.sum().backward()
    assert events[2:] == [False]
    with pytest.raises(RuntimeError, match="no backward pass"):
        _C._after_backward(print)
