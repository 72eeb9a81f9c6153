"""Runs a part of a graph as a steppe plan on PyTorch's memory, as one node of its autograd."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _functorch
from torch.utils import dlpack

import steppe
from steppe import _C
from steppe._compat.counterparts import span_of

# Recording a shape costs as much as its plan saves in dozens of calls. So a shape that changes,
# as it does for each token of generated text, must come back often before it gets one.
_CALLS_BEFORE_A_PLAN = 16
_MOST_PLANS, _MOST_COUNTED_SHAPES = 32, 4096


def _borrow(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    try:
        return _C._from_dlpack(dlpack.to_dlpack(value.detach()))
    except ValueError:  # many checkpoints have their weights at odd places in a mapped file
        return _C._from_unaligned_dlpack(dlpack.to_dlpack(value.detach()))


def _borrow_gradient(grad: Any) -> Any:
    """No guard covers these, and PyTorch has forms whose memory does not hold their values."""
    if _functorch.is_legacy_batchedtensor(grad) or _functorch.is_functorch_wrapped_tensor(grad):
        raise RuntimeError(
            "the steppe back end takes one gradient at a time, so is_grads_batched and vectorize "
            "cannot pass through a compiled model"
        )
    if grad._is_zerotensor():
        return _borrow(torch.zeros(grad.shape, dtype=grad.dtype, device="cpu"))
    return _borrow(grad.to_dense().resolve_neg())


def _lend(value: Any) -> Any:
    if not isinstance(value, steppe.Tensor):
        return value
    exporter: Any = _C._dlpack_exporter(value)
    return dlpack.from_dlpack(exporter.__dlpack__())


def _on_pytorch_threads(work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The libraries share one OpenMP pool, which ends and starts threads when its size changes."""
    ours, theirs = steppe.get_num_threads(), torch.get_num_threads()
    if ours == theirs:
        return work(*args, **kwargs)
    steppe.set_num_threads(theirs)
    try:
        return work(*args, **kwargs)
    finally:
        steppe.set_num_threads(ours)


class Part:
    """`written` has the inputs that the function writes to, none of which requires grad.

    It says of each whether PyTorch counts the write as a new version. `varying` has the inputs
    whose shapes, or as numbers whose values, can differ between calls.
    """

    def __init__(self, function: Callable[..., Any], written: dict[int, bool], varying: list[int]):
        self._function, self._compiled = function, steppe.compile(function)
        self._written, self._varying = list(written), varying
        self._versioned = [i for i, counts in written.items() if counts]
        self._calls: collections.Counter[tuple[Any, ...]] = collections.Counter()
        self._planned: set[tuple[Any, ...]] = set()

    def call(self, inputs: Sequence[Any]) -> Any:
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
            return _Differentiable.apply(self, *inputs)
        return tuple(map(_lend, self.run(inputs, list(map(_borrow, inputs)), False)))

    def run(self, inputs: Sequence[Any], borrowed: list[Any], records: bool) -> Any:
        unaligned = [i for i in self._written if inputs[i].data_ptr() % inputs[i].itemsize]
        for i in unaligned:  # such memory is only read in place
            borrowed[i] = borrowed[i].clone()
        function = self._compiled if self._deserves_a_plan(borrowed) else self._function
        with steppe.set_grad_enabled(records):
            results = _on_pytorch_threads(function, *borrowed)
        for i in unaligned:
            inputs[i].data.copy_(_lend(borrowed[i]))
        if self._versioned:
            torch.autograd.graph.increment_version([inputs[i] for i in self._versioned])
        return results

    def _deserves_a_plan(self, inputs: list[Any]) -> bool:
        if not self._varying:
            return True
        varying = (inputs[i] for i in self._varying)
        key = tuple((x.shape, x.stride()) if isinstance(x, steppe.Tensor) else x for x in varying)
        if key not in self._planned and len(self._planned) < _MOST_PLANS:
            if len(self._calls) >= _MOST_COUNTED_SHAPES:
                self._calls.clear()
            self._calls[key] += 1
            if self._calls[key] > _CALLS_BEFORE_A_PLAN:
                self._planned.add(key)
        return key in self._planned

    def describe(self) -> str:
        counts: str = self._compiled.explain().partition("\n")[0]
        return counts


def _apart(grads: Sequence[Any], seeds: Sequence[steppe.Tensor]) -> list[Any]:
    """PyTorch takes each borrowed gradient for its memory's only owner, and may write to it."""

    def bounds(tensor: steppe.Tensor) -> tuple[int, int]:
        start = tensor.data_ptr()
        return start, start + span_of(tensor.shape, tensor.stride()) * tensor.element_size()

    result, reached, foreign = list(grads), 0, list(map(bounds, seeds))
    for (start, end), i in sorted((bounds(g), i) for i, g in enumerate(grads) if g is not None):
        if start < reached or any(start < stop and first < end for first, stop in foreign):
            result[i] = grads[i].clone()
        else:
            reached = end
    return result


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, part: Part, *inputs: Any) -> Any:
        borrowed = list(map(_borrow, inputs))
        wanted = ctx.needs_input_grad[1:]
        ctx.sources = [x.requires_grad_() for x, wants in zip(borrowed, wanted) if wants]
        ctx.results = part.run(inputs, borrowed, True)
        outputs = tuple(map(_lend, ctx.results))
        ctx.set_materialize_grads(False)
        pairs = [pair for pair in zip(outputs, ctx.results) if isinstance(pair[0], torch.Tensor)]
        ctx.mark_non_differentiable(*(theirs for theirs, ours in pairs if not ours.requires_grad))
        ctx.shared = [
            (theirs.detach(), theirs._version, ours)
            for theirs, ours in [*zip(inputs, borrowed), *pairs]
            if isinstance(theirs, torch.Tensor) and not theirs.is_inference()
        ]
        return outputs

    # A compiled function that calls backward() would otherwise trace this too.
    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *grads: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "the steppe back end has only first derivatives, so create_graph cannot pass "
                "through a compiled model"
            )
        if ctx.results is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time. Pass retain_graph=True to the "
                "first backward."
            )
        # An empty write passes PyTorch's on, so that steppe refuses just the tensors that it saved.
        for theirs, version, ours in ctx.shared:
            if theirs._version != version:
                ours.detach().as_strided((0,), (1,)).zero_()
        given = [(result, grad) for result, grad in zip(ctx.results, grads) if grad is not None]
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        roots = [result for result, _ in given]
        seeds = [_borrow_gradient(grad) for _, grad in given]
        keeps = torch._C._autograd._get_current_graph_task_keep_graph()
        found = _on_pytorch_threads(
            steppe.autograd.grad, roots, ctx.sources, seeds, retain_graph=keeps, allow_unused=True
        )
        if not keeps:
            ctx.results = ctx.sources = ctx.shared = None
        lent = map(_lend, _apart(found, seeds))
        return tuple(next(lent) if wants else None for wants in ctx.needs_input_grad)
