"""Times training steps on two ranks, beside PyTorch's DistributedDataParallel on Gloo.

Usage: python -m benchmarks.distributed

Each rank has one thread and a batch of its own. One process is timed with one rank's thread and
batch, and with both ranks'. The second table is no measurement: it is worked out from the first.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.peers import models, networks
from benchmarks.timing import seconds

BURSTS = 5
# The model, the shape of a rank's batch, and the steps in a burst
CASES = {
    "Small GPT, 12 x 64 tokens": (networks.small_gpt, (12, 64), 3),
    "ResNet-18, 16 x 64 x 64 pixels": (networks.resnet18, (16, 3, 64, 64), 1),
    "PReLU CNN, 64 x 28 x 28 pixels": (models.prelu_cnn, (64, 1, 28, 28), 5),
}
# Ranks, and the threads of each
SETUPS = {"1 process, 1 thread": (1, 1), "1 process, 2 threads": (1, 2), "2 ranks": (2, 1)}
LATENCY = 50e-6  # assumed, for each message that a rank sends


def time_case(t: Any, case: str, ranks: int, threads: int) -> tuple[float, int]:
    """The seconds of an Adam step in the best burst, and the bytes of the gradient."""
    make, (rows, *shape), steps = CASES[case]
    model = make(t).train()
    if ranks > 1:
        model = t.nn.parallel.DistributedDataParallel(model)
    size = (rows * threads, *shape)
    batch = t.randint(10, size) if len(size) == 2 else t.randn(size)
    labels = t.randint(10, (batch.numel() if len(size) == 2 else len(batch),))
    step = models.training_step(
        t,
        lambda: t.nn.functional.cross_entropy(model(batch).flatten(0, -2), labels),
        list(model.parameters()),
    )
    seconds(step, 2)
    best = min(seconds(step, steps) for _ in range(BURSTS))
    return best, sum(p.numel() * p.element_size() for p in model.parameters())


def worker(library: str, setup: str, folder: str) -> None:
    t, (ranks, threads) = importlib.import_module(library), SETUPS[setup]
    rank = int(os.environ.get("RANK", "0"))
    t.set_num_threads(threads)
    t.manual_seed(rank)
    if ranks > 1:
        t.distributed.init_process_group("gloo", f"file://{folder}/store", None, ranks, rank)
    results = {case: time_case(t, case, ranks, threads) for case in CASES}
    if rank == 0:
        Path(folder, "results").write_text(json.dumps(results))
    if ranks > 1:
        t.distributed.destroy_process_group()


def measure(library: str, setup: str) -> Any:
    ranks = SETUPS[setup][0]
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "benchmarks.distributed", library, setup, folder]
        if library == "steppe" and ranks > 1:
            command, ranks = ["-m", "steppe", "run", "--nproc-per-node", str(ranks), *command], 1
        jobs = [
            subprocess.Popen(
                [sys.executable, *command],
                env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
                | ({"RANK": str(rank)} if ranks > 1 else {}),
            )
            for rank in range(ranks)
        ]
        try:
            if any(job.wait() for job in jobs):
                sys.exit(f"{library} failed with {setup}")
        finally:
            for job in jobs:
                job.terminate()
        return json.loads(Path(folder, "results").read_text())


def efficiency(step: float, size: int, hosts: int, gigabits: int) -> float:
    """The share of time spent computing, with a rank on each host and no overlap."""
    # Each rank sends every other its share of the gradient, and later its own reduced share.
    traffic = 2 * (hosts - 1) * (size / hosts * 8 / (gigabits * 1e9) + LATENCY)
    return step / (step + traffic)


def main() -> None:
    best: dict[tuple[str, str, str], float] = {}
    sizes = {}
    for setup in SETUPS:
        for library in ("steppe", "torch"):
            for case, (taken, size) in measure(library, setup).items():
                best[case, setup, library], sizes[case] = taken, size
    print("| Step | Processes | steppe | PyTorch | Lead |\n|---|---|--:|--:|--:|")
    for case in CASES:
        for setup in SETUPS:
            ours, theirs = best[case, setup, "steppe"], best[case, setup, "torch"]
            times = f"{ours * 1e3:.1f} ms | {theirs * 1e3:.1f} ms | {theirs / ours:.2f}x"
            print(f"| {case} | {setup} | {times} |")
    clusters = [(hosts, gigabits) for hosts in (8, 64) for gigabits in (10, 100)]
    titles = " | ".join(f"{hosts} hosts, {gigabits} Gbit/s" for hosts, gigabits in clusters)
    print(f"\n| Estimate | Gradient | {titles} |\n|---|" + "--:|" * 5)
    for case, size in sizes.items():
        step = best[case, "2 ranks", "steppe"]
        shares = " | ".join(f"{efficiency(step, size, *cluster):.0%}" for cluster in clusters)
        print(f"| {case} | {size / 1e6:.3g} MB | {shares} |")


if __name__ == "__main__":
    worker(*sys.argv[1:]) if len(sys.argv) > 1 else main()
