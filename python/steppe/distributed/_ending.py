"""Ends all the ranks of a job together.

A rank whose program is over tells the others its exit status, and stays until they have done the
same. After a failure they are stopped by SIGTERM, which lets a save clean up, and then by force.
A rank that is stuck in a collective tells them too, which shows a deadlock between two groups.
"""

import atexit
import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

STOPPED = 128 + signal.SIGTERM
INTERRUPTED = 128 + signal.SIGINT
SECONDS_AFTER_FAILURE = 3
# Longer, since a program may answer a signal by saving its state.
SECONDS_AFTER_SIGNAL = 10
SECONDS_UNTIL_STUCK = 1
_POLL_SECONDS = 0.05

_begun: Counter[Hashable] = Counter()
# The exit status of each rank that has ended, and what it had begun.
_ended: dict[int, tuple[int, Counter[Hashable]]] = {}
# The name, channel and number of the collective in which each rank was last stuck, and what it
# had begun. This rank's own is in `_to_tell` first.
_stuck: dict[int, tuple[str, Hashable, int, Counter[Hashable]]] = {}
_to_tell: list[tuple[str, Hashable, int, Counter[Hashable]]] = []
_deadlocked: set[Hashable] = set()  # channels, in which a rank that goes on is no longer stuck
_has_threads = False  # that begin operations, and so may do it while the main one waits


def begin(channel: Hashable) -> int:
    """Counts an operation on `channel`, which all that take part name alike. Gives its number."""
    global _has_threads
    _has_threads |= threading.current_thread() is not threading.main_thread()
    _begun[channel] += 1
    return _begun[channel]


def absentee(ranks: Iterable[int], channel: Hashable, number: int) -> int | None:
    """One of `ranks` that ended before it began that operation, which so can never finish."""
    for rank in ranks if _ended else ():
        if rank in _ended:
            status, begun = _ended[rank]
            # A failed rank stops the others itself, and more errors would bury its own.
            if not _is_failure(status) and begun[channel] < number:
                return rank
    return None


def tell_stuck(name: str, channel: Hashable, number: int) -> None:
    """Announces that this rank begins nothing more until that collective ends."""
    if not _has_threads and threading.current_thread() is threading.main_thread():
        _to_tell.append((name, channel, number, _begun.copy()))


def tell_given_up(channel: Hashable) -> None:
    """Takes that back. A deadlock stays announced, so that all of its ranks see it."""
    if channel not in _deadlocked:
        _to_tell.append(("", channel, 0, Counter()))


def deadlock(ranks: Iterable[int], channel: Hashable, number: int) -> str | None:
    """Describes one of `ranks` that cannot begin that collective, as it waits for this rank."""
    rank = _watcher.comm.rank
    if rank not in _stuck or _stuck[rank][1:3] != (channel, number):
        return None
    for other in _stuck.copy().keys() & ranks:
        name, its_channel, its_number, begun = _stuck[other]
        members: Any = its_channel
        if its_channel in _deadlocked:
            continue
        if rank in members[0] and _begun[its_channel] < its_number and begun[channel] < number:
            _deadlocked.update((channel, its_channel))
            return (
                f"this rank's {_stuck[rank][0]} and rank {other}'s {name} wait for each other, in "
                "different groups. All ranks must make the same collective calls, and the same "
                "backward passes through a DistributedDataParallel"
            )
    return None


def _is_failure(status: int) -> bool:
    return status not in (0, STOPPED, INTERRUPTED)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


class _Watcher:
    def __init__(self, mpi: Any, is_supervised: bool) -> None:
        self.mpi, self.is_supervised = mpi, is_supervised
        self.comm, self.pid = mpi.COMM_WORLD.Dup(), os.getpid()
        self.status: int | None = None  # this rank's
        self.has_returned = False  # from `run`
        self.cause = 0  # the first status of any rank that is not 0
        self.deadline = math.inf
        self.shell: subprocess.Popen[bytes] | None = None
        self.all_ended = threading.Event()

    def end(self, status: int) -> None:
        if self.status is None and os.getpid() == self.pid:
            self.status = status
            if _is_failure(status) and not self.is_supervised:
                message = f"steppe: rank {self.comm.rank} failed with status {status}\n"
                os.write(2, message.encode())

    def on_sigterm(self, number: int, frame: object) -> None:
        if self.status is None:
            self.end(STOPPED)
            raise SystemExit(STOPPED)

    def in_fork(self) -> None:
        if signal.getsignal(signal.SIGTERM) == self.on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def hear(self, rank: int, status: int, begun: Counter[Hashable]) -> None:
        _ended[rank] = status, begun
        if status == 0 or self.cause:
            return
        self.cause = status
        seconds = SECONDS_AFTER_FAILURE if _is_failure(status) else SECONDS_AFTER_SIGNAL
        # The rank at fault goes first, so that the launcher reports it.
        self.deadline = time.monotonic() + seconds + (2 if rank != self.comm.rank else 0)
        if _is_failure(status) and self.status is None:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def listen(self) -> None:
        sends: list[Any] = []
        notices: list[Any] = []
        while time.monotonic() < self.deadline:
            notices = [notice for notice in notices if not notice.Test()]
            while _to_tell and not sends:
                notice = self.comm.rank, None, _to_tell.pop(0)
                notices += [self.comm.isend(notice, rank) for rank in range(self.comm.size)]
            if self.status is not None and not sends:
                news = self.comm.rank, self.status, _begun.copy()
                sends = [self.comm.isend(news, rank) for rank in range(self.comm.size)]
            while message := self.comm.improbe():
                rank, status, details = message.recv()
                if status is None:
                    _stuck[rank] = details
                else:
                    self.hear(rank, status, details)
            if len(_ended) == self.comm.size and self.mpi.Request.Testall(sends + notices):
                self.all_ended.set()
                if not self.cause:
                    return
            time.sleep(_POLL_SECONDS)
        self.abort()

    def abort(self) -> None:
        if not self.is_supervised:
            self.mpi.COMM_WORLD.Abort(self.cause)
        os._exit(self.status or STOPPED)

    def wait_for_all(self, *unused: object) -> None:
        self.end(int(is_failing()))
        _flush()
        while not self.all_ended.is_set():
            try:
                self.all_ended.wait()
            except KeyboardInterrupt:
                continue  # so were the ranks that still run, and they end the job

    def at_exit(self) -> None:
        if os.getpid() != self.pid:
            return
        self.wait_for_all()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if self.shell:
            self.shell.communicate(b"\n")
        if not self.cause:
            if not self.mpi.Is_finalized():
                self.mpi.Finalize()
        elif self.is_supervised:
            if self.status == 0:
                os._exit(STOPPED)
        elif self.status == self.cause:
            from mpi4py.run import set_abort_status

            set_abort_status(self.cause)  # aborts once Python has closed the program's files
        else:
            threading.Event().wait()


_watcher: _Watcher


def watch(mpi: Any, is_supervised: bool) -> None:
    """Every rank calls this once. A supervised rank need only exit for the job to end."""
    global _watcher
    _watcher = _Watcher(mpi, is_supervised)
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _watcher.on_sigterm)
        os.register_at_fork(after_in_child=_watcher.in_fork)
    # If the program calls MPI_Finalize itself, this runs first, while MPI still works.
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=_watcher.wait_for_all), True)
    atexit.register(_watcher.at_exit)
    threading.Thread(target=_watcher.listen, name="steppe-job", daemon=True).start()


def cancel_step_if_killed(step: str) -> None:
    """Slurm lets the other tasks wait for a killed one. So a shell stays behind to end them."""
    cancel = f'scancel -s TERM "$0"; sleep {SECONDS_AFTER_FAILURE}; scancel -s KILL "$0"'
    shell = subprocess.Popen(
        ["sh", "-c", f"trap '' INT TERM USR1 USR2; read -r done || {{ {cancel}; }}", step],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    assert shell.stdin is not None
    os.register_at_fork(after_in_child=shell.stdin.close)
    _watcher.shell = shell


def is_failing() -> bool:
    """Whether this rank, which is exiting, does so with a status other than 0."""
    if _watcher.status is None:  # Python keeps an uncaught exception in `last_value`.
        return not _watcher.has_returned and hasattr(sys, "last_value")
    return _watcher.status != 0


def run(program: Callable[[], int]) -> int:
    """Announces a failure at once. Success waits for the program's threads and exit handlers."""
    status = 1
    try:
        status = program()
        return status
    except SystemExit as error:
        status = error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
        raise
    except KeyboardInterrupt:
        status = INTERRUPTED
        raise
    finally:
        _watcher.has_returned = True
        if status:
            _watcher.end(status)
