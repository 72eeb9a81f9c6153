"""The text of a tensor, laid out as PyTorch lays it out."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import steppe
from steppe import Tensor


class _Options(NamedTuple):
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors print.

    A tensor of more than `threshold` elements shows `edgeitems` at each end of each dimension.
    `profile` ("default", "short" or "full") applies first. With `sci_mode` None, the values decide
    whether to use scientific notation.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(
            f"set_printoptions: expected one of {list(_PROFILES)}, but got {profile!r}"
        )
    counts: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    given = {name: count for name, count in counts.items() if count is not None}
    for name, count in given.items():
        if count < 0:
            raise ValueError(f"set_printoptions: expected {name} of 0 or more, but got {count}")
    start = _options if profile is None else _PROFILES[profile]
    _options = start._replace(sci_mode=sci_mode, **given)


def _cells(values: list[Any], floating: bool) -> tuple[list[str], int]:
    """The values in one notation, and the width of their column."""
    if not floating:
        cells = [str(value) for value in values]
        return cells, max(map(len, cells), default=1)

    def ordinary(value: float) -> bool:
        return value != 0 and math.isfinite(value)

    sizes = [abs(value) for value in values if ordinary(value)]
    scientific = bool(sizes) and _options.sci_mode
    if scientific is None:
        scientific = max(sizes) / min(sizes) > 1000 or max(sizes) > 1e8 or min(sizes) < 1e-4
    if scientific:
        notation = f".{_options.precision}e"
    elif all(size.is_integer() for size in sizes):
        notation = "#.0f"
    else:
        notation = f".{_options.precision}f"
    cells = [format(value, notation) for value in values]
    return cells, max((len(c) for c, value in zip(cells, values) if ordinary(value)), default=1)


def _complex_cells(values: list[complex]) -> tuple[list[str], int]:
    """Each part has a notation of its own, and only the real one is padded."""
    reals, real_width = _cells([value.real for value in values], True)
    imags, imag_width = _cells([value.imag for value in values], True)
    cells = [
        f"{real.rjust(real_width)}{'' if imag.startswith('-') else '+'}{imag}j"
        for real, imag in zip(reals, imags)
    ]
    return cells, real_width + imag_width + 1


def _body(tensor: Tensor, indent: int) -> str:
    edge, rank = _options.edgeitems, tensor.dim()
    summarise = tensor.numel() > _options.threshold
    cut = [summarise and size > 2 * edge for size in tensor.shape]
    for dim, size in enumerate(tensor.shape):
        if cut[dim]:
            ends = [tensor.narrow(dim, 0, edge), tensor.narrow(dim, size - edge, edge)]
            tensor = steppe.cat(ends, dim)
    values = tensor.cpu().flatten().tolist()
    if tensor.is_complex():
        cells, width = _complex_cells(values)
    else:
        cells, width = _cells(values, tensor.is_floating_point())
        cells = [cell.rjust(width) for cell in cells]
    remaining = iter(cells)

    def block(dim: int) -> str:
        if dim == rank:
            return next(remaining)
        items = [block(dim + 1) for _ in range(tensor.shape[dim])]
        innermost = dim == rank - 1
        if cut[dim]:
            items.insert(edge, " ..." if innermost and edge else "...")
        margin = indent + dim
        if innermost:
            count = max(1, (_options.linewidth - margin) // (width + 2))
            items = [", ".join(items[i : i + count]) for i in range(0, len(items), count)]
        separator = "," + "\n" * max(1, rank - dim - 1) + " " * (margin + 1)
        return f"[{separator.join(items)}]"

    return block(0)


def _notes(tensor: Tensor) -> list[str]:
    """What the values alone do not tell."""
    notes = []
    if tensor.device.type != "cpu" or steppe.get_default_device().type != "cpu":
        notes.append(f"device='{tensor.device}'")
    implied = [steppe.get_default_dtype()]
    if tensor.numel() and not tensor.is_meta:
        implied += [steppe.int64, steppe.bool, steppe.get_default_dtype().to_complex()]
    shape_shows = _options.edgeitems > 0 if tensor.numel() else tensor.dim() == 1
    if tensor.is_meta or not shape_shows:
        notes.append(f"size={tuple(tensor.shape)}")
    if tensor.dtype not in implied:
        notes.append(f"dtype={tensor.dtype}")
    if tensor.grad_fn is not None:
        notes.append(f"grad_fn=<{tensor.grad_fn.name()}>")
    elif tensor.requires_grad:
        notes.append("requires_grad=True")
    return notes


def format_tensor(tensor: Tensor, contents: str | None = None) -> str:
    """The tensor's `repr`. A subclass may give `contents` in place of the values."""
    is_plain = type(tensor) in (Tensor, steppe.nn.Parameter)
    prefix = "tensor(" if is_plain else f"{type(tensor).__name__}("
    if contents is None and tensor.is_meta:
        contents = "..."
    elif contents is None:
        contents = _body(tensor.detach(), len(prefix)) if tensor.numel() else "[]"
    text = prefix + contents
    column = len(text.rpartition("\n")[2]) + 2
    for note in _notes(tensor):
        if column + len(note) + 2 > _options.linewidth:
            text += ",\n" + " " * len(prefix) + note
            column = len(prefix) + len(note)
        else:
            text += ", " + note
            column += len(note) + 2
    is_parameter = not is_plain and isinstance(tensor, steppe.nn.Parameter)
    return f"Parameter({text}))" if is_parameter else f"{text})"
