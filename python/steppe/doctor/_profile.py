"""Counts a program's calls by source line, layer and duration, and copies the arguments of some."""

import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import steppe
from steppe._compat.counterparts import VIEWS, Op, span_of
from steppe._compile import user_line
from steppe._nests import leaves
from steppe.doctor._calls import Call, copy_of
from steppe.doctor._layers import Layer, Layers

_MOST_SITES = 5000
_MOST_KEPT_BYTES = 1 << 30
_BACKWARD = ("backward", "grad")
# The durations in one stratum are within this factor.
_STRATUM_RATIO = 3
_IN_PLACE_OPERATORS = ("__iadd__", "__isub__", "__imul__", "__itruediv__")

Clock = Callable[[], float]


@dataclass
class Stratum:
    """A site's calls that were made by one layer, and took about the same time."""

    layer: str
    count: int = 0
    seconds: float = 0  # in the program, without the backward pass
    sample: Call | None = None
    kept_bytes: int = 0


@dataclass
class Site:
    """One op on one source line, with tensors of one set of shapes.

    Its calls may differ much in cost, by their values, so each stratum has a sample of its own.
    """

    library: ModuleType
    name: str
    where: str
    shapes: str
    wanted: tuple[int, ...]
    count: int = 0
    strata: dict[tuple[Layer, int], Stratum] = field(default_factory=dict)

    @property
    def is_view(self) -> bool:
        return self.name in VIEWS


class Profile:
    """Sees the calls of the thread that made it."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._layers = clock, Layers()
        self.sites: dict[tuple[Any, ...], Site] = {}
        self.backward_seconds: float | None = None
        self.unlisted_calls = 0
        self._thread = threading.get_ident()
        self._is_inside = False
        self._kept_bytes = 0

    def is_its_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def stop(self) -> None:
        self._is_inside = True

    def observe(
        self,
        library: ModuleType,
        op: Op | None,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Makes the call. `op` names it if it can be made again."""
        if self._is_inside or not self.is_its_thread():
            return function(*args, **kwargs)
        name = op.name if op else getattr(function, "__name__", "")
        self._is_inside = True
        try:
            if name in _BACKWARD:
                start = time.perf_counter()
                result = function(*args, **kwargs)
                self.backward_seconds = (self.backward_seconds or 0) + time.perf_counter() - start
                return result
            if not (place := self._place(library, name, args, kwargs)):
                return function(*args, **kwargs)
            site, layer = place
            call = Call(library, op, args, kwargs, site.wanted) if op and not site.is_view else None
            return self._measure(site, layer, call, lambda: function(*args, **kwargs))
        finally:
            self._is_inside = False

    def _place(
        self, library: ModuleType, name: str, args: Any, kwargs: Any
    ) -> tuple[Site, Layer] | None:
        tensors = leaves((args, kwargs), library.Tensor)
        if name in ("__get__", "__set__", "dim", "size", "numel") or not tensors:
            return None
        try:
            layouts = tuple((x.dtype, x.device, x.shape, x.stride()) for x in tensors)
            wanted = tuple(i for i, x in enumerate(tensors) if x.requires_grad)
            wanted = wanted if library.is_grad_enabled() else ()
            key = (self._line(), name, layouts, wanted)
            site, layer = self.sites.get(key), self._layers.running(library)
        except Exception:  # a sparse, nested or symbolic tensor, which must not stop the program
            return None
        if site is None:
            if len(self.sites) == _MOST_SITES:
                self.unlisted_calls += 1
                return None
            site = self.sites[key] = Site(library, name, key[0], _describe(tensors), wanted)
        return site, layer

    def _measure(self, site: Site, layer: Layer, call: Call | None, run: Callable[[], Any]) -> Any:
        # A call's stratum is known only afterwards, when one that writes has lost its arguments.
        # So those are sampled by layer alone.
        writes = call is not None and _writes(call)
        if writes:
            stratum = self._count(site, layer, 0, call)
        start = self._clock()
        result = run()
        seconds = self._clock() - start
        if not writes:
            rank = math.floor(math.log(max(seconds, 1e-6), _STRATUM_RATIO)) if call else 0
            stratum = self._count(site, layer, rank, call, seconds)
        stratum.seconds += seconds
        return result

    def _count(
        self, site: Site, layer: Layer, rank: int, call: Call | None, seconds: float = 0
    ) -> Stratum:
        stratum = site.strata.get((layer, rank))
        if stratum is None:
            stratum = site.strata[layer, rank] = Stratum(layer.name)
        site.count += 1
        stratum.count += 1
        # Values change as a model trains, so the copy is renewed at ever longer intervals.
        if call and (stratum.count.bit_count() == 1 or site.count.bit_count() == 1):
            self._keep(stratum, call, stratum.seconds + seconds)
        return stratum

    def _keep(self, stratum: Stratum, call: Call, worth: float) -> None:
        tensors = call.tensors()
        plain = (call.library.Tensor, call.library.nn.Parameter)
        size = sum(span_of(x.shape, x.stride()) * x.element_size() for x in tensors)
        if any(type(x) not in plain for x in tensors):
            return
        if size > stratum.kept_bytes and not self._make_room(size, worth):
            return
        try:
            stratum.sample = call.map_tensors(copy_of)
        except Exception:  # such as a lack of memory, which the program itself would not have met
            return
        self._kept_bytes += size - stratum.kept_bytes
        stratum.kept_bytes = size

    def _make_room(self, size: int, worth: float) -> bool:
        """Drops the samples of calls that took far less than `worth` seconds, if that helps."""
        if self._kept_bytes + size <= _MOST_KEPT_BYTES:
            return True
        strata = (stratum for site in self.sites.values() for stratum in site.strata.values())
        cheap = [stratum for stratum in strata if stratum.sample and 2 * stratum.seconds < worth]
        if (
            self._kept_bytes + size - sum(stratum.kept_bytes for stratum in cheap)
            > _MOST_KEPT_BYTES
        ):
            return False
        cheap.sort(key=lambda stratum: -stratum.seconds)
        while self._kept_bytes + size > _MOST_KEPT_BYTES:
            dropped = cheap.pop()
            self._kept_bytes -= dropped.kept_bytes
            dropped.sample, dropped.kept_bytes = None, 0
        return True

    def _line(self) -> str:
        folders = _folder_of(steppe), _folder_of(sys.modules.get("torch") or steppe)
        return user_line(folders) or "an unknown line"


def _writes(call: Call) -> bool:
    name = call.op.name
    return (
        name in _IN_PLACE_OPERATORS
        or (name.endswith("_") and not name.endswith("__"))
        or bool(call.kwargs.get("inplace"))
        or call.kwargs.get("out") is not None
    )


@functools.cache
def _folder_of(library: ModuleType) -> str:
    return os.path.dirname(library.__file__ or "") + os.sep


def _describe(tensors: list[Any]) -> str:
    most_listed = 4
    listed = [
        f"{str(x.dtype).partition('.')[2]} {tuple(x.shape)}{' on the GPU' * x.is_cuda}"
        for x in tensors[:most_listed]
    ]
    return ", ".join(listed + ["..."] * (len(tensors) > most_listed))
