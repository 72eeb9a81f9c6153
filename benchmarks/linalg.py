"""Times linear algebra, einsum and the optimizers' steps beside PyTorch's."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import steppe


def cases(t: Any) -> Iterator[tuple[str, Callable[[], object]]]:
    def normal(*shape: int) -> Any:
        return t.tensor(np.random.default_rng(0).standard_normal(shape).astype("float32"))

    for count, n in [(1, 4), (1, 32), (1, 128), (1, 1000), (10_000, 3), (1000, 16), (100, 48)]:
        x = normal(count, n, n)
        a = x @ x.mT / n + t.eye(n)
        solve = partial(t.linalg.solve_triangular, t.linalg.cholesky(a), upper=False)
        yield f"cholesky {count}x{n}x{n}", partial(t.linalg.cholesky, a)
        yield f"solve_triangular {count}x{n}x{n}, 1 column", partial(solve, normal(count, n, 1))
        yield f"solve_triangular {count}x{n}x{n}, square", partial(solve, x)
        yield f"solve {count}x{n}x{n}, 1 column", partial(t.linalg.solve, a, normal(count, n, 1))
        yield f"inv {count}x{n}x{n}", partial(t.linalg.inv, a)
    for shape in [(1, 4, 4), (1, 64, 64), (1, 512, 512), (1, 2000, 100), (2000, 3, 3)]:
        x, label = normal(*shape), "x".join(map(str, shape))
        names = ["svdvals", "qr", "pinv", "lu_factor"]
        if shape[1] == shape[2]:
            names += ["eigh", "eig", "slogdet", "matrix_exp"]
        yield f"svd {label}", partial(t.linalg.svd, x, full_matrices=False)
        yield f"lstsq {label}", partial(t.linalg.lstsq, x, normal(*shape[:2], 1))
        yield from ((f"{name} {label}", partial(getattr(t.linalg, name), x)) for name in names)
    heads, points = normal(8, 4, 64, 32), normal(500, 16)
    yield "einsum attention", partial(t.einsum, "bhqd,bhkd->bhqk", heads, heads)
    yield "einsum 4x4", partial(t.einsum, "ij,jk->ik", normal(4, 4), normal(4, 4))
    yield "cdist 500x16", partial(t.cdist, points, points)
    yield "cdist 500x16, p=1", partial(t.cdist, points, points, 1)
    yield "orthogonal_ 512x512", partial(t.nn.init.orthogonal_, t.empty(512, 512))
    parameters = [normal(*shape) for shape in [(64, 64), (64,)] * 3]
    for parameter in parameters:
        parameter.grad = parameter.clone()
    for name in ("RMSprop", "Adadelta", "Adagrad"):
        yield f"{name} step", getattr(t.optim, name)(parameters).step
    yield "clip_grad_norm_", partial(t.nn.utils.clip_grad_norm_, parameters, 0.5)


def best_microseconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + 0.02
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times) * 1e6


def main() -> None:
    """Words on the command line choose the cases that have one of them in their name."""
    print(f"{'microseconds':44}{'steppe':>10}{'PyTorch':>10}{'ratio':>7}")
    for (name, ours), (_, theirs) in zip(cases(steppe), cases(torch)):
        if not any(word in name for word in sys.argv[1:] or [""]):
            continue
        got, want = best_microseconds(ours), best_microseconds(theirs)
        print(f"{name:44}{got:10.1f}{want:10.1f}{want / got:7.1f}")


if __name__ == "__main__":
    main()
