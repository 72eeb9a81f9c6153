"""This process's place in a job of several, and the MPI that joins them."""

import functools
import os
from typing import Any


@functools.cache
def world() -> Any:
    """mpi4py's COMM_WORLD, or None for a lone process, which never imports MPI."""
    if int(os.environ.get("PMI_SIZE", "1")) == 1:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise RuntimeError("WORLD_SIZE asks for several processes, but MPI did not start them")
        return None
    from mpi4py import MPI

    return MPI.COMM_WORLD


def enter() -> None:
    """Gives a rank the variables that torchrun would."""
    if "PMI_RANK" in os.environ:
        rank, size = os.environ["PMI_RANK"], os.environ["PMI_SIZE"]
        os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
