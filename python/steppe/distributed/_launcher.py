"""`steppe run --nproc-per-node`: starts the ranks of one machine, and sees that they all end.

MPICH's gforker introduces them to each other. Unlike Hydra, it listens on no port.
"""

import contextlib
import fcntl
import importlib.metadata
import importlib.util
import json
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import time

import steppe
from steppe.distributed import _ending, _job

_MPIEXEC = "mpiexec.gforker"
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PASSED_SIGNALS = (*_ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)


def _find_mpiexec(count: int) -> str:
    if importlib.util.find_spec("mpi4py") is None:
        raise _job.LaunchError(f"{count} processes need MPI: {_job.INSTALL}")
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("mpich") or ():
            if file.name == _MPIEXEC and os.path.exists(path := str(file.locate())):
                return path
    if found := shutil.which(_MPIEXEC):
        return found
    raise _job.LaunchError(
        f"--nproc-per-node needs MPICH's {_MPIEXEC}: {_job.INSTALL}. With another MPI, use "
        f"`mpiexec -n {count} steppe run`"
    )


def _environment(count: int, program: list[str]) -> dict[str, str]:
    outer = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", _job.RANK_PID)  # of a launcher around this one
    values = {name: value for name, value in os.environ.items() if not name.startswith(outer)}
    # gforker limits the number of arguments, and reads ":" as its own.
    values["STEPPE_PROGRAM"] = json.dumps(program)
    values["MPI_LOCALNRANKS"] = str(count)
    values.setdefault("FI_PROVIDER", "shm")  # as UCX_TLS does, for an MPICH on libfabric
    # Set this early, it reaches NumPy too.
    if not values.get("OMP_NUM_THREADS"):
        values["OMP_NUM_THREADS"] = str(max(1, steppe.get_num_threads() // count))
    return values


class _Supervisor:
    """The job is one process group, in a session of its own, so each signal reaches it once."""

    def __init__(self, group: int) -> None:
        self.group = group
        self.statuses: dict[int, int] = {}  # by rank, in the order of ending
        self.received = 0
        self.is_aborted = False  # before any rank had failed
        self.deadline = math.inf

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.group, number)

    def on_signal(self, number: int, frame: object) -> None:
        if number in _ENDING_SIGNALS:
            is_impatient = number == self.received == signal.SIGINT
            seconds = 0 if is_impatient else _ending.SECONDS_AFTER_SIGNAL
            self.deadline = min(self.deadline, time.monotonic() + seconds)
            if self.received:
                return
            self.received = number
        self.send(number)

    def on_suspend(self, number: int, frame: object) -> None:
        self.send(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        self.send(signal.SIGCONT)

    def wait(self, reports: int, count: int) -> None:
        with open(reports, "rb", buffering=0) as lines:
            while len(self.statuses) < count and time.monotonic() < self.deadline:
                if not select.select([lines], [], [], 0.1)[0]:
                    continue
                if not (line := lines.readline()):
                    return
                if line != b"aborted\n":
                    rank, status = map(int, line.split())
                    self.statuses[rank] = status
                    if status == 0:
                        continue
                elif not any(self.statuses.values()):
                    self.is_aborted = True
                if self.deadline == math.inf:
                    self.deadline = time.monotonic() + _ending.SECONDS_AFTER_FAILURE
                    self.send(signal.SIGTERM)

    def verdict(self, count: int) -> tuple[int, str]:
        """The job's exit status, and the reason for one that is not 0."""
        if len(self.statuses) == count and not any(self.statuses.values()):
            return 0, ""
        if self.received:
            return 128 + self.received, f"stopped by {signal.Signals(self.received).name}"
        failed = [(rank, status) for rank, status in self.statuses.items() if status]
        if failed and not self.is_aborted:
            stopped = (_ending.STOPPED, -signal.SIGTERM)
            rank, status = min(failed, key=lambda report: report[1] in stopped)
            if status > 0:
                return status, f"rank {rank} failed with status {status}"
            name = signal.strsignal(-status)
            return 128 - status, f"rank {rank} was killed by signal {-status} ({name})"
        if gone := [rank for rank, status in self.statuses.items() if status == 0]:
            return 1, f"rank {gone[0]} ended abruptly, while others still ran"
        return 1, "MPI aborted the job"


def _inheritable(stream: int) -> int:
    try:
        return fcntl.fcntl(stream, fcntl.F_DUPFD, 3)
    except OSError:  # it is closed
        return _inheritable(os.open(os.devnull, os.O_RDWR))


def launch(count: int, program: list[str]) -> int:
    """Runs `steppe run PROGRAM` on `count` ranks, and gives the job's exit status."""
    mpiexec = _find_mpiexec(count)
    streams = [_inheritable(stream) for stream in range(3)]
    (reports, report), (lifeline, _) = os.pipe(), os.pipe()
    keeper = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "_keeper.py")]
    rank = [sys.executable, "-P", "-m", "steppe", "run"]
    # mpiexec and the keepers inherit the mask, and so leave these signals to the ranks.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_SIGNALS)
    process = subprocess.Popen(
        [mpiexec, "-n", str(count), *keeper, *map(str, [report, *streams]), *rank],
        env=_environment(count, program),
        stdin=subprocess.DEVNULL,
        pass_fds=[report, lifeline, *streams],
        start_new_session=True,
    )
    for descriptor in (report, *streams):
        os.close(descriptor)
    # However this process dies, its end of the pipe closes, and the kernel then kills the group.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -process.pid)
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    supervisor = _Supervisor(process.pid)
    for number in _PASSED_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, supervisor.on_signal)
    signal.signal(signal.SIGTSTP, supervisor.on_suspend)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    supervisor.wait(reports, count)
    status, reason = supervisor.verdict(count)
    if status:
        supervisor.send(signal.SIGKILL)
        print(f"steppe run: {reason}", file=sys.stderr)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)  # what a good job left running is meant to stay
    process.wait()
    return status
