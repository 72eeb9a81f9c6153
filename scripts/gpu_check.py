"""Proves the CUDA back end on a machine with a GPU, within a deadline and without a network.

It needs nvcc, CMake, Ninja, what scripts/gpu-stage collects, and a Python with NumPy, pytest,
pytest-xdist, PyTorch and cuDNN. That is PYTHON, or else the one in .venv, or else python3.

Each step gets a share of the time that is left. One that runs out goes on after the others.
The exit status is 1 if anything failed, and 3 if nothing failed but time ran out.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STAGED = ROOT / ".inc"
CUDA_BUILD, EXTENSION_BUILD = ROOT / "build-gpu-cuda", ROOT / "build-gpu-extension"
EMULATION = "CPU emulation"

SHORTEST_TURN = 8  # seconds, below which a step would only start its processes
TIME_TO_STOP = 3  # seconds between asking a step to stop and killing it
BUILD_ERROR = re.compile(r"^CMake Error.*(?:\n .*)*|^.*(?:\berror\b|cmake: command not).*", re.M)
SANITIZER_STATUS = 86
SANITIZER_FINDING = re.compile(r"^========= ((?:Invalid|Error|Warning: Race|Internal).*)", re.M)

Command = Sequence[str | Path]


@contextlib.contextmanager
def started(command: Command, log: Path, **variables: str) -> Iterator[subprocess.Popen[bytes]]:
    """A process that writes to the end of `log`. It and its children do not outlive the block."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        wait(process, time.time() + 1)  # one that is stuck in the driver may never end


def wait(process: subprocess.Popen[bytes], end: float) -> int | None:
    """The exit status, or None if the process still runs at the time `end`."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(end - time.time())
    return process.returncode


def run(command: Command, log: Path, end: float, **variables: str) -> int | None:
    with started(command, log, **variables) as process:
        return wait(process, end)


def text_of(log: Path) -> str:
    return log.read_text(errors="replace")


def last_line(log: Path) -> str:
    return text_of(log).rstrip().rpartition("\n")[2][:200]


@dataclass
class Step:
    """A command that notes in a journal how each of its cases ends, and skips those that have.

    A line of the journal is a name and its state, in JSON. The last line for a name counts.
    """

    name: str
    weight: float
    command: Command
    variables: dict[str, str] = field(default_factory=dict)
    sanitizer: Command = ()

    seconds: float = 0
    states: dict[str, str] = field(default_factory=dict)
    problem: str = ""
    is_refused: bool = False
    is_over: bool = False

    def take_turn(self, log: Path, journal: Path, end: float) -> None:
        start = time.time()
        is_first_turn = not self.seconds
        if self.sanitizer and is_first_turn:
            self._try_sanitizer(log, end)
        if not self.is_refused:
            self._run_cases(log, journal, end)
        self.seconds += time.time() - start

    def _try_sanitizer(self, log: Path, end: float) -> None:
        if not shutil.which(self.sanitizer[0]):
            self.problem = "compute-sanitizer is not installed"
        else:
            code = "import steppe; steppe.empty(1, device='cuda')"  # which runs no kernel of ours
            if run([*self.sanitizer, sys.executable, "-c", code], log, end, **self.variables):
                reason = next(iter(SANITIZER_FINDING.findall(text_of(log))), last_line(log))
                self.problem = f"compute-sanitizer cannot use this device: {reason}"
        self.is_refused = self.is_over = bool(self.problem)

    def _run_cases(self, log: Path, journal: Path, end: float) -> None:
        journal.touch()
        stop = end - TIME_TO_STOP
        command = [*self.sanitizer, *self.command, f"--journal={journal}", f"--stop-at={stop}"]
        status = run(command, log, end, **self.variables)
        # A kill may have cut the last line short.
        lines = journal.read_text().split("\n")[:-1]
        journal.write_text("".join(f"{line}\n" for line in lines))
        self.states = dict(map(json.loads, lines))

        counts = Counter(self.states.values())
        is_late = time.time() >= stop and (counts["waiting"] > 0 or not counts)
        self.is_over = not is_late
        findings = SANITIZER_FINDING.findall(text_of(log)) if self.sanitizer else []
        if findings or (self.sanitizer and status == SANITIZER_STATUS):
            self.problem = f"compute-sanitizer: {findings[0] if findings else last_line(log)}"
        elif not is_late and (counts["waiting"] or (status and not counts["failed"])):
            self.problem = f"it ended with status {status}: {last_line(log)}"

    @property
    def outcome(self) -> str:
        states = set(self.states.values())
        if self.is_refused:
            return "REFUSED"
        if self.problem or "failed" in states or "passed" not in states:
            return "FAILED"
        return "ok" if self.is_over else "PARTIAL"

    def report(self) -> str:
        counts = Counter(self.states.values())
        words = {"passed": "passed", "failed": "failed", "skipped": "skipped", "waiting": "not run"}
        parts = [f"{counts[state]} {word}" for state, word in words.items() if counts[state]]
        if not self.is_refused and not counts["passed"] and not counts["failed"]:
            parts.append("nothing was checked")
        details = "; ".join(filter(None, [", ".join(parts), self.problem]))
        return f"{self.name:10} {self.outcome:7} {self.seconds:4.0f} s  {details}"


def run_steps(steps: Sequence[Step], logs: Path, deadline: float) -> None:
    with tempfile.TemporaryDirectory() as journals:
        queue = list(steps)
        while queue and (left := deadline - time.time()) >= SHORTEST_TURN:
            share = max(SHORTEST_TURN, left * queue[0].weight / sum(step.weight for step in queue))
            step = queue.pop(0)
            log, journal = logs / f"{step.name}.log", Path(journals, step.name)
            step.take_turn(log, journal, time.time() + share)
            print(step.report(), flush=True)
            queue = queue or [step for step in steps if not step.is_over]


def pytest_command(workers: int, *arguments: str) -> Command:
    """Even one worker is a process of its own, so that another takes over if it crashes."""
    return [
        *(sys.executable, "-m", "pytest", "-qq", "--no-summary", "--continue-on-collection-errors"),
        *("-p", "no:cacheprovider", "-p", "xdist.plugin", "-p", "gpu_check_plugin"),
        *(f"-n{workers}", "--max-worker-restart=1000", "--maxschedchunk=2", *arguments),
    ]


def all_steps(workers: int, is_rehearsal: bool) -> list[Step]:
    """In order of worth. They run one at a time, since processes take turns on a GPU."""
    # These fill the device's memory and race against its clock, so they run alone.
    api = "tests/cuda/test_cuda.py"
    rest = ["tests/cuda", f"--ignore={api}", "--interleave"]
    patience = f"--patience={600 if is_rehearsal else 45}"

    def sanitized(tool: str, weight: float, *options: str, **variables: str) -> Step:
        sanitizer = [
            *("compute-sanitizer", f"--tool={tool}", f"--error-exitcode={SANITIZER_STATUS}"),
            *("--target-processes=all", "--max-connections=64", "--launch-timeout=0"),
            # The back end checks each call itself, and NVIDIA's libraries expect some to fail.
            *("--report-api-errors=no", "--show-backtrace=device", "--print-limit=20", *options),
        ]
        command = pytest_command(min(workers, 4), *rest, "-m", "not large")
        return Step(tool, weight, command, variables, () if is_rehearsal else sanitizer)

    table = ["tests/ops/test_ops.py", "--device=cuda"]
    return [
        Step("api", 2, pytest_command(1, api, patience)),
        Step("kernels", 3, pytest_command(workers, *rest, patience)),
        Step("benchmark", 3, [sys.executable, "benchmarks/gpu.py", *["--rehearse"] * is_rehearsal]),
        Step("table", 4, pytest_command(workers, *table, patience)),
        # A pool would hide an overrun among the other tensors of its block.
        sanitized("memcheck", 2, STEPPE_CUDA_MEMORY_POOL="0"),
        sanitized("racecheck", 1, "--kernel-name=kns=steppe"),
    ]


def count_workers() -> int:
    """Each holds a context and NVIDIA's libraries, and beyond eight they only wait for turns."""
    limit = min(8, len(os.sched_getaffinity(0)))
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    with contextlib.suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
        mebibytes = int(subprocess.check_output(query, timeout=10).split()[0])
        limit = min(limit, max(1, mebibytes // 4096))
    return limit


def prepend(variable: str, *folders: Path) -> None:
    old = os.environ.get(variable)
    os.environ[variable] = os.pathsep.join([*map(str, folders), *([old] if old else [])])


def set_environment() -> None:
    prepend("PYTHONPATH", ROOT / "python", ROOT / "scripts", STAGED / "python")
    prepend("CMAKE_INCLUDE_PATH", STAGED)
    # Another package's plugin may import far more than the tests do, in every worker.
    os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTHONUNBUFFERED="1", OMP_NUM_THREADS="1")
    # The CPU, as the oracle, needs LAPACK. SciPy's wheel holds the same one as scipy-openblas32.
    scipy = importlib.util.find_spec("scipy")
    if scipy and scipy.origin and not importlib.util.find_spec("scipy_openblas32"):
        for library in Path(scipy.origin).parents[1].glob("scipy.libs/libscipy_openblas-*.so"):
            os.environ.setdefault("STEPPE_LAPACK", str(library))


def building(folder: Path, options: Sequence[str], targets: Sequence[str]) -> Command:
    script = 'cmake -S . -B "$0" -G Ninja "${@:2}" && cmake --build "$0" --target $1 -- -k 0'
    python = f"-DPython_EXECUTABLE={sys.executable}"
    return ["bash", "-c", script, folder, " ".join(targets), python, *options]


def build(log: Path, end: float, is_rehearsal: bool, with_emulation: bool) -> str:
    """Gives what went wrong, if anything."""
    cuda = building(
        CUDA_BUILD,
        [
            "-DSTEPPE_CUDA=ON",
            f"-DSTEPPE_CUDA_EMULATION={'ON' if with_emulation else 'OFF'}",
            f"-DCMAKE_CUDA_ARCHITECTURES={'90-real' if is_rehearsal else 'native'}",
        ],
        ["steppe_cuda", *["steppe_cuda_emulated"] * with_emulation],
    )
    # The CPU is only the oracle, so one SIMD target will do.
    options = ["-DSTEPPE_PYTHON=ON", "-DSTEPPE_SIMD_TARGETS=baseline"]
    extension = building(EXTENSION_BUILD, options, ["_C"])
    # A fresh machine takes long to read PyTorch and NVIDIA's libraries for the first time.
    warm_up = """if True:
        import torch
        print("PyTorch", torch.__version__, "with cuDNN", torch.backends.cudnn.version())
        x = torch.ones(8, 8, 8, 8, device="cuda" if torch.cuda.is_available() else "cpu")
        torch.optim.Adam([x.requires_grad_()])
        torch.conv2d(x @ x, x).sum().backward()
    """
    # Two builds at once, since nvcc is slow to configure, and Ninja would start its files last.
    with (
        started(cuda, log) as first,
        started(extension, log) as second,
        started([sys.executable, "-c", warm_up], log),
    ):
        statuses = wait(first, end), wait(second, end)
        for process in (first, second):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)  # only Ninja can reach its compilers
                time.sleep(0.3)
    if any(statuses):
        errors = dict.fromkeys(error[:500] for error in BUILD_ERROR.findall(text_of(log)))
        return "\n".join(list(errors)[:15]) or last_line(log)
    if None in statuses:
        return "it ran out of time"
    if not is_rehearsal:
        shutil.copy(CUDA_BUILD / "libsteppe_cuda.so", ROOT / "python/steppe")
    return ""


def prepare(options: argparse.Namespace, log: Path, deadline: float) -> str:
    """Builds, and opens the device. Gives what went wrong, if anything."""
    packages = ("numpy", "pytest", "xdist")
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        return f"{sys.executable} cannot import {', '.join(missing)}"
    set_environment()
    emulation = os.environ.pop("STEPPE_CUDA_LIBRARY", None)
    if options.rehearse:
        own = CUDA_BUILD / "libsteppe_cuda_emulated.so"
        os.environ["STEPPE_CUDA_LIBRARY"] = os.path.abspath(emulation or own)
    run(["bash", "-c", "nvidia-smi; nvcc --version; c++ --version; nproc --all"], log, deadline)
    if options.build:
        with_emulation = options.rehearse and not emulation
        if problem := build(log, deadline, options.rehearse, with_emulation):
            return problem
    if (library := CUDA_BUILD / "libsteppe_cuda.so").exists():
        os.environ["STEPPE_BUILT_CUDA_LIBRARY"] = str(library)
    # Without a device most tests would be skipped, and the rest would pass.
    code = "import steppe; print(steppe.cuda.get_device_name())"
    if run([sys.executable, "-c", code], log, deadline) != 0:
        return last_line(log)
    if (last_line(log) == EMULATION) != options.rehearse:
        return f"expected {'the emulation' if options.rehearse else 'a GPU'}: {last_line(log)}"
    return ""


def parse_options(names: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/gpu-check", None, __doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("logs", nargs="?", type=Path, default=ROOT / "build-gpu/logs")
    parser.add_argument("steps", nargs="*", help=f"some of: {' '.join(names)}")
    parser.add_argument("--seconds", type=float, help="the deadline: 580, or 7200 to rehearse")
    parser.add_argument("--no-build", dest="build", action="store_false", help="use the last build")
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="use the emulated device, without compute-sanitizer; STEPPE_CUDA_LIBRARY may name it",
    )
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.steps if name not in names]:
        parser.error(f"expected steps among {', '.join(names)}, but got {', '.join(unknown)}")
    if options.seconds is None:
        options.seconds = 7200 if options.rehearse else 580
    return options


def summarise(steps: Sequence[Step]) -> int:
    """Prints the outcomes with the first few failures, and gives the exit status."""
    for step in steps:
        print(step.report())
        for name in [name for name, state in step.states.items() if state == "failed"][:8]:
            print(" " * 10, name[:140])
    outcomes = {step.outcome for step in steps}
    return 1 if outcomes & {"FAILED", "REFUSED"} else 3 if "PARTIAL" in outcomes else 0


def main() -> int:
    start = time.time()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the children end too
    names = [step.name for step in all_steps(1, False)]
    options = parse_options(names)
    deadline, chosen, logs = start + options.seconds, options.steps or names, options.logs.resolve()
    logs.mkdir(parents=True, exist_ok=True)
    for name in ("build", *chosen):
        (logs / f"{name}.log").write_text("")

    problem = prepare(options, logs / "build.log", deadline)
    outcome, details = ("FAILED", problem) if problem else ("ok", last_line(logs / "build.log"))
    print(f"{'build':10} {outcome:7} {time.time() - start:4.0f} s  {details}", flush=True)
    if problem:
        return 1
    steps = [step for step in all_steps(count_workers(), options.rehearse) if step.name in chosen]
    run_steps(steps, logs, deadline)
    print(f"\nAfter {time.time() - start:.0f} s, with the logs in {logs}:")
    status = summarise(steps)
    if options.rehearse:
        print("This was a rehearsal, with no GPU and no compute-sanitizer.")
    return status


if __name__ == "__main__":
    sys.exit(main())
