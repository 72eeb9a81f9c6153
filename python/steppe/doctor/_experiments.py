"""The variants of a call that an expert would try."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import steppe
from steppe._compat.counterparts import Op
from steppe._nests import leaves
from steppe.doctor import _floats
from steppe.doctor._calls import Call, Trial, copy_of


class Experiment(NamedTuple):
    """`change` reads on from "It ran faster"."""

    cause: str
    trial: Trial
    change: str
    fix: str


def _bits(tensor: Any) -> tuple[Any, str] | None:
    """The memory of a float32 or float64 tensor on the CPU, and its dtype."""
    dtype = str(tensor.dtype).partition(".")[2]
    if tensor.is_cuda or dtype not in ("float32", "float64"):
        return None
    return tensor.numpy().view(f"u{tensor.element_size()}"), dtype


def without_subnormals(call: Call) -> Experiment | None:
    """Zeroes the values, since PyTorch's switch does not reach threads that have started."""
    changed = call.map_tensors(copy_of)
    subnormal = tiny = 0
    for bits, dtype in filter(None, map(_bits, changed.tensors())):
        census = _floats.take_census(bits, dtype)
        subnormal, tiny = subnormal + census.subnormal, tiny + census.tiny
        _floats.clear_subnormals(bits, dtype, tiny_too=True)
    if subnormal + tiny == 0:
        return None
    if call.library is steppe:
        fix = (
            "By default steppe keeps IEEE's results on such values, seldom at this cost. "
            "steppe.set_flush_denormal(True) treats them as zero instead."
        )
    else:
        fix = (
            "Call torch.set_flush_denormal(True) before any op, so that every thread treats them "
            "as zero. steppe keeps IEEE's results on such values and stays fast."
        )
    if subnormal:
        fix += " Or, if they are weights, clean their file: steppe doctor weights FILE --fix OUT."
    change = f"with its {subnormal:,} subnormal and {tiny:,} nearly subnormal values set to zero"
    return Experiment("subnormal", Trial((changed,)), change, fix)


def in_another_layout(call: Call) -> Experiment | None:
    library, tensors = call.library, call.tensors()
    rank = tensors[0].dim()
    if not all(tensor.is_contiguous() for tensor in tensors):
        fix = (
            "Make its tensors contiguous once, where they are made. The gain leaves that copy out."
        )
        trial = Trial((call.map_tensors(lambda x: x.contiguous()),))
        return Experiment("layout", trial, "on contiguous tensors", fix)
    if rank not in (4, 5) or tensors[0].shape[1] == 1:
        return None
    name = "channels_last" if rank == 4 else "channels_last_3d"
    layout = getattr(library, name)
    changed = call.map_tensors(
        lambda x: x.contiguous(memory_format=layout) if x.dim() == rank else x
    )
    fix = (
        f"Convert the model and its input once, with .to(memory_format={library.__name__}.{name}). "
        "That changes the other layers' layout too, so run the doctor again."
    )
    return Experiment("layout", Trial((changed,)), "with channels last", fix)


def as_global_pool(call: Call) -> Experiment | None:
    kind, _, dims = call.op.name.removeprefix("adaptive_").partition("_pool")
    if kind not in ("avg", "max") or not dims:
        return None
    spatial, source = tuple(range(-int(dims[0]), 0)), call.tensors()[0]
    result = _results(Trial((call,)))
    if len(result) > 1 or any(result[0].shape[dim] > 1 for dim in spatial):
        return None
    method = "mean" if kind == "avg" else "amax"
    changed = dataclasses.replace(
        call, op=Op("method", method), args=(source, spatial), kwargs={"keepdim": True}
    )
    fix = f"Its window covers the whole map, so write x.{method}({spatial}, keepdim=True)."
    return Experiment("global_pool", Trial((changed,)), f"as a plain {method}", fix)


def on_one_thread(call: Call) -> Experiment | None:
    if call.library.get_num_threads() == 1 or call.tensors()[0].is_cuda:
        return None
    fix = (
        f"Call {call.library.__name__}.set_num_threads(1), or give the process cores of its own. "
        "That changes the other ops too, so run the doctor again."
    )
    return Experiment("threads", Trial((call,), threads=1), "on one thread", fix)


def on_steppe(call: Call) -> Experiment | None:
    if call.library is steppe or any(tensor.is_cuda for tensor in call.tensors()):
        return None
    trial = Trial((call.on_steppe(),), threads=call.library.get_num_threads())
    fix = 'Use torch.compile(model, backend="steppe").'
    return Experiment("kernel", trial, "on steppe's kernel", fix)


#: Those that name a cause come before the one that only swaps the kernel.
EXPERIMENTS: tuple[Callable[[Call], Experiment | None], ...] = (
    without_subnormals,
    as_global_pool,
    in_another_layout,
    on_one_thread,
    on_steppe,
)


def _results(trial: Trial) -> list[Any]:
    with trial.running():
        return [x.detach().cpu() for x in leaves(trial.prepare()()) if hasattr(x, "stride")]


def gives_the_same(usual: Trial, changed: Trial) -> bool:
    """A faster call that gives another result is no fix."""
    for want, got in zip(_results(usual), _results(changed), strict=True):
        tolerance = 1e-3 if want.element_size() > 2 else 3e-2
        want, got = want.double().numpy(), got.double().numpy()
        scale = np.abs(want[np.isfinite(want)]).max(initial=1e-12)
        if want.shape != got.shape or not np.allclose(got, want, 0, tolerance * scale, True):
            return False
    return True
