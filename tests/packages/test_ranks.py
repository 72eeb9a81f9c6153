"""On two ranks, the packages' trainers give what they give in one process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from distributed.conftest import run_ranks as run_ranks

PROGRAMS = Path(__file__).with_name("ranks.py")
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(sys.path)}


def run_alone(script, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "steppe", "run", script, *arguments],
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=240,
    )


@pytest.mark.parametrize(
    "program", ["lightning_trainer", "fabric", "accelerator", "transformers_trainer"]
)
def test_two_ranks_train_as_one_process(program, run_ranks):
    folder = run_ranks(2, PROGRAMS, program, env=ENVIRONMENT).folder
    first, second = (torch.load(folder / f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    alone = run_alone(PROGRAMS, program)
    assert alone.returncode == 0, alone.stderr
    torch.testing.assert_close(first, torch.load("rank0.pt"), rtol=1e-4, atol=1e-5)
