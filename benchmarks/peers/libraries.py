"""Runs each library's case in a new process, paused while another is timed.

Idle threads spin for a while in most of them, and would take cores from the next.
"""

import contextlib
import functools
import importlib
import multiprocessing
import os
import re
import signal
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Work, best_seconds, seconds

from .cases import CASES, Case
from .engines import ENGINES

# Each peer, and its package.
PEERS = {
    "steppe": "steppe",
    "steppe.compile": "steppe",
    "PyTorch": "torch",
    "torch.compile": "torch",
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
    "jax.jit": "jax",
    "NumPy": "numpy",
}


def applies(peer: str, case: Case) -> bool:
    if peer.endswith(".compile"):
        return case.is_compiled_too
    if peer == "ONNX Runtime" and case.dtype != "float32":
        return False  # it has no such kernels for x86
    if peer in ENGINES:
        return case.is_module or case.onnx is not None
    return {"jax.jit": case.jax, "NumPy": case.numpy}.get(peer, 1) is not None


def make_work(peer: str, case: Case, threads: int) -> Work | None:
    library = importlib.import_module(PEERS[peer])
    if peer == "NumPy":
        return functools.partial(case.numpy, *case.arrays())
    if peer in ENGINES:
        return ENGINES[peer](library, case, threads)
    if peer == "jax.jit":
        importlib.import_module("jax.scipy.stats")
        jitted, inputs = library.jit(case.jax(library)), library.device_put(case.arrays())
        if isinstance(library.eval_shape(jitted, *inputs), tuple):
            return lambda: library.block_until_ready(jitted(*inputs))
        return lambda: jitted(*inputs).block_until_ready()

    library.set_num_threads(threads)
    function, dtype = case.like_pytorch(library), getattr(library, case.dtype)
    inputs = [library.tensor(x) for x in case.arrays()]
    inputs = [
        x.to(dtype).requires_grad_(case.needs_gradients) if x.is_floating_point() else x
        for x in inputs
    ]
    if case.is_module:
        function = function.to(dtype)
        if peer == "torch.compile":  # with constant weights, as the engines have
            function = library.compile(function, options={"freezing": True})
        elif peer == "steppe.compile":
            function = library.compile(function, fullgraph=True)
        return functools.partial(library.inference_mode()(lambda *xs: function(*xs)), *inputs)
    if peer == "torch.compile" and hasattr(function, "forward"):
        function = functools.partial(function, forward=library.compile(function.forward))
    elif peer.endswith(".compile"):
        function = library.compile(function)
    return functools.partial(function, *inputs)


def first_array(result: Any) -> np.ndarray:
    while isinstance(result, (tuple, list)):
        result = result[0]
    return np.array(result.detach().float().numpy() if hasattr(result, "detach") else result)


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6


def _serve(peer: str, index: int, threads: int, pipe: Connection) -> None:
    version = importlib.import_module(PEERS[peer]).__version__
    imported = _megabytes("VmRSS")
    work = make_work(peer, CASES[index], threads)
    if work is None:
        return pipe.send((version, None))
    if seconds(work) < 0.5 or peer.endswith(".compile"):
        seconds(work, 4)  # so that the result is a compiled one
    pipe.send((version, first_array(work())))
    with contextlib.suppress(OSError):  # the peak leaves out loading and compiling
        Path("/proc/self/clear_refs").write_text("5")
    while True:
        pipe.recv()
        taken = best_seconds({peer: work}, 4, 0.01, most=0.1)[peer]
        pipe.send((taken, _megabytes("VmHWM") - imported))


class Process:
    """One library at work on one case. Its `result` is None if it cannot do that here."""

    def __init__(self, peer: str, index: int, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._peer = peer
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(peer, index, threads, far_end))
        self._process.start()
        far_end.close()
        try:
            self.version, self.result = self._answer()
        except BaseException:
            self.close()
            raise

    def _answer(self) -> Any:
        try:
            answer = self._pipe.recv()
        except EOFError:
            raise SystemExit(f"bench: the process of {self._peer} failed") from None
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer

    def measure(self) -> tuple[float, float]:
        """The seconds of a call, and the most megabytes held beyond those of the import."""
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send(None)
        return self._answer()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
