"""Holds steppe to the op, module and optimizer samples that ship with the installed PyTorch.

usage: python -m support.databases ops|modules|optimizers DTYPE [NAME...]

It prints a line of JSON before each entry and one after it, so that a crash can be attributed.
test_conformance.py runs it in a process of its own, also because importing the databases changes
PyTorch's global settings.
"""

import importlib
import io
import json
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from unittest import mock

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map

import steppe

MOST_SAMPLES = 40
# Private names, and spaces that are not a part of the API that steppe follows.
FOREIGN = re.compile(r"(^|\.)_[a-z]|^(torch\.ops|masked\.|jiterator|slice$)|sparse|_backward$")
# Entries whose values are unset, or are drawn without PyTorch's default generator moving.
SHAPES_ONLY = re.compile(r"empty|lowrank")
# Gradients that are NaN in PyTorch and finite here, as docs/reference/compatibility.md says.
FINITE_GRADIENTS = re.compile(r"poisson_nll_loss|PoissonNLLLoss")
RELATIVE_ERROR = {torch.float32: 3e-5, torch.float64: 1e-9, torch.bfloat16: 2e-2}


class AbsentError(Exception):
    """steppe lacks the entry."""


@dataclass
class Trial:
    """One call: `run(library, *arguments)`, on each library's own copy of the arguments."""

    run: Callable
    arguments: tuple
    shapes_only: bool = False


def look_up(library, *paths):
    for path in paths:
        found = reduce(lambda owner, name: getattr(owner, name, None), path.split("."), library)
        if found is not None:
            return found
    raise AbsentError(paths[0])


class Copier:
    """Rebuilds arguments in a library, with their strides, and in float64 if `precise`."""

    def __init__(self, library, precise):
        self.library, self.precise, self.tensors = library, precise, {}

    def __call__(self, item):
        if isinstance(item, torch.Tensor):
            if id(item) not in self.tensors:
                self.tensors[id(item)] = self.rebuild(item)
            return self.tensors[id(item)]
        if isinstance(item, torch.dtype) and item.is_floating_point and self.precise:
            return torch.float64
        if isinstance(item, torch.dtype | torch.layout | torch.memory_format):
            return look_up(self.library, str(item).removeprefix("torch."))
        if isinstance(item, torch.nn.Module) and self.library is steppe:
            torch.save(item, file := io.BytesIO())
            return steppe.load(io.BytesIO(file.getvalue()), weights_only=False)
        if callable(item) and getattr(F, getattr(item, "__name__", ""), None) is item:
            return look_up(self.library, f"nn.functional.{item.__name__}")
        return str(item) if isinstance(item, torch.device) else item

    def rebuild(self, tensor):
        look_up(self.library, str(tensor.dtype).removeprefix("torch."))
        tensor, wanted = tensor.detach().resolve_conj().resolve_neg(), tensor.requires_grad
        count = tensor.untyped_storage().nbytes() // tensor.itemsize
        memory = tensor.as_strided((count,), (1,), 0).clone()
        if self.precise and memory.is_floating_point():
            memory = memory.double()
        if self.precise and memory.is_complex():
            memory = memory.to(torch.complex128)
        own = self.library.from_dlpack(memory).clone()
        view = own.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return view.detach().requires_grad_(wanted)


def outcome(trial, library, precise=False):
    """The results, the operands after the call and the gradients, by their labels."""
    copier = Copier(library, precise)
    results = tree_leaves(plain(trial.run(library, *tree_map(copier, trial.arguments))))
    operands = list(copier.tensors.values())
    tracked = [x for x in results if isinstance(x, library.Tensor) and x.requires_grad]
    leaves = [x for x in operands if x.requires_grad]
    leaves += [x for x in tracked if isinstance(x, library.nn.Parameter)]
    ends = [x for x in tracked if not isinstance(x, library.nn.Parameter)]
    gradients = []
    if ends and leaves:
        # Multiples of 1 / 16, which every dtype holds, in no order that an op could favour.
        seeds = [(library.arange(x.numel()) * 7 % 13 * 2 - 11) / 16 for x in ends]
        seeds = [seed.view(x.shape).to(x.dtype) for seed, x in zip(seeds, ends)]
        found = library.autograd.grad(ends, leaves, seeds, allow_unused=True)
        gradients = [library.zeros_like(x) if g is None else g for x, g in zip(leaves, found)]
    groups = {"result": results, "operand": operands, "gradient": gradients}
    return {f"{kind} {i}": as_torch(x) for kind in groups for i, x in enumerate(groups[kind])}


def plain(nest):
    return [plain(item) for item in nest] if isinstance(nest, tuple | list) else nest


def as_torch(item):
    if isinstance(item, steppe.Tensor):
        return torch.from_dlpack(item.detach().clone())
    return item.detach() if isinstance(item, torch.Tensor) else item


def is_near(ours, theirs, dtype, slack=0.0):
    """For each element, within a share of its own size and of the tensor's typical size."""
    wide = torch.complex128 if theirs.is_complex() else torch.float64
    ours, theirs = ours.to(wide), theirs.to(wide)
    share = RELATIVE_ERROR.get(dtype.to_real(), 2e-3)
    typical = theirs.abs().nan_to_num(0, 0).median().item()
    return torch.isclose(ours, theirs, share, share * (1 + typical) + slack, equal_nan=True)


def mismatch(name, trial, label, ours, theirs):
    if not (isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor)):
        return None if repr(ours) == repr(theirs) else f"is {ours!r}, not {theirs!r}"
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"is {ours.dtype} {list(ours.shape)}, not {theirs.dtype} {list(theirs.shape)}"
    if trial.shapes_only or torch.equal(ours, theirs):
        return None
    good = ours == theirs
    if theirs.is_floating_point() or theirs.is_complex():
        good = is_near(ours, theirs, theirs.dtype)
        if label.startswith("gradient") and FINITE_GRADIENTS.search(name):
            good |= theirs.isnan()
        if not good.all() and theirs.dtype != torch.float64:
            # A badly conditioned sample may be as far off as PyTorch's own result is.
            exact = outcome(trial, torch, precise=True)[label]
            own_error = (theirs - exact).abs().nan_to_num(0, 0).max().item()
            good |= is_near(ours, exact, theirs.dtype, 2 * own_error)
    return None if good.all() else f"has {ours[~good][0].item()}, not {theirs[~good][0].item()}"


def problem_with(name, trial):
    state = torch.get_rng_state()
    try:
        expected = outcome(trial, torch)
    except Exception:
        return None  # the sample is for another device, or has no gradient
    trial.shapes_only |= not torch.equal(state, torch.get_rng_state())
    try:
        found = outcome(trial, steppe)
    except AbsentError:
        raise
    except Exception as error:
        return f"refused with {error!r}"
    if found.keys() != expected.keys():
        return f"gives {list(found)}, not {list(expected)}"
    for label in expected:
        if complaint := mismatch(name, trial, label, found[label], expected[label]):
            return f"{label} {complaint}"
    return None


def unique_part(name, result, operand):
    """Leaves out what may rightly differ: the signs of a basis, and the order of ties."""
    match name.removeprefix("linalg."):
        case "svd":
            return result[1], result[0].shape, result[2].shape
        case "eigh":
            return result[0], result[1].shape
        case "qr":
            return result[1].abs(), result[0].shape
        case "sort" | "topk" | "kthvalue" | "mode" | "msort" | "argsort":
            if operand.detach().unique().numel() == operand.numel():
                return result
            return result.shape if name == "argsort" else result[0].detach()
    return result


def op_trials(entry, dtype):
    name = {"__rdiv__": "__rtruediv__"}.get(entry.name, entry.name)
    spellings = name, f"Tensor.{name}", f"Tensor.{name}_"
    look_up(steppe, *spellings)

    def run(library, args, kwargs):
        if getattr(entry.op, "__name__", None) != "<lambda>":
            return unique_part(name, look_up(library, *spellings)(*args, **kwargs), args[0])
        # The database's own adapter of arguments is made to call the library under test.
        unseeded = {"torch": library, "wrapper_set_seed": lambda op, *a, **k: op(*a, **k)}
        with mock.patch.dict(entry.op.__globals__, unseeded):
            return entry.op(*args, **kwargs)

    wants_grad = dtype in entry.supported_backward_dtypes("cpu")
    shapes_only = entry.has_nondeterministic_output or bool(SHAPES_ONLY.search(name))
    for sample in entry.sample_inputs("cpu", dtype, wants_grad, set_seed=False):
        yield Trial(run, ((sample.input, *sample.args), sample.kwargs), shapes_only)


def module_trials(entry, dtype):
    look_up(steppe, entry.name)

    def run(library, training, own_dtype, state, settings, inputs):
        module = look_up(library, entry.name)(*settings[0], **settings[1]).to(own_dtype)
        module.load_state_dict(state)
        output = module.train(training)(*inputs[0], **inputs[1])
        return output, list(module.parameters()), list(module.buffers())

    for training in (True, False):
        for sample in entry.module_inputs_func(entry, "cpu", dtype, True, training):
            calls = [(x.args, x.kwargs) for x in (sample.constructor_input, sample.forward_input)]
            state = dict(entry.module_cls(*calls[0][0], **calls[0][1]).to(dtype).state_dict())
            yield Trial(run, (training, dtype, state, *calls))


def optimizer_trials(entry, dtype):
    look_up(steppe, f"optim.{entry.name}")

    def run(library, goal, options):
        weight = library.nn.Parameter(goal * -0.5)
        optimizer = look_up(library, f"optim.{entry.name}")([weight], **options)

        def evaluate():
            optimizer.zero_grad()
            loss = (weight.tanh() - goal).square().sum() * (-1 if options.get("maximize") else 1)
            loss.backward()
            return loss

        for _ in range(4):
            optimizer.step(evaluate)
        return weight.detach()

    for sample in entry.optim_inputs_func("cpu", dtype):
        yield Trial(run, (torch.rand(3, 5, dtype=dtype) - 0.5, sample.kwargs))


DATABASES = {
    "ops": ("common_methods_invocations", "op_db", op_trials),
    "modules": ("common_modules", "module_db", module_trials),
    "optimizers": ("common_optimizers", "optim_db", optimizer_trials),
}


def sketch(item):
    return f"{item.dtype}{list(item.shape)}" if isinstance(item, torch.Tensor) else item


def verdict(name, trials):
    """None if steppe lacks the entry, and otherwise its problems."""
    torch.manual_seed(0)
    try:
        every = list(trials)
        chosen = every[:: len(every) // MOST_SAMPLES + 1]
        found = [(trial, problem_with(name, trial)) for trial in chosen]
    except AbsentError:
        return None
    problems = [f"{tree_map(sketch, trial.arguments)}: {text}" for trial, text in found if text]
    return problems if found else None


def main(database, dtype_name, *names):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    module, variable, trials = DATABASES[database]
    dtype = getattr(torch, dtype_name)
    for entry in getattr(importlib.import_module(f"torch.testing._internal.{module}"), variable):
        name = getattr(entry, "full_name", entry.name)
        if FOREIGN.search(name) or (names and name not in names):
            continue
        if database == "optimizers" or dtype in entry.supported_dtypes("cpu"):
            print(json.dumps({"name": name}), flush=True)
            problems = verdict(name, trials(entry, dtype))
            print(json.dumps({"name": name, "problems": problems}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
