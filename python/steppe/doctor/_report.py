"""What the doctor found, and its forms for a terminal, a program and a browser."""

import dataclasses
import json
import textwrap
from dataclasses import dataclass, field
from typing import IO, Any

from steppe.doctor._page import Bar, page, printable

__all__ = ["Bar", "Finding", "Report", "printable"]

_MOST_SHOWN = 30


@dataclass(frozen=True)
class Finding:
    """One cause of slowness, or of wrong results.

    `where` is a source line or a tensor's name. `gain` says how many times as fast the experiment
    ran, and is None where there was none. `layers` names the modules that made the calls.
    """

    cause: str
    where: str
    shapes: str
    detail: str
    fix: str
    gain: float | None = None
    layers: tuple[str, ...] = ()


@dataclass
class Report:
    """The findings, in the order to fix them, with notes on what was examined and the figures."""

    title: str
    notes: list[str]
    findings: list[Finding]
    figures: dict[str, Any]
    _caption: str = ""
    _bars: list[Bar] = field(default_factory=list)

    def to_json(self) -> str:
        """The report as a JSON object."""
        findings = list(map(dataclasses.asdict, self.findings))
        report = {"title": self.title, "notes": self.notes, "findings": findings, **self.figures}
        return json.dumps(report, indent=1)

    def to_html(self) -> str:
        """The report as a web page that needs no other file."""
        cards = [(_heading(f), f.where, f.shapes, f.detail, f.fix) for f in self.findings]
        return page(self.title, self.notes, self._caption, self._bars, cards)

    def show(self, file: IO[str] | None = None) -> None:
        """Prints the report, by default to the standard output."""
        from rich.console import Console
        from rich.text import Text

        console = Console(file=file, highlight=False)

        def say(text: str, style: str = "", indent: int = 0) -> None:
            # A path stays whole, so that it can be clicked or copied.
            lines = textwrap.wrap(
                printable(text),
                console.width - indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
            for line in lines:
                console.print(Text(" " * indent + line, style), soft_wrap=True)

        say(self.title, "bold")
        for note in self.notes:
            say(note)
        earlier_fix = None
        for number, finding in enumerate(self.findings[:_MOST_SHOWN], 1):
            console.line()
            say(f"{number}. {_heading(finding)}", "bold yellow")
            say(finding.where, "cyan", 3)
            say(finding.shapes, "dim", 3)
            say(finding.detail, indent=3)
            if finding.fix != earlier_fix:
                say(f"Fix: {finding.fix}", "green", 3)
            earlier_fix = finding.fix
        console.line()
        if (hidden := len(self.findings) - _MOST_SHOWN) > 0:
            say(f"{hidden} more are in the forms that --json and --html give.")
        count = len(self.findings)
        say(f"{count or 'No'} finding{'' if count == 1 else 's'}.", "bold")


_HEADINGS = {
    "subnormal": "Subnormal values",
    "tiny": "Values whose products are subnormal",
    "nan": "NaN",
    "infinite": "Infinite values",
    "layout": "A slow layout",
    "global_pool": "A global pool on the general kernel",
    "threads": "Threads that cost more than they give",
    "values": "A call that its values make slow",
    "kernel": "A slow kernel",
    "overhead": "Bound by the overhead of each op",
    "launches": "Bound by GPU launches",
}


def _heading(finding: Finding) -> str:
    gain = f": {finding.gain:.1f}x faster once fixed" if finding.gain else ""
    return _HEADINGS[finding.cause] + gain
