"""Times matrix products beside PyTorch and NumPy's OpenBLAS, and against the multiply-add peak.

Usage: python -m benchmarks.matmul [--rounds N] [PREFIX ...]

Needs PyTorch, and a C++ compiler for the peak. A ratio above 1 means that steppe is faster.
"""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch

import steppe
from benchmarks.limits import peak_flops
from benchmarks.timing import best_seconds

# A library's idle threads spin for a while, and would take cores from the next one.
SPIN_SECONDS = 0.12


@dataclass
class Case:
    """A product of rows x depth by depth x columns.

    Each letter of `layout` says whether an operand is plain (n), transposed (t) or every other
    column of a wider matrix (s). "linear" is a layer with a bias.
    """

    family: str
    rows: int
    depth: int
    columns: int
    layout: str = "nn"
    batch: tuple[int, ...] = ()
    dtype: str = "float32"

    @property
    def name(self) -> str:
        sizes = "x".join(map(str, (*self.batch, self.rows, self.depth, self.columns)))
        return f"{self.family} {sizes} {self.layout}"

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.batch) * self.rows * self.depth * self.columns

    def call_for(self, library: ModuleType, values: np.ndarray) -> Callable[[], Any]:
        def tensor(*shape: int) -> Any:
            array = values[: math.prod(shape)].reshape(shape).astype(self.dtype)
            return array if library is np else library.from_numpy(array).clone()

        def operand(layout: str, rows: int, columns: int) -> Any:
            if layout == "t":
                return tensor(columns, rows).T
            if layout == "s":
                return tensor(rows, 2 * columns)[:, ::2]
            return tensor(*self.batch, rows, columns)

        if self.layout == "linear":
            x, weight = tensor(self.rows, self.depth), tensor(self.columns, self.depth)
            bias = tensor(self.columns)
            if library is np:
                return lambda: x @ weight.T + bias
            return lambda: library.nn.functional.linear(x, weight, bias)
        a = operand(self.layout[0], self.rows, self.depth)
        b = operand(self.layout[1], self.depth, self.columns)
        return lambda: a @ b


CASES = [
    *(Case("square", n, n, n) for n in (32, 64, 128, 256, 512, 1023, 1024, 1025, 2048)),
    *(Case("float64", n, n, n, dtype="float64") for n in (128, 1024)),
    *(Case("layout", 1024, 1024, 1024, layout) for layout in ("nt", "tn", "tt", "ss")),
    *(Case("tall", 50000, n, n) for n in (3, 8, 24, 64)),
    *(Case("wide", n, n, 50000) for n in (3, 8, 64)),
    *(Case("skinny", 2048, 2048, n) for n in (2, 6, 16)),
    *(Case("skinny", n, 2048, 2048) for n in (2, 6, 16)),
    *(Case("shallow", 1024, n, 1024) for n in (1, 16)),
    *(Case("deep", n, 4_000_000 // n, n, way) for n in (3, 8, 64) for way in ("nn", "nt", "tn")),
    Case("deep", 256, 16384, 256, "tn"),
    *(Case("vector", 1, n, n, layout) for n in (256, 1024, 2048, 4096) for layout in ("nn", "nt")),
    *(Case("vector", 1, n, 1) for n in (4096, 1_000_000)),
    Case("vector", 200_000, 8, 1),
    Case("vector", 1, 200_000, 8),
    *(Case("batch", n, n, n, batch=(4096,)) for n in (2, 3, 4, 8, 16)),
    *(Case("batch", n, n, 1, batch=(4096,)) for n in (3, 16)),
    Case("batch", 128, 64, 128, batch=(64,)),
    *(Case("linear", n, 1024, 1024, "linear") for n in (1, 2, 4, 8, 16, 32, 64, 128, 256)),
    *(Case("linear", n, 768, 3072, "linear") for n in (1, 8, 32, 256)),
    *(Case("linear", n, 128, 128, "linear") for n in (1, 8, 32, 256)),
    Case("linear", 256, 512, 10, "linear"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    cases = [case for case in CASES if case.name.startswith(tuple(options.prefixes))]
    if not cases:
        parser.error(f"no case starts with {' or '.join(options.prefixes)}")
    threads = steppe.get_num_threads()
    torch.set_num_threads(threads)
    values = np.random.default_rng(0).standard_normal(4096 * 4096, dtype=np.float32)

    peak = 0.0
    seconds = np.full((len(cases), 3), math.inf)
    for _ in range(options.rounds):
        time.sleep(SPIN_SECONDS)
        peak = max(peak, peak_flops(threads))
        for column, library in enumerate((steppe, torch, np)):
            for row, case in enumerate(cases):
                taken = best_seconds({0: case.call_for(library, values)}, 8, 0.001, 0.01)[0]
                seconds[row, column] = min(seconds[row, column], taken)
            time.sleep(SPIN_SECONDS)

    print(f"float32 peak on {threads} threads: {peak / 1e9:.0f} GFLOP/s")
    print(f"{'':32}{'steppe, us':>11}{'of peak':>9}{'PyTorch':>9}{'OpenBLAS':>9}")
    for case, (ours, pytorch, openblas) in zip(cases, seconds, strict=True):
        share = case.flops / ours / peak * np.dtype(case.dtype).itemsize / 4
        ratios = f"{pytorch / ours:9.2f}{openblas / ours:9.2f}"
        print(f"{case.name:32}{ours * 1e6:11.1f}{share:9.0%}{ratios}")


if __name__ == "__main__":
    main()
