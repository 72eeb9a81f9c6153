"""Puts each of a file's tensors with the bytes that it views. It reads none, and runs nothing."""

import io
import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from steppe._C import _files
from steppe._compat.counterparts import span_of
from steppe.doctor import _pickled
from steppe.doctor._pickled import OPTIONS, Stored
from steppe.serialization import _index
from steppe.serialization._index import Archive


@dataclass
class Block:
    """Bytes that one or more tensors view: in the file itself, or in a member of its archive."""

    member: zipfile.ZipInfo | None
    start: int
    size: int
    tensors: list[Stored] = field(default_factory=list)
    big_endian: bool = False


def _row_major(shape: Any) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def _numpy_block(stream: IO[bytes], name: str, member: zipfile.ZipInfo | None) -> Block:
    origin = stream.tell()
    major, _ = np.lib.format.read_magic(stream)
    read = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    shape, is_fortran, dtype = read(stream)
    strides = _row_major(shape[::-1])[::-1] if is_fortran else _row_major(shape)
    kind = dtype.name if dtype.kind in "biufc" else "records" if dtype.kind in "OV" else "text"
    size = 0 if dtype.hasobject else math.prod(shape) * dtype.itemsize
    tensor = Stored(name, kind, 0, tuple(shape), strides)
    return Block(member, stream.tell() - origin, size, [tensor], dtype.byteorder == ">")


def _safetensors_blocks(stream: IO[bytes], end: int) -> Iterator[Block]:
    for name, dtype, sizes, start, size in _index.safetensors_entries(stream, end):
        kind = str(dtype).partition(".")[2]
        yield Block(None, start, size, [Stored(name, kind, 0, sizes, _row_major(sizes))])


def _archive_blocks(archive: Archive) -> Iterator[Block]:
    if archive.folder is None:
        arrays = [record for record in archive.records if record.filename.endswith(".npy")]
        if archive.records and not arrays:
            raise ValueError("it is a zip archive, but neither torch.save's nor NumPy's")
        for record in arrays:
            yield _numpy_block(archive.open(record), record.filename.removesuffix(".npy"), record)
        return
    pickled, big_endian = archive.read_pickle(OPTIONS)
    storages, inline = _pickled.read_storages(io.BytesIO(pickled), len(pickled))
    yield Block(None, 0, 0, inline)
    for key, storage in storages.items():
        record = archive.storage(key, storage.size)
        yield Block(record, 0, storage.size, storage.tensors, big_endian)


def _legacy_blocks(stream: IO[bytes], end: int) -> Iterator[Block]:
    _index.skip_legacy_header(stream, end, OPTIONS)
    storages, inline = _pickled.read_storages(stream, end)
    yield Block(None, 0, 0, inline)
    sizes = {key: storage.size for key, storage in storages.items()}
    starts, finish = _index.legacy_starts(stream, end, OPTIONS, sizes)
    for key, start in starts.items():
        yield Block(None, start, sizes[key], storages[key].tensors)
    stream.seek(finish)


def find_blocks(stream: IO[bytes]) -> tuple[list[Block], Archive | None, int]:
    """Also gives the zip that holds them, and the count of bytes that follow a `torch.save`.

    Each block lies within the file, and each floating tensor within its block.
    """
    head = stream.read(_index.SNIFFED_BYTES)
    end = finish = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    archive, kind = None, _index.format_of(head)
    if head.startswith(b"\x93NUMPY"):
        blocks = [_numpy_block(stream, "array", None)]
    elif kind == "zip":
        archive = Archive(stream, end)
        blocks, finish = list(_archive_blocks(archive)), archive.end
    elif kind == "legacy":
        blocks, finish = list(_legacy_blocks(stream, end)), stream.tell()
    elif kind == "safetensors":
        blocks = list(_safetensors_blocks(stream, end))
    else:
        raise ValueError(
            _files.describe_impostor(head) or "it is not safetensors, torch.save's, .npy or .npz"
        )
    for block in blocks:
        if block.start + block.size > (block.member.file_size if block.member else end):
            raise ValueError("it is truncated: a tensor ends beyond its last byte")
        for tensor in block.tensors:
            numbers = (tensor.offset, *tensor.sizes, *tensor.strides)
            if len(tensor.sizes) != len(tensor.strides) or not all(
                type(number) is int and number >= 0 for number in numbers
            ):
                raise ValueError(f"it is damaged: the shape of {tensor.name} is malformed")
            span = span_of(tensor.sizes, tensor.strides)
            if span and (tensor.offset + span) * tensor.element_bytes > block.size:
                raise ValueError(f"it is damaged: {tensor.name} is larger than its data")
    return blocks, archive, end - finish
