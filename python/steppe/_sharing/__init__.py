"""How `multiprocessing` sends tensors, once this is imported.

One that is in shared memory arrives as that memory. Any other arrives as a copy, until
`share_whatever_is_sent` is called. `import steppe` leaves this out, as `multiprocessing` is slow to
import.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import resource
import threading
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

from steppe import _C
from steppe._C import Tensor
from steppe._sharing import descriptors
from steppe.storage import UntypedStorage

_thread = threading.local()
_moves = False


def share_whatever_is_sent() -> None:
    """From now on, sending a CPU tensor moves it to shared memory, as in PyTorch."""
    global _moves
    _moves = True


@contextlib.contextmanager
def copying_the_unshared() -> Iterator[None]:
    """Within this, only what is in shared memory already is sent as shared memory."""
    _thread.copies = True
    try:
        yield
    finally:
        _thread.copies = False


def _travels_shared(value: Any) -> bool:
    moves = _moves and not getattr(_thread, "copies", False)
    return value.device.type == "cpu" and (moves or value.is_shared())


def _make_room(descriptor: int) -> None:
    """Each shared storage keeps a descriptor, and the usual soft limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != hard and descriptor > soft // 2:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def reduce_storage(storage: UntypedStorage) -> Any:
    if not _travels_shared(storage):
        return storage.__reduce__()
    if threading.current_thread() is not threading.main_thread():
        # A queue pickles on a thread of its own, while a kernel may be reading the old memory.
        # That stays valid once its address has been given out.
        storage.data_ptr()
    descriptor, nbytes = storage._share_fd_cpu_()
    _make_room(descriptor)
    return rebuild_storage, (descriptors.offer(descriptor, storage), nbytes)


def rebuild_storage(ticket: descriptors.Ticket, nbytes: int) -> UntypedStorage:
    descriptor = descriptors.claim(ticket)
    try:
        _make_room(descriptor)
        return UntypedStorage._new_shared_fd_cpu(descriptor, nbytes)
    finally:
        os.close(descriptor)


def reduce_tensor(tensor: Tensor) -> Any:
    if not _travels_shared(tensor):
        return tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    layout = tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    arguments = tensor.untyped_storage(), layout, tensor.requires_grad
    return rebuild_tensor, arguments, vars(tensor) or None


def rebuild_tensor(storage: UntypedStorage, layout: tuple[Any, ...], requires_grad: bool) -> Any:
    return _C._view_storage(storage._bytes(), *layout).requires_grad_(requires_grad)


ForkingPickler.register(Tensor, reduce_tensor)
ForkingPickler.register(UntypedStorage, reduce_storage)
