"""Calls in flight, and the loop that moves them on.

A call is a generator that yields MPI's requests. A blocking MPI call would spin, and would heed
neither a timeout nor a signal. So whoever waits polls, and a thread does while nobody waits.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Generator, Hashable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import steppe
from steppe import Tensor
from steppe._compile.guards.watcher import current_watcher
from steppe.distributed import _ending

if TYPE_CHECKING:
    from steppe.distributed._groups import ProcessGroup

_T = TypeVar("_T")
#: Each step gives the requests that it waits for, and the bytes that they move.
Steps = Generator[tuple[list[Any], int], None, _T]

# A wait sleeps between polls once a step has taken longer than its bytes explain.
_LATENCY, _BYTES_PER_SECOND = 5e-4, 1e8
_LONGEST_SLEEP = 1e-3

#: Held for every call of MPI, and for the state below.
lock = threading.RLock()
_pending: list[Work] = []
_abandoned: list[object] = []  # MPI may still use their memory
_waiting = 0
_unattended = threading.Event()
_thread: threading.Thread | None = None


class DistError(RuntimeError):
    """A call between processes has failed."""


class DistBackendError(DistError):
    """The ranks disagree about a call, or one of them did not come in time."""


class Message(NamedTuple):
    """What sets a send or a receive apart from a collective."""

    #: The ranks that must answer it, and the channel and the number under which they would.
    answer: tuple[Sequence[int], Hashable, int]
    is_receive: bool


def keep_eager(name: str) -> None:
    """Refuses a plan to the call that is being recorded, since a replay would not communicate."""
    if watcher := current_watcher():
        watcher.refusal = f"it calls distributed.{name}"
    steppe.empty(0, dtype=steppe.uint8, device="cpu").numpy()  # every recorder sees an export


class Work:
    """A call that has begun. Its tensors must be left alone until it is complete."""

    def __init__(
        self,
        name: str,
        group: ProcessGroup,
        steps: Steps[Any],
        outputs: list[Tensor],
        message: Message | None = None,
    ) -> None:
        self._name, self._group, self._steps, self._outputs = name, group, steps, outputs
        self._message = message
        self._requests: list[Any] = []
        self._due = 0.0
        self._done = False
        self._error: BaseException | None = None
        self._value: Any = None
        with lock:
            if group._failure:
                raise DistBackendError(f"{name}: the group cannot be used, as {group._failure}")
            self._answer = (
                message.answer if message else (group._ranks, group._id, _ending.begin(group._id))
            )
            _pending.append(self)
            _poll()

    def is_completed(self) -> bool:
        """Whether it has ended, with or without an error."""
        keep_eager("Work.is_completed")
        _poll()
        return self._done

    def is_success(self) -> bool:
        """Whether it has ended without an error."""
        return self.is_completed() and self._error is None

    def exception(self) -> BaseException | None:
        """The error with which it has ended, if any."""
        return self._error

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Returns when it has ended, or raises its error.

        After this timeout the call goes on. After the group's, the group cannot be used.
        """
        keep_eager("Work.wait")
        return self._wait(timeout)

    def _wait(self, timeout: timedelta | None) -> bool:
        limit = (timeout or self._group._timeout).total_seconds()
        if not self._done and not _attend(self, limit, is_final=not timeout):
            reason = f"{self._name} timed out after {limit:g} s of waiting for a rank"
            if timeout:
                in_background(self)
                raise DistBackendError(reason)
            _abandon(self._group, reason)
        if self._error:
            raise self._error
        return True

    def result(self) -> list[Tensor]:
        """Waits, and gives the tensors that it wrote."""
        self.wait()
        return self._outputs

    def get_future(self) -> Future:
        """The `result`, as a future."""
        return Future(self)

    def _source_rank(self) -> int:
        """The group's rank from which a receive took its tensor."""
        self.wait()
        return int(self._value)

    def _advance(self) -> None:
        try:
            while not self._requests or self._requests[0].Testall(self._requests):
                self._requests, size = next(self._steps)
                self._due = time.monotonic() + _LATENCY + size / _BYTES_PER_SECOND
            if (gone := _ending.absentee(*self._answer)) is not None:
                _abandon(
                    self._group, f"{self._name} waits for rank {gone}, whose program has ended"
                )
        except StopIteration as end:
            self._value = end.value
            self._end(None)
        except DistError as error:  # raised where no message is under way
            self._end(error.with_traceback(None))
        except BaseException as error:
            _abandoned.append(error)  # its traceback holds the step's requests
            _abandon(self._group, f"{self._name} failed with {error!r}")
            if not isinstance(error, Exception):
                raise

    def _end(self, error: BaseException | None) -> None:
        self._error, self._done = error, True
        _pending.remove(self)
        release(self._group)


class Future:
    """The result of a `Work`."""

    def __init__(self, work: Work) -> None:
        self.done = work.is_completed
        self.wait = self.value = work.result


def release(group: ProcessGroup) -> None:
    """Frees the communicator of a destroyed group, once nothing is in flight on it."""
    with lock:
        is_idle = not group._failure and all(work._group is not group for work in _pending)
        if group._is_destroyed and is_idle and group._comm is not None:
            group._comm.Free()
            group._comm = None


def _abandon(group: ProcessGroup, reason: str) -> None:
    """Gives up on a group, whose ranks are no longer in step."""
    with lock:
        group._failure = reason
        for work in [each for each in _pending if each._group is group]:
            _abandoned.append(work)
            work._end(DistBackendError(f"rank {group.rank()} of {group.size()}: {reason}"))


def _poll() -> float:
    """Moves every call on, and gives the time by which the current steps should have ended."""
    with lock:
        busy: set[ProcessGroup] = set()  # a group's collectives run one after another
        due = 0.0
        for work in list(_pending):
            if work._done or (not work._message and work._group in busy):
                continue
            work._advance()
            if not work._done:
                due = max(due, work._due)
                if not work._message:
                    busy.add(work._group)
        return due


def _attend(work: Work, seconds: float, is_final: bool = False) -> bool:
    """Polls until the call has ended. False if the time runs out first.

    A final wait is one after which the call is given up, so it can be part of a deadlock.
    """
    global _waiting
    deadline = time.monotonic() + seconds
    stuck_at, is_stuck = deadline - seconds + _ending.SECONDS_UNTIL_STUCK, False
    with lock:
        _waiting += 1
    try:
        while True:
            due = _poll()
            if work._done:
                return True
            now = time.monotonic()
            if now > deadline:
                return False
            if now > stuck_at and is_final and not work._message:
                if not is_stuck:
                    is_stuck = True
                    _ending.tell_stuck(work._name, *work._answer[1:])
                if reason := _ending.deadlock(*work._answer):
                    _abandon(work._group, reason)
            if now < due:
                os.sched_yield()
            else:
                time.sleep(min((now - due) / 16, _LONGEST_SLEEP))
    except BaseException as error:
        _abandon(work._group, f"{work._name} was interrupted by {type(error).__name__}")
        raise
    finally:
        if is_stuck and (work._error or not work._done):
            _ending.tell_given_up(work._answer[1])
        with lock:
            _waiting -= 1


def _poll_unattended() -> None:
    while _unattended.wait():
        time.sleep(_LONGEST_SLEEP)
        if _waiting:
            continue
        with lock:
            _poll()
            if not _pending:
                _unattended.clear()


def in_background(work: Work) -> Work:
    """Lets a call go on while its caller computes."""
    global _thread
    with lock:
        if not work._done:
            _unattended.set()
            if _thread is None:
                _thread = threading.Thread(
                    target=_poll_unattended, name="steppe.distributed", daemon=True
                )
                _thread.start()
    return work


def finish(work: Work, async_op: bool) -> Work | None:
    """What a collective returns."""
    if async_op:
        return in_background(work)
    work._wait(None)
    return None


def outcome(name: str, group: ProcessGroup, steps: Steps[_T], message: Message | None = None) -> _T:
    """Runs the steps to their end, and gives what they return."""
    work = Work(name, group, steps, [], message)
    work.wait()
    value: _T = work._value
    return value


def drain() -> None:
    """At exit, completes what other ranks may wait for, and leaves no thread in MPI."""
    for work in [] if _ending.is_failing() else list(_pending):
        if not (work._message and work._message.is_receive):
            _attend(work, work._group._timeout.total_seconds())
    with lock:
        while _pending:
            _abandon(_pending[0]._group, "the program has ended")
