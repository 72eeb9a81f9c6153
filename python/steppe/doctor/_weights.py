"""`steppe doctor weights`: examines a file one tensor at a time, and repairs a copy."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from steppe._compat.counterparts import span_of
from steppe._paths import replacing
from steppe.doctor import _floats
from steppe.doctor._blocks import Block, find_blocks
from steppe.doctor._floats import FORMATS, Census
from steppe.doctor._pickled import Stored
from steppe.doctor._repair import write_copy
from steppe.doctor._report import Bar, Finding, Report
from steppe.serialization._index import Archive
from steppe.serialization._streams import fill

_LEAST_PENALTY = 1.5
_MOST_BARS = 20
_EXACT_KINDS = ("int", "uint", "bool", "text")
_SPOILED = "Load a checkpoint from before they appeared, unless they are meant, as in a mask."
_ADVICE = {
    "subnormal": (
        "subnormal",
        "steppe computes with them exactly and stays fast, with no setting. For other libraries, "
        "write a copy without them: steppe doctor weights FILE --fix OUT",
    ),
    "tiny": (
        "normal, but so small that their products with their like are subnormal",
        "--fix keeps these. Under steppe their products are exact and fast, with no setting. In "
        "PyTorch, call torch.set_flush_denormal(True) before any op, so that every thread has it.",
    ),
    "nan": ("NaN", _SPOILED),
    "infinite": ("infinite", _SPOILED),
}


def _read(source: IO[bytes], archive: Archive | None, block: Block) -> bytearray:
    """The block's bytes, or all those of its member."""
    if archive and block.member:
        return archive.read(block.member)
    source.seek(block.start)
    fill(memoryview(data := bytearray(block.size)), source, block.tensors[0].name)
    return data


def _views(data: bytearray, block: Block) -> Iterator[tuple[Stored, str, Any]]:
    """Each floating tensor, with its format and the bits of its real numbers."""
    for tensor in block.tensors:
        if not (form := tensor.format):
            continue
        step, real = tensor.element_bytes, FORMATS[form].bytes
        strides = tensor.strides
        sizes = tuple(n if stride else min(n, 1) for n, stride in zip(tensor.sizes, strides))
        # A dense tensor is one run. So is one that repeats elements, as each counts once.
        if math.prod(sizes) >= (span := span_of(sizes, strides)):
            sizes, strides = (span,), (1,)
        start = (block.start if block.member else 0) + tensor.offset * step if span else 0
        dtype = f"{'>' if block.big_endian else '<'}u{real}"
        byte_strides = (*(stride * step for stride in strides), real)
        yield tensor, form, np.ndarray((*sizes, step // real), dtype, data, start, byte_strides)


def _findings(counted: list[tuple[Stored, Census]]) -> Iterator[Finding]:
    for cause in ("nan", "infinite", "subnormal", "tiny"):
        kind, fix = _ADVICE[cause]
        for tensor, census in sorted(counted, key=lambda pair: -getattr(pair[1], cause)):
            if count := getattr(census, cause):
                detail = f"{count:,} of {census.values:,} values ({count / census.values:.2%}) "
                detail += f"{'is' if count == 1 else 'are'} {kind}."
                if cause == "subnormal" and tensor.format == "float16":
                    detail += " In float16 those reach 6.1e-5 and are normal once widened to "
                    detail += "float32, so zeroing them gains little and may change results."
                yield Finding(cause, tensor.name, f"{tensor.dtype} {tensor.sizes}", detail, fix)


def _describe_penalty(penalty: float) -> str:
    if penalty >= _LEAST_PENALTY:
        return f"This CPU takes {penalty:.1f}x as long to multiply subnormal values."
    return (
        f"This CPU has no penalty for subnormal values (measured: {penalty:.1f}x). Others may have "
        "one, as most of Intel's do."
    )


def _bars(counted: list[tuple[Stored, Census]]) -> list[Bar]:
    bars = []
    for tensor, census in counted:
        if count := census.subnormal + census.tiny + census.nan + census.infinite:
            share = count / census.values
            bars.append(Bar(tensor.name, share, f"{share:.2%} ({count:,})"))
    return sorted(bars, key=lambda bar: -bar.value)[:_MOST_BARS]


def examine_weights(
    path: str, copy: str | None = None, penalty: Callable[[], float] = _floats.subnormal_penalty
) -> Report:
    """Also writes a file without subnormals to `copy`, if that is given."""
    with open(path, "rb") as source:
        blocks, archive, unread = find_blocks(source)
        counted, changed, cleared = [], [], []
        for block in (block for block in blocks if any(t.format for t in block.tensors)):
            found = [
                (tensor, _floats.take_census(bits, form))
                for tensor, form, bits in _views(_read(source, archive, block), block)
            ]
            counted += found
            if any(census.subnormal for _, census in found):
                changed.append(block)

        def repaired(block: Block) -> bytearray:
            data = _read(source, archive, block)
            for _, form, bits in _views(data, block):
                cleared.append(_floats.take_census(bits, form).subnormal)  # once, if they are tied
                _floats.clear_subnormals(bits, form)
            return data

        if copy:
            with replacing(copy) as target:
                write_copy(source, archive, target, changed, repaired)

    others = [tensor for block in blocks for tensor in block.tensors if not tensor.format]
    skipped = [tensor for tensor in others if not tensor.dtype.startswith(_EXACT_KINDS)]
    measured, values = penalty(), sum(census.values for _, census in counted)
    notes = [
        f"{len(counted):,} floating tensors with {values:,} values.",
        _describe_penalty(measured),
    ]
    if skipped:
        dtypes = ", ".join(sorted({tensor.dtype for tensor in skipped}))
        notes.append(f"Tensors that were not examined: {len(skipped):,}, which hold {dtypes}.")
    if unread:
        notes.append(f"Only its first save was examined, and not the {unread:,} bytes after it.")
    if copy:
        notes.append(f"Wrote {copy}, with {sum(cleared):,} subnormal values set to zero.")
    tensors = [
        {"name": t.name, "dtype": t.dtype, "shape": t.sizes, **dataclasses.asdict(census)}
        for t, census in counted
    ]
    figures = {"penalty": measured, "tensors": tensors, "skipped": [t.name for t in skipped]}
    caption = "Share of subnormal, tiny, NaN and infinite values"
    findings = list(_findings(counted))
    return Report(f"Weights in {path}", notes, findings, figures, caption, _bars(counted))
