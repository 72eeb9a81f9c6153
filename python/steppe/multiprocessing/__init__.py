"""The standard library's `multiprocessing`, with tensors that travel as shared memory."""

import multiprocessing as _standard
from multiprocessing import *  # noqa: F403
from multiprocessing import pool as pool
from multiprocessing import queues as queues

from steppe import _sharing
from steppe.multiprocessing import reductions as reductions
from steppe.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    SpawnContext,
    spawn,
    start_processes,
)

__all__ = [
    "ProcessContext",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "get_all_sharing_strategies",
    "get_sharing_strategy",
    "set_sharing_strategy",
    "spawn",
    "start_processes",
]
__all__ += _standard.__all__

_sharing.share_whatever_is_sent()
_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """The name last given to `set_sharing_strategy`."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Both names give memory that has no file, outlives its sender, and raises the limit on
    descriptors as needed. Those are the reasons to choose between PyTorch's two."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise ValueError(
            f"expected 'file_descriptor' or 'file_system' as strategy, but got {new_strategy!r}"
        )
    _strategy = new_strategy
