"""Averages gradients across ranks while the backward pass runs.

Whatever its graph, each rank makes the same collective calls in one pass: the buckets in order, the
last with a tally of what happened. Later decisions follow that tally, so all ranks agree.
"""

import contextlib
import functools
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import steppe
import steppe.distributed as dist
from steppe import _C, Tensor
from steppe.distributed._collectives import begin_all_reduce
from steppe.distributed._work import in_background

_ALIGNMENT = 64  # bytes
_ALONE = 1 << 20  # bytes from which a gradient is sent from where it is, as a bucket of its own
_in_pass: dict["Reducer", int] = {}  # with its thread
_retired: list[Any] = []  # groups, which the garbage collector cannot safely destroy itself
_reducers_of: Counter[int] = Counter()  # by the parameter's id


class _Slot:
    """A parameter's place in a bucket, and its state in the current pass."""

    def __init__(self, name: str, parameter: Tensor) -> None:
        self.name, self.parameter = name, parameter
        self.bucket: _Bucket | None = None
        self.view: Any = None  # where its average forms
        self.own: Tensor | None = None  # the `grad` that was copied to the bucket
        self.used = False  # since the last averaging, so `no_sync` passes count
        self.expected = True
        self.sent = False
        self.late = False  # more gradient came after it was sent, and is in `grad` alone

    @property
    def is_exclusive(self) -> bool:
        """If not, another reducer reads `grad` too. So it is copied, and only at the end."""
        return _reducers_of[id(self.parameter)] == 1


class _Bucket:
    def __init__(self, slots: list[_Slot], spare: int = 0) -> None:
        self.slots, self.missing = slots, 0
        self.flat: Tensor | None = None
        for slot in slots:
            slot.bucket = self
        if len(slots) == 1 and not spare:
            return
        dtype = slots[0].parameter.dtype if slots else steppe.float32
        step = _ALIGNMENT // dtype.itemsize
        sizes = [-(-slot.parameter.numel() // step) * step for slot in slots]
        self.flat = steppe.zeros(sum(sizes) + spare, dtype=dtype, device="cpu")
        *parts, self.spare = self.flat.split([*sizes, spare])
        for slot, part in zip(slots, parts):
            strides = steppe.empty_like(slot.parameter, device="meta").stride()
            slot.view = part.as_strided(slot.parameter.shape, strides).detach()

    def fill(self, share_memory: bool) -> Tensor:
        """The tensor to average, which holds this rank's gradients."""
        for slot in self.slots:
            own = slot.own = slot.parameter.grad
            slot.sent = True
            may_share = own is not None and slot.used and not own.requires_grad
            may_share &= slot.is_exclusive
            if self.flat is None:
                slot.view = own if may_share else steppe.empty_like(slot.parameter)
            if own is None:
                slot.view.zero_()
            elif own is not slot.view:
                slot.view.copy_(own)
                if share_memory and may_share:
                    slot.own = slot.parameter.grad = slot.view
        return self.slots[0].view if self.flat is None else self.flat


def _grouped(slots: Iterable[_Slot], caps: Sequence[float]) -> list[list[_Slot]]:
    """Runs of one dtype, each closed when it reaches its cap. The last cap repeats.

    They are in the order in which they fill. The last is of float32, and may be empty.
    """
    closed: list[list[_Slot]] = []
    growing: dict[steppe.dtype, tuple[list[_Slot], int]] = {}
    filled = 0
    for slot in slots:
        dtype = slot.parameter.dtype
        if slot.parameter.nbytes >= _ALONE:
            closed.append([slot])
            continue
        run, size = growing.pop(dtype, ([], 0))
        run.append(slot)
        size += slot.parameter.nbytes
        if size >= caps[min(filled, len(caps) - 1)]:
            closed.append(run)
            filled += 1
        else:
            growing[dtype] = run, size
    last, _ = growing.pop(steppe.float32, ([], 0))
    return [*closed, *(run for run, _ in growing.values()), last]


def _call(method: weakref.WeakMethod[Any], *args: Any) -> None:
    if bound := method():
        bound(*args)


def _remove(hooks: dict[_Slot, list[Any]]) -> None:
    for slot, pair in hooks.items():
        _reducers_of[id(slot.parameter)] -= 1
        for hook in pair:
            hook.remove()


class Reducer:
    """Hooks `parameters`. Once prepared, the next backward pass to reach them averages them all."""

    def __init__(
        self,
        parameters: dict[str, Tensor],
        group: Any,
        caps: Sequence[float],
        allow_unused: bool,
        static: bool,
        share_memory: bool,
    ) -> None:
        # The last layers' gradients come first.
        self._all = [_Slot(*item) for item in reversed(parameters.items())]
        self._ids = {id(parameter) for parameter in parameters.values()}
        self._parent, self._caps, self._ranks = group, caps, dist.get_world_size(group)
        self._allow_unused, self._static, self._share_memory = allow_unused, static, share_memory
        self._group: Any = None
        self._layout: list[Any] | None = None
        self._slots: list[_Slot] = []
        self._buckets: list[_Bucket] = []
        self._works: list[Any] = []
        self._abandoned: list[Any] = []
        self._arrived: set[_Slot] = set()
        self._prepared = self._running = False
        self._hooks: dict[_Slot, list[Any]] = {}
        weakref.finalize(self, _remove, self._hooks)

    def connect(self) -> None:
        """Takes a group of its own, since ranks may send a bucket at different points of a pass."""
        if self._group is not None:
            return
        while _retired:
            with contextlib.suppress(ValueError):  # destroyed with the default group
                dist.destroy_process_group(_retired.pop())
        dist.barrier(self._parent)  # unlike making a group, this can time out
        self._group = dist.new_group(
            dist.get_process_group_ranks(self._parent),
            self._parent._timeout,
            use_local_synchronization=True,
            sort_ranks=False,
        )
        weakref.finalize(self, _retired.append, self._group)

    def wait_for_failed_pass(self) -> None:
        while self._abandoned:
            self._abandoned.pop(0).wait()

    def _rebuild_buckets(self) -> None:
        """Follows the parameters as they are frozen, thawed or converted."""
        layout = [(s.parameter.requires_grad, s.parameter.dtype) for s in self._all]
        if layout == self._layout or self._running:
            return
        self._slots = [slot for slot in self._all if slot.parameter.requires_grad]
        for slot in self._all:
            slot.bucket = slot.view = None
        *runs, last = _grouped(self._slots, self._caps)
        self._buckets = [*map(_Bucket, runs), _Bucket(last, spare=2 * len(self._slots) + 1)]
        self._layout = layout
        before, after = weakref.WeakMethod(self._before), weakref.WeakMethod(self._after)
        for slot in self._slots:
            if slot not in self._hooks:
                parameter = slot.parameter
                _reducers_of[id(parameter)] += 1
                self._hooks[slot] = [
                    parameter.register_hook(functools.partial(_call, before, slot)),
                    parameter.register_post_accumulate_grad_hook(
                        functools.partial(_call, after, slot)
                    ),
                ]

    def check_known(self, parameters: dict[str, Tensor]) -> None:
        """Raises for a parameter that would be trained without being averaged."""
        for name, parameter in parameters.items():
            is_new = id(parameter) not in self._ids and isinstance(parameter, steppe.nn.Parameter)
            if is_new and parameter.requires_grad:
                raise RuntimeError(
                    f"DistributedDataParallel: the parameter {name} was added or replaced after "
                    "the module was wrapped, so it would not be averaged. Wrap the module again."
                )

    def prepare_for_backward(self, outputs: Iterable[Tensor]) -> None:
        """A pass through `outputs` takes part even if it is a second one, or finds no parameter."""
        self._prepared = True
        for output in outputs:
            if output.grad_fn is not None:
                output.register_hook(self._reached)

    def _delay_all_reduce(self) -> None:
        """Lightning calls this after a static graph's first pass, which is averaged already."""

    def _reached(self, gradient: Tensor) -> None:
        if not self._slots or self._running:
            return
        if not _C._backward_is_restricted():
            self._begin()
        elif not self._prepared:
            # This pass takes part only if it finds a parameter. With `create_graph` so does the
            # pass through its result, which may not come by the outputs.
            self._prepared = True
            if not steppe.is_grad_enabled():
                _C._after_backward(lambda succeeded: setattr(self, "_prepared", False))

    def _begin(self) -> None:
        self.connect()
        self.wait_for_failed_pass()
        self._rebuild_buckets()
        _C._after_backward(self._end)
        _in_pass[self] = threading.get_ident()
        self._prepared, self._running, self._arrived = False, True, set()
        for bucket in self._buckets:
            bucket.missing = sum(slot.expected or not slot.is_exclusive for slot in bucket.slots)

    def _before(self, slot: _Slot, gradient: Tensor) -> None:
        # Reentrant checkpoints give a shared weight its gradient in several parts.
        if slot.sent and not slot.late:
            slot.parameter.grad, slot.late = None, True

    def _after(self, slot: _Slot, parameter: Tensor) -> None:
        slot.used = True
        if self._prepared and not self._running:
            self._begin()
        if not self._running or slot.bucket is None:
            return
        if slot not in self._arrived:
            self._arrived.add(slot)
            slot.bucket.missing -= slot.expected and slot.is_exclusive
        works = self._works
        while len(works) < len(self._buckets) - 1 and not self._buckets[len(works)].missing:
            in_background(self._send_next())
        if works:  # moves them all on, since the thread that polls may not get a core
            works[-1].is_completed()

    @steppe.no_grad()
    def _send_next(self) -> Any:
        tensor = self._buckets[len(self._works)].fill(self._share_memory)
        self._works.append(begin_all_reduce(tensor, dist.ReduceOp.AVG, self._group))
        return self._works[-1]

    def _send_rest(self, succeeded: bool) -> None:
        """A wait follows at once, so these calls need not wake the thread that polls."""
        flags = [slot.used for slot in self._slots] + [slot.late for slot in self._slots]
        self._buckets[-1].spare.copy_(steppe.tensor([*flags, not succeeded], device="cpu"))
        while len(self._works) < len(self._buckets):
            self._send_next()

    def _end(self, succeeded: bool) -> None:
        finished = False
        try:
            # No model waits before all have sent, since another rank may wait in another order.
            for reducer, thread in list(_in_pass.items()):
                if thread == threading.get_ident():
                    del _in_pass[reducer]
                    reducer._send_rest(succeeded)
            # The other ranks may be stuck in a call that this one will now never make.
            if succeeded:
                for work in self._works:
                    work.wait()
                finished = True
                self._deliver([round(x * self._ranks) for x in self._buckets[-1].spare.tolist()])
        finally:
            if not finished:
                self._abandon()
            self._works, self._running = [], False
            for slot in self._all:
                slot.own, slot.used, slot.sent, slot.late = None, False, False, False
                if slot.bucket and slot.bucket.flat is None:
                    slot.view = None

    def _abandon(self) -> None:
        """Leaves the buckets to the calls that are still under way."""
        self._abandoned += map(in_background, self._works)
        self._layout = None
        for slot in self._slots:
            if slot.parameter.grad is slot.view:
                slot.parameter.grad = None

    def _deliver(self, tally: list[int]) -> None:
        if tally[-1]:
            raise RuntimeError(
                f"DistributedDataParallel: the backward pass failed on {tally[-1]} of the "
                f"{self._ranks} ranks, so there is no average of the gradients"
            )
        users = tally[: len(self._slots)]
        for slot, used, late in zip(self._slots, users, tally[len(users) :]):
            if late:
                self._add_late_part(slot)
            if used:
                self._store(slot)
            if self._static:
                slot.expected = slot in self._arrived
        unused = [(slot, used) for slot, used in zip(self._slots, users) if used < self._ranks]
        if unused and not self._allow_unused:
            slot, used = unused[-1]
            others = f", like {len(unused) - 1} more" if len(unused) > 1 else ""
            raise RuntimeError(
                f"DistributedDataParallel: the parameter {slot.name} got no gradient on "
                f"{self._ranks - used} of the {self._ranks} ranks{others}. If that is intended, "
                "pass find_unused_parameters=True."
            )

    @steppe.no_grad()
    def _add_late_part(self, slot: _Slot) -> None:
        part = steppe.zeros_like(slot.view)
        if slot.late and slot.parameter.grad is not None:
            part.copy_(slot.parameter.grad)
        dist.all_reduce(part, dist.ReduceOp.AVG, self._group)
        slot.view.add_(part)

    def _store(self, slot: _Slot) -> None:
        own = slot.own
        if own is not None and own.requires_grad:  # the average, with this rank's graph
            with steppe.enable_grad():
                slot.parameter.grad = own - own.detach() + slot.view
        elif (self._share_memory and slot.is_exclusive) or own is slot.view:
            slot.parameter.grad = slot.view
        else:
            slot.parameter.grad = slot.view.clone() if own is None else own.copy_(slot.view)
