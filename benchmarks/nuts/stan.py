"""Compiles and runs a Stan program with the CmdStan that the variable CMDSTAN names."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "stan"


def run(*command: str | Path, folder: str | Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def compiled(program: Path) -> Path:
    home, text = os.environ["CMDSTAN"], program.read_text()
    digest = hashlib.sha256((home + text).encode()).hexdigest()[:12]
    executable = CACHE / f"{program.stem}_{digest}"
    if not executable.exists():
        print(f"compiling {program.name}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        executable.with_suffix(".stan").write_text(text)
        run("make", "STANCFLAGS=--O1", executable, folder=home)
    return executable


def call(program: Path, arguments: str, **files: dict[str, Any]) -> str:
    """The CSV that the program writes. Each of `files` becomes NAME.json."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, f"{name}.json").write_text(json.dumps(content, default=np.ndarray.tolist))
        rest = "data file=data.json output file=out.csv sig_figs=17"
        run(compiled(program), *arguments.split(), *rest.split(), folder=folder)
        return Path(folder, "out.csv").read_text()


def rows(csv: str) -> np.ndarray:
    lines = [line for line in csv.splitlines() if not line.startswith("#")]
    return np.loadtxt(lines[1:], delimiter=",", ndmin=2)


def evaluate(program: Path, data: dict[str, Any], points: np.ndarray) -> np.ndarray:
    """For each unconstrained point, a row of the log density and then the gradient."""
    arguments = "log_prob unconstrained_params=points.json jacobian=1"
    return rows(call(program, arguments, data=data, points={"params_r": points}))


def gradient_seconds(program: Path, data: dict[str, Any]) -> float:
    """Of a leapfrog step in plain HMC near the origin, which adds less to a gradient than NUTS."""

    def per_step(steps: int) -> float:
        step = 2**-30
        arguments = (
            "sample num_warmup=0 num_samples=1 adapt engaged=0 algorithm=hmc metric=unit_e "
            f"stepsize={step} engine=static int_time={steps * step} init=0.1 random seed=1"
        )
        taken = re.search(r"(\S+) seconds \(Sampling\)", call(program, arguments, data=data))
        return max(float(taken[1]), 1e-3) / steps  # its clock counts milliseconds

    steps = int(0.15 / per_step(5000))
    return min(per_step(steps) for _ in range(3))
