"""`steppe run` as a launcher and under one, and how a job ends."""

import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import textwrap
import time
import tomllib
from pathlib import Path

import pytest

import steppe
from steppe import __main__ as command
from steppe.distributed import _job

RUN = [sys.executable, "-m", "steppe", "run"]
MPIEXEC = os.path.join(sysconfig.get_path("scripts"), "mpiexec")
LAUNCHERS = {"own": [*RUN, "--nproc-per-node", "2"], "mpiexec": [MPIEXEC, "-n", "2", *RUN]}
PLACE = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE".split()
PATIENCE = 120
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
INSTALL_MPI = "pip install " + " ".join(f'"{r}"' for r in PROJECT["optional-dependencies"]["mpi"])
PRELUDE = """
import json, os, signal, subprocess, sys, time
from pathlib import Path
import torch
import torch.distributed as dist
rank = int(os.environ["RANK"])
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Job:
    """Its processes are those that work in its folder."""

    def __init__(self, folder, words, source, arguments, env):
        self.folder = folder
        (folder / "train.py").write_text(PRELUDE + textwrap.dedent(source))
        inherited = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
        self.process = subprocess.Popen(
            [*words, *arguments],
            cwd=folder,
            env={**inherited, **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def pids(self):
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (entry / "cwd").readlink() == self.folder:
                    found.append(int(entry.name))
        return found

    def wait_for(self, *names):
        def are_there():
            assert self.process.poll() is None, self.process.communicate()
            return all((self.folder / name).exists() for name in names)

        wait_until(are_there)

    def finish(self, stdin=""):
        self.stdout, self.stderr = self.process.communicate(stdin, timeout=PATIENCE)
        wait_until(lambda: not self.pids())
        return self.process.returncode


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start(words, source, arguments=("train.py",), **env):
        jobs.append(Job(tmp_path.resolve(), words, source, arguments, env))
        return jobs[-1]

    yield start
    for job in jobs:
        for pid in job.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        job.process.wait()


def listening(pids):
    """The local address of each listening TCP socket, and each UDP socket, of these processes."""
    owned = set()
    for pid in pids:
        for entry in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                owned.add(os.readlink(entry))
    found = []
    for table in ("tcp", "tcp6", "udp", "udp6"):
        path = Path("/proc/net", table)
        for row in map(str.split, path.read_text().splitlines()[1:] if path.exists() else ()):
            if f"socket:[{row[9]}]" in owned and (row[3] == "0A" or table.startswith("udp")):
                found.append(row[1])
    return found


DESCRIBES_ITSELF = """
    dist.init_process_group("gloo")
    total = torch.tensor([rank + 1])
    dist.all_reduce(total)
    facts = dict(env=dict(os.environ), argv=sys.argv[1:], total=total.item(), pid=os.getpid())
    facts.update(threads=torch.get_num_threads(), maps=Path("/proc/self/maps").read_text())

    # None of these children is a rank, and none ends the job.
    if (child := os.fork()) == 0:
        sys.exit(7)
    facts["fork"] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    loader = torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context="fork")
    facts["loaded"] = [batch.item() for batch in loader]
    if rank == 0:
        Path("child.py").write_text("import torch.distributed as d; d.init_process_group()")
        words = [sys.executable, "-m", "steppe", "run", "child.py"]
        facts["child"] = subprocess.run(words, capture_output=True, text=True).stderr

    Path(f"{rank}.json").write_text(json.dumps(facts))
    print("early", rank)
    Path(f"ready{rank}").touch()
    wait_for("go")
    dist.barrier()
    if rank == 0:
        print("read", sys.stdin.readline().strip())
    elif "--stdin" in sys.argv:
        assert sys.stdin.read() == ""
    for _ in range(200):
        print(*[rank] * 20)
    if rank == 0:
        time.sleep(0.3)  # A rank may go on alone.
        print("last")
"""


def check_description(job, arguments, threads):
    job.wait_for("ready0", "ready1")
    ranks = [json.loads((job.folder / f"{rank}.json").read_text()) for rank in range(2)]
    for rank, facts in enumerate(ranks):
        assert [int(facts["env"][name]) for name in PLACE] == [rank, 2, rank, 2, 0, 1]
        assert {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"} <= facts["env"].keys()
        assert facts["threads"] == int(facts["env"]["OMP_NUM_THREADS"]) == threads
        assert (facts["argv"], facts["total"]) == (arguments, 3)
        assert (facts["fork"], facts["loaded"]) == (7, [0, 1, 2, 3])
        # Such a file would outlive a job that fails.
        assert not re.findall(r"/dev/shm/\S+$", facts["maps"], re.M)
    assert "a child of a rank" in ranks[0]["child"]
    # Hydra leaks its own socket to the ranks.
    assert {*listening(facts["pid"] for facts in ranks)} <= {*listening([job.process.pid])}
    # The ranks wait, so these lines were not held back.
    early = b""
    while early.count(b"\n") < 2:
        early += os.read(job.process.stdout.fileno(), 100)
    assert sorted(early.decode().splitlines()) == ["early 0", "early 1"]


def check_finish(job):
    (job.folder / "go").touch()
    assert job.finish("typed\n") == 0, job.stderr
    lines = [" ".join([rank] * 20) for rank in "01"] * 200
    assert sorted(job.stdout.splitlines()) == sorted([*lines, "read typed", "last"])


@functools.cache
def default_threads():
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    code = "import steppe; print(steppe.get_num_threads())"
    return int(subprocess.check_output([sys.executable, "-c", code], env=env))


def test_a_launch_on_one_machine(start):
    arguments = ["--stdin", ":", "-n", "two words", "", "--nnodes", *map(str, range(100))]
    words = [*RUN, "--standalone", "--nnodes", "1", "--nproc_per_node=2", "-m", "train"]
    job = start(words, DESCRIBES_ITSELF, arguments)
    check_description(job, arguments, max(1, default_threads() // 2))
    assert len(job.pids()) > 3
    assert listening(job.pids()) == []
    check_finish(job)


def test_a_launch_by_mpiexec(start):
    job = start(LAUNCHERS["mpiexec"], DESCRIBES_ITSELF, OMP_NUM_THREADS="3")
    check_description(job, [], 3)
    assert listening([job.process.pid])  # Hydra does, which shows that the check can fail
    check_finish(job)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_launch_by_srun_is_known_by_its_variables(start, tmp_path, is_killed):
    # As from `srun --mpi=pmi2`, which says nothing of the host in MPICH's terms.
    words = [MPIEXEC, "-n", "2", "env", "-u", "MPI_LOCALNRANKS", "-u", "MPI_LOCALRANKID", *RUN]
    source = f"""
        print(*map(os.getenv, ["LOCAL_RANK", "LOCAL_WORLD_SIZE", "OMP_NUM_THREADS"]))
        if {is_killed} and rank == 1:
            os.kill(os.getpid(), 9)
        if rank == 0:
            sys.modules["mpi4py.MPI"].Finalize()  # as a program that uses MPI itself may
            time.sleep(0.2)
    """
    for name, body in [("scancel", 'echo "$*" >>cancelled'), ("sleep", "")]:
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}
    job = start(words, source, UCX_TLS="self,sm", PATH=f"{tmp_path}:{os.defpath}", **slurm)
    assert (job.finish() != 0) == is_killed, job.stderr
    if is_killed:
        calls = (tmp_path / "cancelled").read_text().splitlines()
        assert {*calls} == {
            "-s TERM 7.0",
            "-s KILL 7.0",
        }
    else:
        threads = max(1, default_threads() // 2)
        assert sorted(job.stdout.splitlines()) == [f"0 2 {threads}", f"1 2 {threads}"]
        assert not (tmp_path / "cancelled").exists()


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, None),  # the script of sbatch
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}, None),
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "1"}, 1),
        ({"SLURM_STEP_NUM_TASKS": "4"}, 4),
        ({"SLURM_STEP_NUM_TASKS": "2", "PMI_SIZE": "8"}, 8),
        ({"SLURM_STEP_NUM_TASKS": "2", "OMPI_COMM_WORLD_SIZE": "8"}, 8),
        ({"PMI_SIZE": "8", _job.RANK_PID: "1"}, None),
    ],
)
def test_the_size_of_a_launch(monkeypatch, variables, size):
    monkeypatch.setattr(os, "environ", variables)
    assert (_job.launch() or (None, None))[1] == size


def test_the_ranks_of_several_hosts(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    _job.describe(4, [0, 1, 0, 1, 1])
    assert [int(os.environ[name]) for name in PLACE] == [4, 5, 2, 3, 1, 2]


def test_ranks_split_only_the_cores_that_they_share():
    first, second = set(range(8)), set(range(8, 16))
    assert _job.share_of_threads(8, first, [first] * 4) == 2
    assert _job.share_of_threads(8, first, [first, second]) == 8
    assert _job.share_of_threads(8, first, [first, second, first, second]) == 4
    assert _job.share_of_threads(8, first, [first] * 9) == 1


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        ("--max-restarts 3", {}, "--max-restarts is not supported"),
        ("--nproc-per-node 2 --rdzv_endpoint=a:1", {}, "--rdzv_endpoint is not supported"),
        ("--nnodes 2", {}, "--nnodes must be 1"),
        ("--nproc-per-node 0", {}, "expected a positive integer"),
        ("--nproc-per-node gpu", {}, "expected a positive integer"),
        ("--nproc-per-node 2", {"PMI_SIZE": "4"}, "already started 4 processes"),
        ("", {"PMI_SIZE": "many"}, "PMI_SIZE must be a positive integer"),
        ("--nproc-per-node 2", {}, INSTALL_MPI),
        ("", {"SLURM_STEP_NUM_TASKS": "2"}, INSTALL_MPI),
    ],
)
def test_refusals_without_mpi(monkeypatch, capsys, words, variables, message):
    monkeypatch.setattr(os, "environ", dict(variables))
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr(sys, "argv", ["steppe", "run", *words.split(), __file__])
    with pytest.raises(SystemExit, match=r"[12]"):
        sys.exit(command.main())
    assert message in capsys.readouterr().err


def test_the_variables_of_another_launcher_are_refused(monkeypatch):
    monkeypatch.setattr(os, "environ", {"WORLD_SIZE": "2", "RANK": "0"})
    with pytest.raises(RuntimeError, match="no MPI launcher started this process"):
        _job.world()


def test_one_rank_needs_no_mpi(start):
    source = """
        dist.init_process_group()
        print(rank, dist.get_world_size(), "mpi4py" in sys.modules)
    """
    job = start([*RUN, "--nproc-per-node", "1"], source)
    assert (job.finish(), job.stdout) == (0, "0 1 False\n")


def test_a_launcher_that_does_not_match_the_library_is_an_error(start):
    job = start(RUN, "print('ran')", OMPI_COMM_WORLD_SIZE="2", OMPI_COMM_WORLD_LOCAL_SIZE="2")
    assert (job.finish(), job.stdout) == (1, "")
    assert "the launcher and the MPI library do not match" in job.stderr


FAILS_DURING_A_SAVE = """
    class Slow:
        def __reduce__(self):
            Path("saving").touch()
            time.sleep(1000)

    dist.init_process_group()
    if rank == 0:
        torch.save(torch.arange(5), "model.pt")
        torch.save([torch.zeros(5), Slow()], "model.pt")
    wait_for("saving")
    log = open("log", "w")
    log.write("kept")
"""


@pytest.mark.parametrize(
    ("launcher", "failure", "status", "cause"),
    [
        ("own", "raise ValueError('bad batch')", 1, "ValueError: bad batch"),
        ("own", "os.kill(os.getpid(), 9)", 137, "rank 1 was killed by signal 9"),
        ("mpiexec", "sys.exit(3)", 3, "rank 1 failed with status 3"),
    ],
)
def test_a_failure_ends_the_job_and_spares_the_checkpoint(start, launcher, failure, status, cause):
    job = start(LAUNCHERS[launcher], f"{FAILS_DURING_A_SAVE}    {failure}")
    assert job.finish() == status, job.stderr
    assert cause in job.stderr
    assert steppe.load(job.folder / "model.pt").tolist() == [0, 1, 2, 3, 4]
    assert sorted(os.listdir(job.folder)) == ["log", "model.pt", "saving", "train.py"]
    assert status == 137 or (job.folder / "log").read_text() == "kept"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("rank or dist.init_process_group()", "waits for rank 1"),
        ("dist.init_process_group(); rank or dist.recv(torch.ones(1))", "waits for rank 1"),
        ("os._exit(0) if rank else time.sleep(1000)", "rank 1 ended abruptly"),
    ],
)
def test_a_rank_that_ends_early_fails_those_that_wait(start, source, cause):
    job = start(LAUNCHERS["own"], source)
    assert job.finish() == 1, job.stderr
    assert cause in job.stderr


WAITS = """
    dist.init_process_group()
    try:
        Path(f"ready{rank}").touch()
        time.sleep(1000) if rank else dist.barrier()
    except KeyboardInterrupt:
        time.sleep(0.3 * rank)  # The first rank to end does not cut this short.
        print("interrupted", rank)
        raise
"""


def test_ctrl_c_reaches_every_rank_once(start):
    job = start(LAUNCHERS["own"], WAITS)
    job.wait_for("ready0", "ready1")
    os.killpg(job.process.pid, signal.SIGINT)
    assert job.finish() == 130, job.stderr
    assert sorted(job.stdout.splitlines()) == ["interrupted 0", "interrupted 1"]


def test_a_killed_launcher_leaves_no_process(start):
    job = start(LAUNCHERS["own"], "\n    subprocess.Popen(['sleep', '1000'])" + WAITS)
    job.wait_for("ready0", "ready1")
    job.process.kill()
    assert job.finish() == -signal.SIGKILL
    assert job.pids() == []


def test_a_lone_process_that_starts_mpi_opens_no_port(start):
    job = start(RUN, "from mpi4py import MPI; Path('ready').touch(); wait_for('go')", RANK="0")
    job.wait_for("ready")
    assert listening(job.pids()) == []
    (job.folder / "go").touch()
    assert job.finish() == 0
