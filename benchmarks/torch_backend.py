"""Times torch.compile's steppe back end beside eager PyTorch and Inductor.

Usage: python -m benchmarks.torch_backend

A first call is timed in a new process with an empty cache, and includes importing the compiler.
Later calls are timed in one process, in turn.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.peers import models, networks
from benchmarks.timing import Work, best_seconds, seconds

BACKENDS = ("steppe", "inductor")
Prepare = Callable[[Any], Any]


def resnet_inference(prepare: Prepare) -> Work:
    model, images = prepare(networks.resnet18(torch).eval()), torch.randn(8, 3, 224, 224)
    return torch.no_grad()(lambda: model(images))


def encoder_inference(prepare: Prepare) -> Work:
    model, tokens = prepare(networks.encoder(torch).eval()), torch.randint(512, (1, 128))
    return torch.no_grad()(lambda: model(tokens))


def cnn_step(prepare: Prepare) -> Work:
    step = models.classifier_step(torch, prepare(models.prelu_cnn(torch)), 64)
    images = torch.randn(64, 1, 28, 28)
    return lambda: step(images)


CASES = {
    "ResNet-18 inference, batch 8": resnet_inference,
    "Encoder inference, 128 tokens": encoder_inference,
    "PReLU CNN, Adam step": cnn_step,
}


def work_of(case: str, backend: str) -> Work:
    return CASES[case](lambda model: torch.compile(model, backend=backend))


def first_call(case: str, backend: str) -> float:
    return seconds(lambda: work_of(case, backend)())


def main() -> None:
    print("| Case | Eager | steppe | Inductor | First call, steppe | First call, Inductor |")
    print("|---|" + "--:|" * 5)
    for case, make in CASES.items():
        with tempfile.TemporaryDirectory() as cache:
            # Inductor also keeps headers in the folder for temporary files.
            os.environ["TMPDIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
                first = [fresh.apply(first_call, (case, name)) for name in BACKENDS]
            calls = {"eager": make(lambda model: model)}
            calls |= {backend: work_of(case, backend) for backend in BACKENDS}
            for call in calls.values():
                seconds(call, 4)
            later = best_seconds(calls, rounds=12, burst=0.1)
        cells = [f"{taken * 1e3:.1f} ms" for taken in later.values()]
        print(
            f"| {case} | {' | '.join(cells + [f'{taken:.1f} s' for taken in first])} |", flush=True
        )


if __name__ == "__main__":
    main()
