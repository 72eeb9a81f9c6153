"""Runs one program here, where `torch` is steppe, and in a process where it is PyTorch."""

import atexit
import contextlib
import functools
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import torch

# -I keeps this environment's `torch` out of that process. Its packages come in after PyTorch.
SERVE = "import sys, torch; sys.path[:0] = sys.argv[1:]; import packages.oracle as o; o.serve()"


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, dtype="float32"))


def seeded(module):
    """Gives the module the same parameters in both libraries. Constant vectors stay near."""
    with torch.no_grad():
        for seed, parameter in enumerate(module.parameters()):
            values = normal(*parameter.shape, seed=seed) if parameter.dim() else normal(1)[0]
            if parameter.dim() > 1:
                parameter.copy_(values / max(parameter[0].numel(), 1) ** 0.5)
            elif parameter.numel() > 1 and parameter.min() == parameter.max():
                parameter.add_(values.to(parameter.dtype) / 10)
            else:
                parameter.copy_(values / 10)
    return module


@functools.cache
def published(name):
    """The name of a model on the Hugging Face hub. Skips the test if it cannot be had."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"the hub cannot be reached for {name}: {error}")
    return name


def flattened(value, path="result"):
    """Each leaf by its path, as a description and perhaps its numbers."""
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        leaves = [flattened(item, f"{path}[{key!r}]") for key, item in items]
        return {path: leaf for part in leaves for path, leaf in part.items()}
    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).partition(".")[2]
        value = value.detach()
        value = (value.float() if dtype == "bfloat16" else value).numpy()
        return {path: (f"{dtype} tensor {value.shape}", value.copy())}
    if isinstance(value, np.ndarray | np.number | float):
        value = np.asarray(value)
        return {path: (f"{value.dtype} {value.shape}", value)}
    return {path: (repr(value), None)}


def serve():
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what programs print
    assert "steppe" not in sys.modules
    vars(torch.jit).setdefault(
        "script", lambda function: function
    )  # Pyro needs it, and 2.16 has none
    while requests.peek():
        folder, call = pickle.load(requests)
        try:
            with contextlib.chdir(folder):
                program, args = pickle.loads(call)
                reply = flattened(program(*args))
        except BaseException:  # a skip is one too
            reply = traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


@functools.cache
def server():
    root = Path(__file__).parents[2]
    python = os.environ.get("STEPPE_ORACLE_PYTHON", root / ".venv/bin/python")
    command = [python, "-I", "-c", SERVE, *sys.path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(process.communicate)
    return process


def on_pytorch(program, *args):
    pickle.dump((os.getcwd(), pickle.dumps((program, args))), server().stdin)
    server().stdin.flush()
    reply = pickle.load(server().stdout)
    assert not isinstance(reply, str), f"the program fails on PyTorch:\n{reply}"
    return reply


def assert_agrees(program, *args, tolerance=1e-4):
    """Types, shapes and integers are equal, and floats close in the norm of each leaf.

    A leaf is held to no less than a thousandth of the largest one's size, since a gradient that is
    zero in exact arithmetic is only rounding.
    """
    server()  # starts meanwhile
    ours, theirs = flattened(program(*args)), on_pytorch(program, *args)
    assert ours, "the program gave nothing to compare"
    assert {k: v[0] for k, v in ours.items()} == {k: v[0] for k, v in theirs.items()}
    pairs = {k: (ours[k][1], v[1]) for k, v in theirs.items() if v[1] is not None}
    floats = {k: pair for k, pair in pairs.items() if pair[1].dtype.kind in "fc"}
    for path in pairs.keys() - floats.keys():
        np.testing.assert_array_equal(*pairs[path], err_msg=path)

    def size(values):
        finite = np.abs(values[np.isfinite(values)]).astype(float)
        return np.sqrt(np.mean(finite**2)) if finite.size else 0.0

    floor = max((size(expected) for _, expected in floats.values()), default=0) / 1000
    for path, (actual, expected) in floats.items():
        special = ~(np.isfinite(actual) & np.isfinite(expected))
        np.testing.assert_array_equal(actual[special], expected[special], err_msg=path)
        error = size(actual[~special] - expected[~special])
        assert error <= tolerance * max(size(expected), floor), (
            f"{path} is off by {error:.2g}, where its values are about {size(expected):.2g}"
        )
