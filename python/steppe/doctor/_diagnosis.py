"""Turns a profile into findings, by timing its calls again beside their variants."""

import dataclasses
import functools
import os
import shlex
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import steppe
from steppe._compat.check import check
from steppe._compat.counterparts import Op
from steppe.doctor import _experiments
from steppe.doctor._calls import Call, Timer, Trial
from steppe.doctor._cures import Cure, distinct, duration, in_order, listed
from steppe.doctor._profile import Profile, Site, Stratum
from steppe.doctor._report import Bar, Finding, Report

_ROUNDS = 7
_MOST_EXAMINED = 10
_MOST_TIMED = 1000
# A site's samples within this factor are examined as one.
_LIKE_COST = 1.5
_LEAST_GAIN = 1.25
# How many times as long as its like a call must take, to be reported with no known cause.
_LEAST_OUTLIER = 3
_LEAST_SAVED_SHARE = 0.02
# A call is mostly overhead if it has few elements, or takes little longer than adding one.
_FEW_ELEMENTS = 64
_OVERHEAD_MULTIPLE = 6
_LEAST_OVERHEAD_CALLS = 500


@dataclass
class _Cost:
    """A site's calls that cost about the same."""

    site: Site
    call: Call | None  # if it could be timed again
    count: int
    total: float
    layers: tuple[str, ...]
    improved: float | None = None  # the total, once fixed

    @property
    def each(self) -> float:
        return self.total / self.count

    def bar(self) -> Bar:
        owner = f" in {self.layers[0]}" if len(self.layers) == 1 else ""
        return Bar(
            f"{self.site.name}{owner}, {os.path.basename(self.site.where)}",
            self.total,
            duration(self.total),
            (self.improved, f"{duration(self.improved)} once fixed") if self.improved else None,
        )

    def figures(self) -> dict[str, object]:
        site = self.site
        return {
            "op": site.name,
            "where": site.where,
            "layers": list(self.layers),
            "shapes": site.shapes,
            "count": self.count,
            "seconds": self.total,
        }


def _within(cost: _Cost) -> str:
    return f" in {listed(cost.layers)}" if cost.layers else ""


def _pooled(costs: list[_Cost]) -> Iterator[_Cost]:
    """Joins one site's costs that are alike, so that many small layers weigh as one large one."""
    groups: list[list[_Cost]] = []
    for cost in sorted((cost for cost in costs if cost.call), key=lambda cost: cost.each):
        if not groups or cost.each > _LIKE_COST * groups[-1][0].each:
            groups.append([])
        groups[-1].append(cost)
    for group in filter(None, [*groups, [cost for cost in costs if not cost.call]]):
        members = set(map(id, group))
        layers = distinct(cost.layers for cost in costs if id(cost) in members)
        count, total = sum(cost.count for cost in group), sum(cost.total for cost in group)
        yield _Cost(group[0].site, group[len(group) // 2].call, count, total, layers)


class _Race(NamedTuple):
    usual: float
    changed: float

    @property
    def gain(self) -> float:
        return self.usual / self.changed


class Diagnosis:
    """An experiment that a library refuses is left out, as it says nothing of the program."""

    def __init__(self, profile: Profile, timer: Timer, scripts: list[str]) -> None:
        self._profile, self._timer, self._scripts = profile, timer, scripts
        self._floor = functools.cache(self._time_an_addition)
        sites = profile.sites.values()
        sampled = [stratum for site in sites for stratum in site.strata.values() if stratum.sample]
        timed = set(map(id, sorted(sampled, key=lambda stratum: -stratum.seconds)[:_MOST_TIMED]))
        self._costs: list[_Cost] = []
        for site in sites:
            strata = site.strata.values()
            self._costs += _pooled([self._cost_of(site, s, id(s) in timed) for s in strata])
        self._costs.sort(key=lambda cost: -cost.total)
        self._total = sum(cost.total for cost in self._costs)

    @functools.cached_property
    def _way_to_steppe(self) -> str:
        """A sentence to follow a fix, if the program's source is known."""
        if not self._scripts:
            return ""
        result, script = check(self._scripts), shlex.quote(os.path.basename(self._scripts[0]))
        if result.passes:
            return f" Or run it unedited on steppe: steppe run {script}"
        if result.missing:
            return f" For the names that keep it from running on steppe: steppe check {script}"
        return ""

    def _seconds(self, call: Call) -> float:
        stopwatch = self._timer(Trial((call,)))
        return min(stopwatch() for _ in range(3))

    def _cost_of(self, site: Site, stratum: Stratum, is_timed: bool) -> _Cost:
        count, layers = stratum.count, (stratum.layer,) if stratum.layer else ()
        if (call := stratum.sample) and is_timed:
            if self._profile.backward_seconds is None:
                call = dataclasses.replace(call, wanted=())
            try:
                return _Cost(site, call, count, count * self._seconds(call), layers)
            except Exception:
                pass
        return _Cost(site, None, count, stratum.seconds, layers)

    def _race(self, usual: Trial, changed: Trial) -> _Race | None:
        """The median times, if the changed trial wins clearly, and by more than the noise."""
        stopwatches = self._timer(usual), self._timer(changed)
        before, after = map(sorted, zip(*([s() for s in stopwatches] for _ in range(_ROUNDS))))
        race = _Race(statistics.median(before), statistics.median(after))
        return race if race.gain >= _LEAST_GAIN and after[-2] < before[0] else None

    def _examine(self, cost: _Cost, call: Call) -> Iterator[Cure]:
        """Each experiment starts from the fixes before it, so that no gain is counted twice."""
        usual, site = Trial((call,)), cost.site
        for design in _experiments.EXPERIMENTS:
            try:
                experiment = design(usual.calls[0])
                if not experiment:
                    continue
                threads = usual.threads or experiment.trial.threads
                changed = dataclasses.replace(experiment.trial, threads=threads)
                race = self._race(usual, changed)
                if not (race and _experiments.gives_the_same(usual, changed)):
                    continue
            except Exception:
                continue
            before = cost.improved or cost.total
            if before - before / race.gain < _LEAST_SAVED_SHARE * self._total:
                continue
            passes = "forward and backward" if call.wanted else "forward"
            detail = (
                f"{site.name}{_within(cost)} took {duration(race.usual)} a call, {passes}, "
                f"{'after its other fixes, ' if cost.improved else ''}and "
                f"{duration(race.changed)} {experiment.change}. Its {cost.count:,} calls are "
                f"{cost.total / self._total:.0%} of the time in ops."
            )
            usual, cost.improved = changed, before / race.gain
            cause, fix = experiment.cause, experiment.fix
            if call.library is not steppe and cause in ("subnormal", "kernel"):
                fix += self._way_to_steppe
            finding = Finding(cause, site.where, site.shapes, detail, fix, race.gain, cost.layers)
            yield Cure(finding, before, cost.improved)

    def _outlier(self, cost: _Cost, call: Call) -> Cure | None:
        """Compares a call with the quickest that differs from it only in its tensors' values."""
        likes = [c for c in self._costs if c.site is cost.site and c.call and c.call.is_like(call)]
        like = min(likes, key=lambda other: other.each, default=cost)
        if not like.call or cost.each < _LEAST_OUTLIER * like.each:
            return None
        try:
            race = self._race(Trial((call,)), Trial((like.call,)))
        except Exception:
            return None
        if not race or race.gain < _LEAST_OUTLIER:
            return None
        site = cost.site
        detail = (
            f"{site.name}{_within(cost)} took {duration(race.usual)} a call, {race.gain:.1f}x as "
            f"long as the same call on other values{_within(like)}. Its {cost.count:,} calls are "
            f"{cost.total / self._total:.0%} of the time in ops."
        )
        fix = (
            "Look at its inputs and weights for huge values, and for results that underflow, as "
            "those of a saturated activation do."
        )
        finding = Finding("values", site.where, site.shapes, detail, fix, None, cost.layers)
        return Cure(finding, cost.total, cost.total)

    def _time_an_addition(self, library: ModuleType, device: str, backward: bool) -> float:
        one = library.ones(1, device=device)
        call = Call(library, Op("function", "add"), (one, one), {}, (0,) if backward else ())
        return self._seconds(call)

    def _is_small(self, cost: _Cost) -> bool:
        if not (call := cost.call):
            return False
        if all(tensor.numel() <= _FEW_ELEMENTS for tensor in call.tensors()):
            return True
        floor = self._floor(call.library, str(call.tensors()[0].device), bool(call.wanted))
        return cost.each <= _OVERHEAD_MULTIPLE * floor

    def _overhead(self, small: list[_Cost]) -> Cure | None:
        calls, seconds = sum(c.count for c in small), sum(c.total for c in small)
        timed = sum(cost.total for cost in self._costs if cost.call)
        views = sum(cost.count for cost in self._costs if cost.site.is_view)
        if not small or calls + views < _LEAST_OVERHEAD_CALLS or 2 * seconds < timed:
            return None
        first, most = small[0].site, max(cost.count for cost in small)
        library, is_theirs = first.library, first.library is not steppe
        usual = tuple(
            c.call for c in small if c.call and c.site.library is library and 10 * c.count >= most
        )
        on_gpu = any(tensor.is_cuda for call in usual for tensor in call.tensors())
        try:
            if on_gpu:
                changed = Trial(tuple(call.map_tensors(lambda x: x.cpu()) for call in usual))
            else:
                ours = tuple(call.on_steppe() for call in usual) if is_theirs else usual
                changed = Trial(ours, library.get_num_threads(), compiled=not is_theirs)
            race = self._race(Trial(usual), changed)
        except Exception:
            race = None

        detail = (
            f"{calls:,} calls do next to no arithmetic, yet take {duration(seconds / calls)} each "
            f"when run alone. They are {seconds / self._total:.0%} of the time in ops, and the "
            f"costliest is this {first.name}."
        )
        if race:
            way = "on the CPU" if on_gpu else "on steppe" if is_theirs else "compiled"
            detail += (
                f" One of each took {duration(race.usual)}, and {duration(race.changed)} {way}."
            )
        if views:
            detail += (
                f" The {views:,} views, such as transpose, are not the cause: they move no data, "
                "and each costs only the overhead of a call."
            )
        if on_gpu:
            graphs = (
                'torch.compile(model, mode="reduce-overhead")' if is_theirs else "steppe.compile"
            )
            fix = (
                f"{'Run this model on the CPU, use' if race else 'Use'} larger batches, or replay "
            )
            fix += f"the step as a CUDA graph with {graphs}."
        elif is_theirs:
            fix = f"Use fewer and larger ops.{self._way_to_steppe}"
        else:
            fix = "Use fewer and larger ops, or put the step in steppe.compile."
        cause, gain = "launches" if on_gpu else "overhead", race.gain if race else None
        finding = Finding(cause, first.where, first.shapes, detail, fix, gain, small[0].layers)
        return Cure(finding, seconds, seconds / (gain or 1))

    def _cures(self) -> list[Cure]:
        small = [cost for cost in self._costs if self._is_small(cost)]
        found = [overhead] if (overhead := self._overhead(small)) else []
        large = [cost for cost in self._costs if cost.call and not self._is_small(cost)]
        for cost in large[:_MOST_EXAMINED]:
            if cost.call and cost.total >= _LEAST_SAVED_SHARE * self._total:
                cures = list(self._examine(cost, cost.call))
                is_explained = any(cure.finding.cause == "subnormal" for cure in cures)
                if not is_explained and (outlier := self._outlier(cost, cost.call)):
                    cures.append(outlier)
                found += cures
        return found

    def report(self, title: str) -> Report:
        cures, costs, profile = self._cures(), self._costs, self._profile
        calls = sum(cost.count for cost in costs)
        notes = [f"{calls:,} calls, which take about {duration(self._total)} when run alone."]
        if not costs:
            notes = [
                "It called no op that can be watched. Compiled code and other threads are not."
            ]
        fixed = self._total - sum(cure.saved for cure in cures)
        gain = self._total / fixed if 0 < fixed < self._total else None
        if gain:
            notes.append(
                f"With every fix below they would take about {duration(fixed)}: "
                f"{gain:.1f}x faster in all."
            )
        if profile.backward_seconds is not None:
            notes.append(f"Its backward passes took {duration(profile.backward_seconds)}.")
        if profile.unlisted_calls:
            notes.append(f"{profile.unlisted_calls:,} more calls had too many shapes to list.")
        bars = [cost.bar() for cost in costs[:_MOST_EXAMINED]]
        figures = {"gain": gain, "calls": [cost.figures() for cost in costs]}
        return Report(title, notes, in_order(cures), figures, "The costliest calls", bars)
