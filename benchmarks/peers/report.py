"""Turns a run's figures into tables and charts, and compares two runs.

A run is what the JSON file holds: "machine", "cases" with the seconds of each peer and of the
"limit", and "megabytes" with each peer's peak memory.
"""

from pathlib import Path
from typing import Any

from .cases import CASES

Run = dict[str, Any]
Figures = dict[str, dict[str, float]]  # by case, and then by peer

OURS = ("steppe", "steppe.compile")
TOLERATED = 1.25
LEAD = "Against the best other"
COLOURS = {
    "steppe": "#1f6f43",
    "steppe.compile": "#63c28a",
    "torch.compile": "#e8833a",
    "ONNX Runtime": "#9c6bb5",
    "OpenVINO": "#2f7fd0",
    "jax.jit": "#c9a400",
    "NumPy": "#8a8a8a",
}


def rounded(value: float, digits: int = 2) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def microseconds(seconds: float) -> str:
    return rounded(seconds * 1e6)


def rows_of(figures: Figures, groups: list[str]) -> Figures:
    return {c.name: figures[c.name] for c in CASES if c.group in groups and c.name in figures}


def lead(times: dict[str, float]) -> float | None:
    """How many times as fast steppe is as the fastest other library. Below 1 it has lost."""
    ours = [taken for peer, taken in times.items() if peer in OURS]
    theirs = [taken for peer, taken in times.items() if peer not in (*OURS, "limit")]
    return min(theirs) / min(ours) if ours and theirs else None


def table(title: str, rows: Figures, scale: float, digits: int, has_lead: bool = False) -> str:
    """In Markdown, with the least figure of each row in bold."""
    order = [*OURS, "PyTorch", *list(COLOURS)[len(OURS) :], "limit"]
    names = [name for name in order if any(name in row for row in rows.values())]
    names += [LEAD] * has_lead
    lines = [f"| {title} | {' | '.join(names)} |", "|---|" + "--:|" * len(names)]
    for case, row in rows.items():
        cells = {name: rounded(value * scale, digits) for name, value in row.items()}
        least = min((name for name in row if name != "limit"), key=row.__getitem__)
        cells[least] = f"**{cells[least]}**"
        if has_lead and (gain := lead(row)):
            cells[LEAD] = f"{gain:.2f}x"
        lines.append(f"| {case} | {' | '.join(cells.get(name, '') for name in names)} |")
    return "\n".join(lines)


def tables(run: Run) -> list[str]:
    found = []
    if rows := rows_of(run["cases"], ["networks", "attention"]):
        found.append(table("Milliseconds per call", rows, 1e3, 3, has_lead=True))
        found.append(
            table("Peak megabytes", rows_of(run["megabytes"], ["networks", "attention"]), 1, 2)
        )
    if rows := rows_of(run["cases"], ["ops"]):
        found.append(table("Microseconds per call", rows, 1e6, 2))
    return found


def merged(old: Run, new: Run) -> Run:
    """A case is replaced whole, so that each of its ratios comes from one run."""
    versions = old["machine"]["versions"] | new["machine"]["versions"]
    figures = {key: old.get(key, {}) | new[key] for key in ("cases", "megabytes")}
    return {"machine": new["machine"] | {"versions": versions}, **figures}


def regressions(old: Run, new: Run) -> list[str]:
    """Where steppe lost ground to PyTorch and, if the machine is the same, also took longer.

    PyTorch's time in the same run cancels the machine's load, and steppe's own a faster PyTorch.
    """
    same_machine = all(old["machine"][k] == new["machine"][k] for k in ("cpu", "threads", "simd"))
    found = []
    for case, now in new["cases"].items():
        before = old["cases"].get(case, {})
        if "PyTorch" not in before.keys() & now.keys():
            continue
        for peer in (name for name in OURS if name in before and name in now):
            slowdown = now[peer] / before[peer]
            relative = slowdown * before["PyTorch"] / now["PyTorch"]
            if relative > TOLERATED and (slowdown > TOLERATED or not same_machine):
                found.append(
                    f"{case}, {peer}: {relative:.2f}x slower relative to PyTorch "
                    f"({microseconds(before[peer])} to {microseconds(now[peer])} us)"
                )
    return found


def draw_chart(run: Run, groups: list[str], path: Path) -> None:
    """It shows the cases that PyTorch ran, and is not written if there are none."""
    cases = {name: row for name, row in rows_of(run["cases"], groups).items() if "PyTorch" in row}
    if not cases:
        return
    from matplotlib import figure, rc_context, ticker

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "steppe", "font.size": 10}):
        chart = figure.Figure(figsize=(9.5, 1.6 + 0.33 * len(cases)), layout="constrained")
        axes = chart.subplots()
        axes.axvline(1, color="black", linewidth=1)
        for peer, colour in COLOURS.items():
            rows = [row for row, times in enumerate(cases.values()) if peer in times]
            gains = [times["PyTorch"] / times[peer] for times in cases.values() if peer in times]
            style = (
                {"s": 75, "zorder": 3} if peer in OURS else {"s": 32, "marker": "D", "zorder": 4}
            )
            if rows:
                axes.scatter(gains, rows, color=colour, label=peer, edgecolors="white", **style)
        if axes.get_xlim()[1] > 12:
            axes.set_xscale("log")
        else:
            axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
        axes.set_xlabel(f"Times as fast as eager PyTorch, on {run['machine']['threads']} threads")
        axes.set_yticks(range(len(cases)), list(cases))
        axes.set_ylim(len(cases) - 0.5, -0.5)
        axes.grid(color="#e4e4e4")
        axes.spines[:].set_visible(False)

        leads = [lead(times) for times in cases.values()]
        side = axes.secondary_yaxis("right")
        side.set_yticks(range(len(cases)), [f"{gain:.2f}x" if gain else "" for gain in leads])
        side.set_ylabel("steppe against the best other")
        side.tick_params(length=0)
        side.spines[:].set_visible(False)
        for label, gain in zip(side.get_yticklabels(), leads):
            label.set_color("#c0392b" if gain and gain < 1 else COLOURS["steppe"])
        chart.legend(
            loc="outside upper center",
            ncols=len(COLOURS),
            frameon=False,
            handletextpad=0.1,
            columnspacing=1,
        )
        chart.savefig(
            path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None
        )
