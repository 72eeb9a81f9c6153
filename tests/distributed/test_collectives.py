"""steppe.distributed's calls. The checks of several ranks are in collectives_program.py."""

import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

import steppe
import steppe.distributed as dist

PROGRAM = Path(__file__).with_name("collectives_program.py")


def passed(output):
    return re.findall(r"^passed (\w+)$", output, re.M)


def checks(decorators):
    return re.findall(rf"^@(?:{decorators})\ndef (\w+)", PROGRAM.read_text(), re.M)


@pytest.mark.parametrize("count", [2, 3, 4])
def test_ranks(run_ranks, count):
    assert passed(run_ranks(count, PROGRAM).stdout) == checks("check|with_others")


def test_a_lone_process_needs_no_mpi():
    job = subprocess.run([sys.executable, PROGRAM], capture_output=True, text=True, timeout=240)
    assert job.returncode == 0, job.stderr
    assert passed(job.stdout) == checks("check")


@pytest.mark.parametrize("backend", [None, "gloo", "GLOO", "mpi", "cpu:gloo", "cpu:gloo,cuda:nccl"])
def test_back_ends(backend):
    dist.init_process_group(backend, "tcp://localhost:1?rank=0", timedelta(seconds=1))
    try:
        assert dist.get_backend() == (backend or "gloo").lower()
        assert dist.distributed_c10d._get_default_group() is dist.group.WORLD
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "nccl"}, "no back end 'nccl'"),
        ({"backend": "cuda:gloo"}, "only CPU tensors"),
        ({"rank": 0, "world_size": 2}, "spawn.*steppe run --nproc-per-node 2"),
        ({"rank": 1}, "launched as rank 0 of 1"),
        ({"init_method": "file:///unused?world_size=2"}, "world_size is 2"),
        ({"init_method": "localhost"}, "env://"),
        ({"timeout": 30}, "timedelta"),
        ({"device_id": "cuda:0"}, "CUDA"),
        ({"store": object()}, "no store"),
    ],
)
def test_refused_starts(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dist.init_process_group(**options)
    assert not dist.is_initialized()


def test_calls_need_a_group():
    assert dist.is_available()
    for call in (dist.get_rank, dist.barrier, lambda: dist.all_reduce(steppe.ones(1))):
        with pytest.raises(ValueError, match="init_process_group"):
            call()
