"""The processes that make a loader's batches.

Each worker has one connection, and answers its requests in order. So the caller gets batches in
order by reading the connections in the order of its requests.
"""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import os
import pickle
import queue
import random
import signal
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import wait
from typing import Any, NamedTuple, NoReturn

import numpy as np

import steppe
from steppe import _sharing
from steppe.utils.data import _worker_info
from steppe.utils.data._fetch import Fetcher

_LENGTH_BYTES = 8
_LARGE_BYTES = 1 << 16
_FETCH, _NEXT, _FIRST, _QUIT = range(4)


class _EndOfStream:
    """The answer of a worker whose IterableDataset has run out."""


class _Failure(NamedTuple):
    """An exception on its way to the caller. It travels as text, since many do not unpickle."""

    pickled_type: bytes
    text: str

    @classmethod
    def caught(cls, error: Exception, worker: int) -> _Failure:
        text = f"Caught {type(error).__name__} in DataLoader worker process {worker}.\n"
        try:
            kind = pickle.dumps(type(error))
        except (pickle.PicklingError, AttributeError):
            kind = pickle.dumps(RuntimeError)
        return cls(kind, f"{text}Original {traceback.format_exc()}")

    def rethrow(self) -> NoReturn:
        try:
            error = pickle.loads(self.pickled_type)(_Verbatim(self.text))
        except Exception:  # it takes other arguments
            error = None
        # StopIteration would end the caller's loop in silence.
        if error is None or isinstance(error, StopIteration):
            error = RuntimeError(self.text)
        raise error


class _Verbatim(str):
    """KeyError shows its argument's repr, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


def _new_buffer(count: int) -> memoryview:
    """From steppe's cache, so that a steady loader takes no page faults."""
    return steppe.empty(count, dtype=steppe.uint8, device="cpu").numpy().data


def _pack(value: Any) -> list[Any]:
    """A pickle, then the large buffers that it leaves out. A data set may reuse its memory, so
    they are copies."""
    large = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        data = buffer.raw()
        if data.nbytes >= _LARGE_BYTES:
            large.append(_new_buffer(data.nbytes))
            large[-1][:] = data
        return data.nbytes < _LARGE_BYTES

    return [pickle.dumps(value, 5, buffer_callback=keep_inside), *large]


def _send_answers(connection: Any, answers: queue.SimpleQueue[list[Any]]) -> None:
    """On a thread of its own, so that the worker goes on while the caller is not reading."""
    with contextlib.suppress(OSError), open(connection.fileno(), "wb", closefd=False) as stream:
        while True:
            for part in [*answers.get(), b""]:  # an empty part ends the answer
                stream.write(len(part).to_bytes(_LENGTH_BYTES, "little"))
                stream.write(part)
            stream.flush()


def _serve(
    connection: Any,
    fetcher: Fetcher,
    info: _worker_info.WorkerInfo,
    initialise: Callable[[int], object] | None,
) -> None:
    # The caller gets the interrupt, and ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _worker_info.current = info
    steppe.set_num_threads(1)
    steppe.manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(np.random.SeedSequence(info.seed).generate_state(4))
    answers: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
    threading.Thread(target=_send_answers, args=(connection, answers), daemon=True).start()
    parent: Any = multiprocessing.parent_process()
    stream: Iterator[Any] = iter(())
    while parent.sentinel not in wait([connection, parent.sentinel]):
        try:
            verb, indices = connection.recv()
        except (EOFError, OSError):
            return
        if verb == _QUIT:
            return
        try:
            if initialise is not None:
                initialise(info.id)
                initialise = None
            if verb == _FIRST:
                stream = fetcher.stream()
            batch = fetcher.fetch(indices) if verb == _FETCH else next(stream, _EndOfStream)
            answers.put(_pack(batch))
        except Exception as error:
            answers.put(_pack(_Failure.caught(error, info.id)))


def _shut_down(owner: int, workers: list[tuple[Any, Any]], pending: deque[int]) -> None:
    if os.getpid() != owner:  # a forked child has a copy of the pool, but not its processes
        return
    for number, (process, connection) in enumerate(workers):
        if number in pending:
            process.terminate()
        else:
            with contextlib.suppress(OSError):
                connection.send((_QUIT, None))
    for process, connection in workers:
        process.join(5)
        process.kill()
        process.join()
        connection.close()
    pending.clear()


class WorkerPool:
    """Running workers. They end when the pool is closed or dropped, or their parent dies."""

    def __init__(
        self,
        fetcher: Fetcher,
        count: int,
        seed: int,
        initialise: Callable[[int], object] | None,
        context: Any,
    ) -> None:
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self.workers: list[tuple[Any, Any]] = []
        self.pending: deque[int] = deque()  # who owes an answer, oldest request first
        self.passes = 0
        self.close = weakref.finalize(self, _shut_down, os.getpid(), self.workers, self.pending)
        for number in range(count):
            ours, theirs = context.Pipe()
            info = _worker_info.WorkerInfo(number, count, seed + number, fetcher.dataset)
            process = context.Process(
                target=_serve, args=(theirs, fetcher, info, initialise), daemon=True
            )
            try:
                with theirs, _sharing.copying_the_unshared():
                    process.start()
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                error.add_note(
                    f"DataLoader: workers that start by {context.get_start_method()!r} get a "
                    "pickle of the data set and its functions. Define them at the top of a module, "
                    "or pass multiprocessing_context='fork'."
                )
                raise
            self.workers.append((process, ours))

    def is_open(self) -> bool:
        return self.close.alive

    def ask(self, worker: int, verb: int, indices: Any = None) -> None:
        with contextlib.suppress(ConnectionError):  # its death is reported when its turn comes
            # `send` would move a tensor of indices to shared memory.
            self.workers[worker][1].send_bytes(pickle.dumps((verb, indices)))
        self.pending.append(worker)

    def receive(self, timeout: float) -> tuple[int, Any]:
        """The worker that had the oldest request, and the parts of its answer."""
        worker = self.pending[0]
        process, connection = self.workers[worker]
        try:
            ready = wait([connection, process.sentinel], timeout or None)
            if not ready:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
            try:
                if not connection.poll():
                    raise EOFError
                answer = []
                while length := int.from_bytes(self._read(connection, _LENGTH_BYTES), "little"):
                    answer.append(self._read(connection, length))
            except (EOFError, ConnectionError):
                process.join(1)
                raise RuntimeError(
                    f"DataLoader worker {worker} (pid {process.pid}) exited unexpectedly, "
                    f"with code {process.exitcode}"
                ) from None
        except BaseException:  # part of an answer may have been read
            self.close()
            raise
        return self.pending.popleft(), answer

    @staticmethod
    def _read(connection: Any, count: int) -> memoryview:
        stream = io.FileIO(connection.fileno(), closefd=False)
        rest = whole = _new_buffer(count)
        while rest:
            if not (arrived := stream.readinto(rest)):
                raise EOFError
            rest = rest[arrived:]
        return whole


class WorkerPass:
    """One pass over the data. `indices` is None for an IterableDataset."""

    def __init__(
        self,
        pool: WorkerPool,
        indices: Iterator[Any] | None,
        ahead: int,
        timeout: float,
        keep_workers: bool,
    ) -> None:
        self._pool, self._indices = pool, indices
        self._timeout, self._keep_workers = timeout, keep_workers
        while pool.pending:  # from a pass that was left early
            pool.receive(timeout)
        pool.passes += 1
        self._number = pool.passes
        for turn in range(ahead):
            for worker in range(len(pool.workers)):
                self._request(worker, _NEXT if turn else _FIRST)

    def _request(self, worker: int, stream_verb: int = _NEXT) -> None:
        if self._indices is None:
            self._pool.ask(worker, stream_verb)
        elif (indices := next(self._indices, _EndOfStream)) is not _EndOfStream:
            self._pool.ask(worker, _FETCH, indices)

    def __iter__(self) -> WorkerPass:
        return self

    def __next__(self) -> Any:
        if self._number != self._pool.passes:
            raise RuntimeError("DataLoader: a newer pass has taken over the persistent workers")
        while self._pool.pending:
            worker, answer = self._pool.receive(self._timeout)
            batch = pickle.loads(answer[0], buffers=answer[1:])
            if batch is _EndOfStream:
                continue
            self._request(worker)
            if isinstance(batch, _Failure):
                batch.rethrow()
            return batch
        if not self._keep_workers:
            self._pool.close()
        raise StopIteration
