"""On two ranks, the packages' trainers give what they give in one process."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from distributed.conftest import run_ranks as run_ranks

PROGRAMS = Path(__file__).with_name("ranks.py")
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(sys.path)}


def run_alone(script, *arguments):
    """Returns once the processes that the script started have ended too, as they hold its pipes."""
    with subprocess.Popen(
        [sys.executable, "-m", "steppe", "run", script, *arguments],
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            output = job.communicate(timeout=240)[0]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
    return job.returncode, output


@pytest.mark.parametrize(
    "program", ["lightning_trainer", "fabric", "accelerator", "transformers_trainer"]
)
def test_two_ranks_train_as_one_process(program, run_ranks):
    folder = run_ranks(2, PROGRAMS, program, env=ENVIRONMENT).folder
    first, second = (torch.load(folder / f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    status, output = run_alone(PROGRAMS, program)
    assert status == 0, output
    torch.testing.assert_close(first, torch.load("rank0.pt"), rtol=1e-4, atol=1e-5)


STARTS_ITS_OWN = """
import os, sys, time
if __name__ == "__main__" and "LOCAL_RANK" in os.environ:
    time.sleep(600)  # as a child that imports PyTorch waits for its parent
import lightning
if __name__ == "__main__":
    lightning.Fabric(accelerator="cpu", devices=2, strategy=sys.argv[1]).launch(print)
"""


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn", "ddp_fork"])
def test_lightning_cannot_start_the_ranks_itself(strategy):
    Path("script.py").write_text(STARTS_ITS_OWN)
    status, output = run_alone("script.py", strategy)
    assert status != 0
    assert "`steppe run --nproc-per-node 2" in output


@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_fork"])
def test_a_rank_cannot_start_more_ranks(strategy, run_ranks):
    job = run_ranks(2, STARTS_ITS_OWN.replace("time.sleep(600)", "pass"), strategy, check=False)
    assert job.returncode != 0
    assert "a child of a rank" in job.stderr


def test_packages_need_no_mpi_in_one_process():
    Path("script.py").write_text(
        "import sys; sys.modules['mpi4py'] = None\n"
        "from packages import ranks\n"
        "ranks.fabric(), ranks.accelerator()"
    )
    status, output = run_alone("script.py")
    assert status == 0, output
