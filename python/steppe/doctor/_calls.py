"""A call that can be made again, away from the program that it was seen in."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import steppe
from steppe._compat.counterparts import MAYBE_VIEWS, Op, span_of, steppe_constant
from steppe._nests import leaves, map_leaves

_BURST_SECONDS = 0.001


def copy_of(tensor: Any) -> Any:
    """With the same strides, and no history."""
    sizes, strides = tuple(tensor.shape), tuple(tensor.stride())
    memory = tensor.detach().as_strided((span_of(sizes, strides),), (1,)).clone()
    return memory.as_strided(sizes, strides)


@dataclass(frozen=True)
class Call:
    """`wanted` has the places, among the call's tensors, of those that need a gradient."""

    library: ModuleType
    op: Op
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    wanted: tuple[int, ...] = ()

    def tensors(self) -> list[Any]:
        return leaves((self.args, self.kwargs), self.library.Tensor)

    def map_tensors(self, convert: Callable[[Any], Any]) -> "Call":
        args, kwargs = map_leaves(
            lambda x: convert(x) if isinstance(x, self.library.Tensor) else x,
            (self.args, self.kwargs),
            plain=True,
        )
        return dataclasses.replace(self, args=args, kwargs=kwargs)

    def is_like(self, other: "Call") -> bool:
        """Whether the arguments that are not tensors are the same."""
        first, second = (call.map_tensors(lambda _: ...) for call in (self, other))
        return repr((first.args, first.kwargs)) == repr((second.args, second.kwargs))

    def on_steppe(self) -> "Call":
        """The same call of steppe's op, on the same memory."""
        args, kwargs = map_leaves(
            lambda x: (steppe.from_dlpack if hasattr(x, "stride") else steppe_constant)(x),
            (self.args, self.kwargs),
            plain=True,
        )
        return Call(steppe, self.op, args, kwargs, self.wanted)

    def prepare(self) -> "_Prepared":
        """On copies of its own."""
        library, function = self.library, self.op.find(self.library)
        call = self.map_tensors(copy_of)
        results = leaves(function(*call.args, **call.kwargs), library.Tensor)
        # A call that writes to its first argument would drift, and cannot take a leaf.
        in_place = results[0] is call.tensors()[0] and self.op.name not in MAYBE_VIEWS
        call = self.map_tensors(lambda tensor: copy_of(tensor).detach())
        sources = [call.tensors()[place].requires_grad_() for place in self.wanted]
        args, kwargs = call.args, call.kwargs

        def forward() -> Any:
            if in_place:
                return function(args[0].clone(), *args[1:], **kwargs)
            return function(*args, **kwargs)

        return _Prepared(forward, sources, list(map(library.ones_like, results)))


class _Prepared(NamedTuple):
    forward: Callable[[], Any]
    sources: list[Any]
    seeds: list[Any]  # one for each tensor that `forward` gives


@dataclass(frozen=True)
class Trial:
    """Calls that are timed together."""

    calls: tuple[Call, ...]
    threads: int | None = None
    compiled: bool = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        library = self.calls[0].library
        usual = library.get_num_threads()
        try:
            if self.threads not in (None, usual):
                library.set_num_threads(self.threads)
            with library.enable_grad():
                yield
        finally:
            if library.get_num_threads() != usual:
                library.set_num_threads(usual)

    def prepare(self) -> Callable[[], list[Any]]:
        """A function that makes the calls and one backward pass, and gives the results."""
        library = self.calls[0].library
        prepared = [call.prepare() for call in self.calls]
        forwards = [each.forward for each in prepared]
        sources = [source for each in prepared for source in each.sources]
        seeds = [seed for each in prepared for seed in each.seeds]

        def run_all() -> list[Any]:
            results = [forward() for forward in forwards]
            if sources:
                outputs = leaves(results, library.Tensor)
                if ends := [pair for pair in zip(outputs, seeds) if pair[0].requires_grad]:
                    roots, grads = zip(*ends)
                    library.autograd.grad(roots, sources, grads, allow_unused=True)
            return results

        def run_all_detached() -> list[Any]:
            return [x.detach() for x in leaves(run_all(), steppe.Tensor)]

        if not self.compiled:
            return run_all
        compiled: Callable[[], list[Any]] = steppe.compile(run_all_detached, fullgraph=True)
        for _ in range(3):
            compiled()
        return compiled


#: Makes a stopwatch for a trial. Each use of that gives the seconds of one run.
Timer = Callable[[Trial], Callable[[], float]]


def wall_timer(trial: Trial) -> Callable[[], float]:
    """Times bursts of runs, and waits for a GPU's work."""
    library = trial.calls[0].library
    on_gpu = any(tensor.is_cuda for call in trial.calls for tensor in call.tensors())
    with trial.running():
        run = trial.prepare()
    repeats = 1

    def burst() -> float:
        nonlocal repeats
        with trial.running():
            start = time.perf_counter()
            for _ in range(repeats):
                run()
            if on_gpu:
                library.cuda.synchronize()
            seconds = (time.perf_counter() - start) / repeats
        repeats = max(1, int(_BURST_SECONDS / seconds))
        return seconds

    burst()
    return burst
