"""The table that describes a posterior."""

import functools
import html
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import steppe
from steppe import _C, Tensor
from steppe._nests import with_leaves
from steppe.infer._diagnostics import mcse


def named_parts(nest: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    """Each tensor with its keys, joined by dots. A lone tensor is x, as in ArviZ."""
    if isinstance(nest, Tensor):
        yield (".".join(map(str, path)) if path else "x"), nest
    elif isinstance(nest, dict):
        for key, item in nest.items():
            yield from named_parts(item, (*path, key))
    else:
        for key, item in zip(getattr(nest, "_fields", itertools.count()), nest):
            yield from named_parts(item, (*path, key))


def entry_names(name: str, shape: Sequence[int]) -> Iterator[str]:
    for index in itertools.product(*map(range, shape)):
        yield f"{name}{list(index)}" if index else name


def _estimates(draws: Tensor, levels: Sequence[float]) -> Tensor:
    """The mean, sd and quantiles, stacked."""
    count, shape = draws.shape[0] * draws.shape[1], (2 + len(levels), *draws.shape[2:])
    if count < 2 or draws.numel() == 0:
        return draws.new_full(shape, math.nan, dtype=steppe.float64)
    found = []
    # A sort takes several times its input's memory, so the entries go in batches.
    for batch in draws.detach().reshape(count, -1).T.split(max(2**18 // count, 1)):
        rows = batch.double().contiguous()
        quantiles = rows.quantile(rows.new_tensor(levels), 1).unbind() if levels else ()
        found.append(steppe.stack([rows.mean(1), rows.std(1), *quantiles]))
    return steppe.cat(found, 1).reshape(shape)


def _describe(draws: Tensor, levels: Sequence[float]) -> Tensor:
    r_hat, ess_bulk, ess_tail = _C._mixing(draws)
    errors = mcse(draws), mcse(draws, "sd")
    return steppe.stack([*_estimates(draws, levels), *errors, ess_bulk, ess_tail, r_hat])


def _rounded(value: float, sd: float) -> str:
    """To the place of the third digit of `sd`."""
    if not (0 < sd < math.inf and math.isfinite(value)):
        return f"{value:.4g}"
    place = math.floor(math.log10(sd)) - 2
    if -6 <= place <= 4:
        return f"{value:z.{max(-place, 0)}f}"
    return f"{value:.{min(math.floor(math.log10(max(abs(value), sd))) - place, 16)}e}"


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class Summary:
    """Estimates and diagnostics for each entry of each parameter. It prints as a table.

    Each attribute is a column, as float64 tensors that are nested as the draws are:
    `summary.r_hat["tau"]`. Indexing gives a row of numbers: `summary["theta[0]"]["mean"]`.
    """

    def __init__(self, draws: Any, quantiles: Sequence[float]) -> None:
        levels = list(dict.fromkeys(map(float, quantiles)))
        if not all(0 <= level <= 1 for level in levels):
            raise ValueError(f"summary: expected quantiles between 0 and 1, but got {levels}")
        self._parts = [(name, _describe(part, levels)) for name, part in named_parts(draws)]
        self._headings = ["mean", "sd", *(f"{100 * level:.12g}%" for level in levels)]
        self._headings += ["mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "r_hat"]
        columns = [
            with_leaves(draws, (part[column] for _, part in self._parts))
            for column in range(len(self._headings))
        ]
        self.mean, self.sd = columns[:2]
        #: By probability: `summary.quantiles[0.05]["tau"]`.
        self.quantiles = dict(zip(levels, columns[2:]))
        self.mcse_mean, self.mcse_sd, self.ess_bulk, self.ess_tail, self.r_hat = columns[-5:]

    def _rows(self) -> Iterator[tuple[str, list[float]]]:
        for name, part in self._parts:
            values = part.reshape(len(part), part[0].numel()).T.tolist()
            yield from zip(entry_names(name, part.shape[1:]), values)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[float]]:
        return dict(self._rows())

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __getitem__(self, row: str) -> dict[str, float]:
        if row not in self._by_name:
            raise KeyError(
                f"the summary has no row {row!r}; its rows are single entries, such as "
                f"{next(iter(self), None)!r}, and its columns are attributes, such as summary.mean"
            )
        return dict(zip(self._headings, self._by_name[row]))

    def _cells(self) -> list[list[str]]:
        table = [["", *self._headings]]
        for name, (*estimates, mean_error, sd_error, bulk, tail, r_hat) in self._rows():
            row = [_printable(name), *(_rounded(value, estimates[1]) for value in estimates)]
            row += [f"{mean_error:.2g}", f"{sd_error:.2g}", f"{bulk:.0f}", f"{tail:.0f}"]
            table.append([*row, f"{r_hat:.3f}"])
        return table

    def __repr__(self) -> str:
        from rich.cells import cell_len

        table = self._cells()
        name_width, *widths = (max(map(cell_len, column)) for column in zip(*table))
        return "\n".join(
            "  ".join([name + " " * (name_width - cell_len(name)), *map(str.rjust, cells, widths)])
            for name, *cells in table
        )

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            name, *numbers = map(html.escape, cells)
            rest = "".join(f'<{tag} style="text-align: right">{cell}</{tag}>' for cell in numbers)
            return f'<tr><th style="text-align: left">{name}</th>{rest}</tr>'

        headings, *rows = self._cells()
        body = "\n".join(line(row, "td") for row in rows)
        # The classes keep a notebook from typesetting names that have dollar signs.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<thead>{line(headings, 'th')}</thead><tbody>{body}</tbody></table>"
        )
