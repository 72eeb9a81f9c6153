"""Running one function in several processes, and failing as soon as one of them does."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import wait
from typing import Any

_KILL_AFTER_SECONDS = 30


class ProcessException(Exception):
    """The failure of the process of number `error_index`."""

    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg, self.error_index = msg, error_index
        self.pid = self.error_pid = error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.pid)


class ProcessRaisedException(ProcessException):
    """The function raised an exception, whose traceback is in the message."""


class ProcessExitedException(ProcessException):
    """The process ended by a signal, or with a code other than 0."""

    def __init__(
        self,
        msg: str,
        error_index: int,
        error_pid: int,
        exit_code: int,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.pid, self.exit_code, self.signal_name)


def _follow_parent(sentinel: int) -> None:
    wait([sentinel])
    os.kill(os.getpid(), signal.SIGINT)


def _run(fn: Callable[..., Any], index: int, args: tuple[Any, ...], errors: Any) -> None:
    parent: Any = multiprocessing.parent_process()
    threading.Thread(target=_follow_parent, args=(parent.sentinel,), daemon=True).start()
    try:
        fn(index, *args)
    except KeyboardInterrupt:
        pass  # the parent has had it too, or is gone
    except Exception:
        errors.send(traceback.format_exc())
        sys.exit(1)


def _join_all(processes: list[Any], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))


class ProcessContext:
    """The processes of `start_processes`."""

    def __init__(self, processes: list[Any], error_pipes: list[Any]) -> None:
        self.processes = processes
        self.sentinels = {process.sentinel: index for index, process in enumerate(processes)}
        self._pipes = {pipe: index for index, pipe in enumerate(error_pipes)}
        self._tracebacks: dict[int, str] = {}

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits for a process to end, and says whether all have.

        If one has failed, the others get `grace_period` seconds and are then ended, and its failure
        is raised.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        ended: list[int] = []
        while self.sentinels and not ended:
            left = None if deadline is None else max(0, deadline - time.monotonic())
            if not (ready := wait([*self._pipes, *self.sentinels], left)):
                break
            # A long traceback fills its pipe, so it is read before the process ends.
            for pipe in [pipe for pipe in self._pipes if pipe.poll()]:
                index = self._pipes.pop(pipe)
                with pipe, contextlib.suppress(EOFError, OSError):
                    self._tracebacks[index] = pipe.recv()
            ended = [self.sentinels.pop(each) for each in ready if each in self.sentinels]
        for index in ended:
            self.processes[index].join()
            if self.processes[index].exitcode != 0:
                self._end_all(grace_period)
                raise self._failure(index)
        return not self.sentinels

    def _end_all(self, grace_period: float | None) -> None:
        _join_all(self.processes, grace_period or 0)
        for process in self.processes:
            process.terminate()
        _join_all(self.processes, _KILL_AFTER_SECONDS if grace_period is None else grace_period)
        for process in self.processes:
            process.kill()
            process.join()

    def _failure(self, index: int) -> ProcessException:
        pid, code = self.processes[index].pid, self.processes[index].exitcode
        if text := self._tracebacks.get(index):
            return ProcessRaisedException(f"process {index} raised:\n\n{text}", index, pid)
        name = {-each.value: each.name for each in signal.Signals}.get(code)
        cause = f"signal {name}" if name else f"exit code {code}"
        message = f"process {index} terminated with {cause}"
        return ProcessExitedException(message, index, pid, code, name)


SpawnContext = ProcessContext


def start_processes(
    fn: Callable[..., Any],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Runs `fn(i, *args)` in each of `nprocs` processes, and with `join` waits for them all."""
    context: Any = multiprocessing.get_context(start_method)
    args = tuple(args)
    processes, pipes = [], []
    try:
        for index in range(nprocs):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=_run, args=(fn, index, args, theirs), daemon=daemon)
            with theirs:
                process.start()
            processes.append(process)
            pipes.append(ours)
    except BaseException:
        ProcessContext(processes, pipes)._end_all(None)
        raise
    running = ProcessContext(processes, pipes)
    if not join:
        return running
    while not running.join():
        pass
    return None


spawn = start_processes
