"""Checks that a wheel runs on a CPU without AVX-512, and that it shares its threads with PyTorch.

usage: .venv/bin/python scripts/check_wheel.py WHEEL

Run it with a Python of the wheel's version that has PyTorch, as after `scripts/setup test`.
"""

import json
import math
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
HASWELL = ("qemu-x86_64", "-cpu", "Haswell")

# Goes through the families of kernels, and prints one number for each result.
KERNELS = """
import json, os, steppe
from steppe import distributions, linalg, nn, optim
from steppe.nn import functional as F
assert steppe.__file__.startswith(os.environ["PYTHONPATH"]), steppe.__file__
steppe.manual_seed(0)
results = {}
for dtype in steppe.float32, steppe.float64, steppe.bfloat16:
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.PReLU(), nn.Conv2d(32, 32, 3), nn.GELU(),
        nn.MaxPool2d(2), nn.Conv2d(32, 32, 3, groups=32), nn.Upsample(scale_factor=2),
        nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Dropout(), nn.LayerNorm(128), nn.Linear(128, 5),
    ).to(dtype)
    optimizer = optim.Adam(model.parameters(), lr=1e-4)
    @steppe.compile(fullgraph=True)
    def step(images, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()
    for _ in range(4):
        loss = step(steppe.randn(2, 3, 12, 12, dtype=dtype), steppe.randint(5, (2,)))
    results[f"training in {dtype}"] = loss
x = steppe.rand(200, 200) + 0.5
results |= {
    "elementwise": (x.exp() + x.t().log()).tanh() * x.erf().lgamma(),
    "sort and scan": x.sort().values.cumsum(0),
    "index": x[x.argmax(0)].flip(1)[x > 1],
    "softmax": x.log_softmax(0),
    "cholesky": linalg.cholesky(x[:40] @ x[:40].t()),
    "svdvals": linalg.svdvals(x[:40]),
    "matrix_exp": linalg.matrix_exp(x[:40, :40] / 40),
    "density": distributions.Gamma(x[0], 1.0).log_prob(distributions.Gamma(x[1], 1.0).sample()),
}
sums = {name: value.double().abs().sum().item() for name, value in results.items()}
print(json.dumps([steppe._C._simd_targets(), sums]))
"""

THREADS = """
import {first}, json, os, statistics, time, steppe, torch
def microseconds(*calls):
    times, end = [], time.perf_counter() + 0.5
    while (start := time.perf_counter()) < end:
        for call in calls:
            call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6
ours, theirs = steppe.ones(1 << 19).exp, torch.ones(1 << 19).exp
apart = microseconds(theirs) + microseconds(ours)
in_turn = microseconds(theirs, ours)
runtimes = {{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}
print(json.dumps([sorted(runtimes), apart, in_turn]))
"""


def require(condition: object, message: str) -> None:
    if not condition:
        sys.exit(f"check_wheel: {message}")


def run(folder: str, source: str, launcher: tuple[str, ...] = (), **variables: str) -> list:
    """What a program prints as JSON, with the steppe that is installed in `folder`."""
    env = os.environ | {"PYTHONPATH": folder} | variables
    command = [*launcher, sys.executable, "-c", source]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    require(done.returncode == 0, f"{command[0]} ended with {done.returncode}\n{done.stderr}")
    return json.loads(done.stdout)


def check_avx2(folder: str) -> None:
    subprocess.run([SCRIPTS / "install-packages", "qemu-user"], check=True)
    require(shutil.which(HASWELL[0]), f"{HASWELL[0]} is missing. Install QEMU's user mode.")
    targets, emulated = run(folder, KERNELS, HASWELL)
    require(targets == ["avx2"], f"expected the emulated CPU to have only avx2, but got {targets}")
    _, native = run(folder, KERNELS, STEPPE_SIMD="avx2")
    for name, expected in native.items():
        is_close = math.isclose(emulated[name], expected, rel_tol=1e-5)
        require(is_close, f"{name}: expected {expected} on Haswell, but got {emulated[name]}")
    print(f"Haswell: {len(native)} results agree with this CPU's", flush=True)


def check_threads(folder: str) -> None:
    for first in ("steppe", "torch"):
        runtimes, apart, in_turn = run(folder, THREADS.format(first=first))
        print(
            f"{first} imported first: an op of each library takes {apart:.0f} us apart, "
            f"and {in_turn:.0f} us in turn",
            flush=True,
        )
        require(len(runtimes) == 1, f"expected one OpenMP runtime, but got {runtimes}")
        is_bundled = runtimes[0].startswith(folder)
        require(is_bundled or first == "torch", f"it needs the system's {runtimes[0]}")


def main() -> None:
    require(len(sys.argv) == 2, f"expected one wheel\n{__doc__}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = os.path.realpath(temporary)
        options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile"]
        pip = [sys.executable, "-m", "pip", "install", *options, "--target", folder, sys.argv[1]]
        require(subprocess.run(pip).returncode == 0, f"{sys.executable} cannot install it")
        if platform.machine() == "x86_64":
            check_avx2(folder)
        check_threads(folder)


if __name__ == "__main__":
    main()
