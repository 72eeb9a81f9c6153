"""From the fixes that worked to the findings that a user reads."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from steppe.doctor._report import Finding

_MOST_NAMED_LAYERS = 4


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def distinct(lists: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(itertools.chain.from_iterable(lists)))


def listed(layers: tuple[str, ...]) -> str:
    more = len(layers) - _MOST_NAMED_LAYERS
    return ", ".join(layers[:_MOST_NAMED_LAYERS]) + (f" and {more} more" if more > 0 else "")


class Cure(NamedTuple):
    """A finding, and the seconds that its calls take before and after its fix."""

    finding: Finding
    before: float
    after: float

    @property
    def saved(self) -> float:
        return self.before - self.after


def _merged(cures: list[Cure]) -> Cure:
    """One finding for one cause on one line. It tells of the costliest call."""
    first, *others = sorted(cures, key=lambda cure: -cure.saved)
    if not others:
        return first
    before, after = sum(cure.before for cure in cures), sum(cure.after for cure in cures)
    layers = distinct(cure.finding.layers for cure in others)
    detail = (
        f"{first.finding.detail} The same holds for other calls on this line"
        f"{f', in {listed(layers)}' if layers else ''}. Together they take {duration(before)}"
        f"{f', and {duration(after)} once fixed' if after < before else ''}."
    )
    finding = dataclasses.replace(
        first.finding,
        detail=detail,
        fix=" ".join(distinct([cure.finding.fix] for cure in [first, *others])),
        gain=before / after if after < before else None,
        layers=distinct([first.finding.layers, layers]),
    )
    return Cure(finding, before, after)


def in_order(cures: list[Cure]) -> list[Finding]:
    """What saves most comes first, but a named cause before any kernel that is merely slow. Where a
    cause on the same line saves more, the kernel is only a remark on it."""
    grouped: dict[tuple[str, str], list[Cure]] = {}
    for cure in cures:
        grouped.setdefault((cure.finding.where, cure.finding.cause), []).append(cure)
    merged = sorted(
        map(_merged, grouped.values()),
        key=lambda c: (c.finding.cause == "kernel", -c.saved, -c.before),
    )
    kept: list[Cure] = []
    for cure in merged:
        finding = cure.finding
        main = next((i for i, c in enumerate(kept) if c.finding.where == finding.where), None)
        if finding.cause != "kernel" or main is None or kept[main].saved < cure.saved:
            kept.append(cure)
            continue
        detail = (
            f"{kept[main].finding.detail} After that fix, steppe's kernels would save "
            f"{duration(cure.saved)} more on this line."
        )
        kept[main] = kept[main]._replace(
            finding=dataclasses.replace(kept[main].finding, detail=detail)
        )
    return [cure.finding for cure in kept]
