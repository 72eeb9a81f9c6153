"""Ends the processes that a program started as its other ranks, which MPI cannot join.

Lightning starts them with plain `python`. Where PyTorch is installed they then run on it, and
would wait half an hour for a first rank that has already failed.
"""

import atexit
import contextlib
import functools
import os
import signal
from pathlib import Path


def _is_stray(process: Path, size: int) -> bool:
    parent = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])
    if parent != os.getpid():
        return False
    variables = (process / "environ").read_bytes().split(b"\0")
    has_other_rank = any(f"LOCAL_RANK={rank}".encode() in variables for rank in range(1, size))
    return has_other_rank and f"WORLD_SIZE={size}".encode() in variables


def _end(size: int) -> None:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended meanwhile
            if _is_stray(process, size):
                os.kill(int(process.name), signal.SIGTERM)


@functools.cache
def end_at_exit(size: int) -> None:
    """Not at once, since Lightning kills a parent whose child has died, before it can say why."""
    atexit.register(_end, size)
