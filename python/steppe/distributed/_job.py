"""This process's place in a job of several, and the MPI that joins them."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import steppe
from steppe.distributed import _ending, _strays

# Not the extra's name: where steppe runs from a clone, pip would look for steppe in the index.
INSTALL = 'pip install "mpi4py>=4.1" "mpich>=5"'
# A rank sets this, and so tells its children that the launcher's variables are not about them.
RANK_PID = "STEPPE_RANK_PID"
# The number of ranks, and of those on this host. Slurm is last, since mpiexec may run inside it.
# Its variable is a step's: sbatch and salloc set SLURM_NTASKS for what is one process.
_LAUNCHERS = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_LOCAL_SIZE",
    "PMI_SIZE": "MPI_LOCALNRANKS",
    "SLURM_STEP_NUM_TASKS": "SLURM_STEP_TASKS_PER_NODE",
}
# With these, a child that loads MPI would take its parent's place.
_CONNECTIONS = ("PMI_FD", "PMI_PORT", "PMIX_NAMESPACE", "PMIX_RANK")

_world: Any = None


class LaunchError(RuntimeError):
    """The processes of a job cannot be joined."""


def _number(name: str) -> int:
    text = os.environ.get(name) or "1"
    if not text.isdecimal() or int(text) < 1:
        raise LaunchError(f"{name} must be a positive integer, but is {text!r}")
    return int(text)


def launch() -> tuple[str, int] | None:
    """If a launcher started this very process, its variable for the number of ranks, and that."""
    if RANK_PID in os.environ:
        return None
    for name in _LAUNCHERS:
        # What is typed at the shell of `srun --pty` runs once, however many tasks there are.
        is_shell = name.startswith("SLURM") and "SLURM_PTY_PORT" in os.environ
        if name in os.environ and not is_shell:
            return name, _number(name)
    return None


def describe(rank: int, hosts: list[int]) -> None:
    """Sets torchrun's variables. `hosts` has, for each rank, the first rank on its host."""
    firsts = sorted(set(hosts))
    values = {
        "RANK": rank,
        "WORLD_SIZE": len(hosts),
        "LOCAL_RANK": hosts[:rank].count(hosts[rank]),
        "LOCAL_WORLD_SIZE": hosts.count(hosts[rank]),
        "GROUP_RANK": firsts.index(hosts[rank]),
        "GROUP_WORLD_SIZE": len(firsts),
        "ROLE_NAME": "default",
        "ROLE_RANK": rank,
        "ROLE_WORLD_SIZE": len(hosts),
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
    }
    os.environ.update({name: str(value) for name, value in values.items()})
    # Scripts and packages read these. Nothing listens there.
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    os.environ.setdefault("TORCHELASTIC_RUN_ID", os.environ.get("SLURM_JOB_ID", "none"))


def _stay_on_this_host() -> None:
    os.environ.setdefault("UCX_TLS", "self,sm")  # or UCX listens on every interface


def before_mpi_loads() -> None:
    """Lightning starts MPI even in a lone process, only to ask how many processes there are."""
    if os.environ.keys().isdisjoint([*_LAUNCHERS, *_CONNECTIONS]):
        _stay_on_this_host()


def _start_mpi(variable: str, size: int) -> Any:
    if os.environ.get(_LAUNCHERS[variable]) == str(size):
        _stay_on_this_host()
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            # Finalizing waits for all ranks, which neither a failed rank nor a fork may do.
            mpi4py.rc.finalize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second is for a missing library
        raise LaunchError(
            f"{variable} asks for {size} processes, which needs MPI: {INSTALL} ({error})"
        ) from None
    if not MPI.Is_initialized():
        MPI.Init_thread()
    library = MPI.get_vendor()[0]
    if MPI.COMM_WORLD.size != size:
        _unlink_shared_memory()
        raise LaunchError(
            f"{variable} says that there are {size} processes, but {library} sees "
            f"{MPI.COMM_WORLD.size}, so the launcher and the MPI library do not match. Use the "
            "library's own mpiexec. srun needs --mpi=pmi2 for MPICH, and --mpi=pmix for Open MPI"
        )
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise LaunchError(f"steppe needs MPI_THREAD_MULTIPLE, but {library} started without it")
    return MPI


def share_of_threads(threads: int, cores: set[int], neighbours: list[set[int]]) -> int:
    """Ranks that may run on the same cores split them. `neighbours` includes this rank."""
    return max(1, threads // sum(not cores.isdisjoint(other) for other in neighbours))


def _unlink_shared_memory() -> None:
    """MPICH does so only when it finalizes, so each failed job would leave megabytes behind."""
    for path in re.findall(r"/dev/shm/mpich_\w+$", Path("/proc/self/maps").read_text(), re.M):
        with contextlib.suppress(OSError):
            os.unlink(path)


def _keep_from_children() -> None:
    os.environ[RANK_PID] = str(os.getpid())
    with contextlib.suppress(KeyError, OSError):
        os.set_inheritable(int(os.environ["PMI_FD"]), False)
    for name in _CONNECTIONS:
        os.environ.pop(name, None)


def _slurm_step(size: int) -> str | None:
    """The step whose tasks are the ranks, if srun started them, and not an mpiexec inside it."""
    if "MPI_LOCALNRANKS" in os.environ or "OMPI_COMM_WORLD_SIZE" in os.environ:
        return None
    job, step, tasks = (os.getenv(f"SLURM_{x}") for x in ("JOB_ID", "STEP_ID", "STEP_NUM_TASKS"))
    return f"{job}.{step}" if job and step and tasks == str(size) else None


def _join(variable: str, size: int, is_supervised: bool = False) -> None:
    global _world
    mpi = _start_mpi(variable, size)
    comm, cores = mpi.COMM_WORLD, os.sched_getaffinity(0)
    host = comm.Split_type(mpi.COMM_TYPE_SHARED, key=comm.rank)
    neighbours = host.allgather(cores)
    hosts = comm.allgather(host.bcast(comm.rank))
    host.Free()
    if any(hosts):
        os.environ.setdefault("MASTER_ADDR", comm.bcast(os.uname().nodename))
    describe(comm.rank, hosts)
    if not os.environ.get("OMP_NUM_THREADS"):
        steppe.set_num_threads(share_of_threads(steppe.get_num_threads(), cores, neighbours))
        os.environ["OMP_NUM_THREADS"] = str(steppe.get_num_threads())
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # whole lines, so that those of two ranks do not mix
            stream.reconfigure(line_buffering=True, write_through=False)
    _ending.watch(mpi, is_supervised)
    _unlink_shared_memory()
    _keep_from_children()
    if step := _slurm_step(size):
        _ending.cancel_step_if_killed(step)
    _world = comm


def world() -> Any:
    """mpi4py's COMM_WORLD, or None for a lone process, which never imports MPI."""
    is_child = os.environ.get(RANK_PID, str(os.getpid())) != str(os.getpid())
    if is_child and (_world is not None or _number("WORLD_SIZE") > 1):  # a fork has its parent's
        raise LaunchError(
            "this process is a child of a rank, and not a rank. The launcher starts every rank, "
            "so call the worker without multiprocessing."
        )
    if _world is None:
        if (found := launch()) and found[1] > 1:
            _join(*found)
        elif (size := _number("WORLD_SIZE")) > 1:
            _strays.end_at_exit(size)
            raise LaunchError(
                f"WORLD_SIZE is {size}, but no MPI launcher started this process. Use `steppe run "
                f"--nproc-per-node {size}`, mpiexec or srun. They need MPI: {INSTALL}"
            )
    return _world


def run(program: Callable[[], int], is_supervised: bool) -> int:
    """Runs `program`, as a rank if a launcher started this process, and gives its exit status.

    A rank joins at once. One that ended before it did would leave the others waiting for it.
    """
    variable, size = launch() or ("", 0)
    if size > 1:
        _join(variable, size, is_supervised)
        return _ending.run(program)
    if size == 1 and "WORLD_SIZE" not in os.environ:
        describe(0, [0])
    return program()
