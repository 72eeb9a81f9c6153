"""Where a file keeps its tensors' bytes. Loading and the doctor both read it from here."""

import struct
import zipfile
from collections.abc import Mapping
from typing import IO, Any, Literal, NamedTuple

from steppe import _C
from steppe._C import _files
from steppe.serialization._interpreter import Interpreter, LoadError, Options, check_size
from steppe.serialization._streams import Head, fill

SNIFFED_BYTES = 512

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
LEGACY_VERSION = 1001
LEGACY_COUNT_BYTES = 8

# Of the header before a record's data, only the signature and the lengths of two fields matter.
LOCAL_HEADER = struct.Struct("<4s22xHH")
_LOCAL_SIGNATURE, _END_SIGNATURE, _END_BYTES = b"PK\3\4", b"PK\5\6", 22
# The most that each method can expand its input.
_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


def format_of(start: bytes) -> Literal["zip", "legacy", "safetensors"] | None:
    """Goes by a file's first bytes."""
    if start.startswith((_LOCAL_SIGNATURE, _END_SIGNATURE)):
        return "zip"
    if LEGACY_MAGIC.to_bytes(10, "little") in start[:32] or start.startswith(b"L%d" % LEGACY_MAGIC):
        return "legacy"
    return "safetensors" if start[4:9] == b"\0\0\0\0{" else None


# Zip archives


def _open_next(stream: IO[bytes], end: int) -> tuple[zipfile.ZipFile, int]:
    """The archive that starts at the stream's position, and its end. Others may follow it, and a
    zip is found from its end, so this steps back over them."""
    start = stream.tell()
    while True:
        head: Any = Head(stream, end)
        try:
            archive = zipfile.ZipFile(head)
        except zipfile.BadZipFile:
            raise LoadError("it is truncated or damaged: its zip directory is unreadable") from None
        first = min((record.header_offset for record in archive.infolist()), default=start)
        if start < first < end:
            end = first
            continue
        last = head.seek(archive.start_dir) + head.read().rfind(_END_SIGNATURE)
        return archive, last + _END_BYTES + len(archive.comment)


class Archive:
    """A zip whose records are known to fit the file. `folder` is None unless it is torch.save's."""

    def __init__(self, stream: IO[bytes], end: int) -> None:
        self._stream = stream
        self.zip, self.end = _open_next(stream, end)
        self.records = self.zip.infolist()
        if sum(record.compress_size for record in self.records) > end:
            raise LoadError("it is damaged: its records claim more bytes than it has")
        for record in self.records:
            largest = record.compress_size * _EXPANSION.get(record.compress_type, 0)
            if record.compress_type not in _EXPANSION or record.flag_bits & 1:
                raise LoadError(f"{record.filename} is encrypted, or compressed in an unknown way")
            if record.file_size > largest or not 0 <= record.header_offset < end:
                raise LoadError(f"it is damaged: {record.filename} cannot be as it is described")
        pickles = [r.filename for r in self.records if r.filename.partition("/")[2] == "data.pkl"]
        self.folder = pickles[0].removesuffix("data.pkl") if pickles else None

    def start_of(self, record: zipfile.ZipInfo) -> int | None:
        """Where its bytes lie in the file, unless they are compressed."""
        if record.compress_type != zipfile.ZIP_STORED:
            return None
        self._stream.seek(record.header_offset)
        header = self._stream.read(LOCAL_HEADER.size).ljust(LOCAL_HEADER.size)
        signature, name_bytes, extra_bytes = LOCAL_HEADER.unpack(header)
        start: int = record.header_offset + LOCAL_HEADER.size + name_bytes + extra_bytes
        if signature != _LOCAL_SIGNATURE or start + record.file_size > self.end:
            raise LoadError(f"it is damaged: {record.filename} is not where it should be")
        return start

    def open(self, record: zipfile.ZipInfo) -> IO[bytes]:
        """A stream that is at the record's first byte. It may be the file itself: leave it open."""
        # zipfile would copy the bytes twice, and refuse a file that was saved without checksums.
        if (start := self.start_of(record)) is not None:
            self._stream.seek(start)
            return self._stream
        return self.zip.open(record)

    def read(self, record: zipfile.ZipInfo) -> bytearray:
        data = bytearray(record.file_size)
        fill(memoryview(data), self.open(record), record.filename, record.CRC)
        return data

    def _find(self, name: str) -> zipfile.ZipInfo | None:
        return self.zip.NameToInfo.get(f"{self.folder}{name}")

    def _read_small(self, name: str, options: Options) -> bytes:
        """Empty if there is no such record."""
        if (record := self._find(name)) is None:
            return b""
        check_size(record.file_size, options)
        return bytes(self.read(record))

    def read_pickle(self, options: Options) -> tuple[bytes, bool]:
        """Also whether the storages are big-endian."""
        if self.folder is None:
            raise LoadError("it is a zip archive, but has no data.pkl, as torch.save's have")
        if self._find("constants.pkl"):
            raise LoadError("it is a TorchScript program. Save the module's state_dict() instead")
        order = self._read_small("byteorder", options)
        if order not in (b"", b"little", b"big"):
            raise LoadError("it is damaged: its byte order is neither little nor big")
        return self._read_small("data.pkl", options), order == b"big"

    def storage(self, key: str, size: int) -> zipfile.ZipInfo:
        """The record of a storage that the pickle says has this many bytes."""
        if (record := self._find(f"data/{key}")) is None:
            raise LoadError(f"it has no record data/{key}")
        if record.file_size != size:
            raise LoadError(f"data/{key} has {record.file_size} bytes, but should have {size}")
        return record


# The format of torch.save before PyTorch 1.6


def _read_plain(stream: IO[bytes], end: int, options: Options) -> Any:
    def no_storage(saved: Any) -> Any:
        raise LoadError("its header is damaged")

    return Interpreter(options._replace(encoding="utf-8"), no_storage).run(stream, end)


def skip_legacy_header(stream: IO[bytes], end: int, options: Options) -> None:
    """Leaves the stream at the object's pickle."""
    magic, version, _ = (_read_plain(stream, end, options) for _ in range(3))
    if (magic, version) != (LEGACY_MAGIC, LEGACY_VERSION):
        raise LoadError("its header is damaged, or of an unknown version")


def legacy_starts(
    stream: IO[bytes], end: int, options: Options, sizes: Mapping[str, int]
) -> tuple[dict[str, int], int]:
    """Where each storage's bytes start, and where the last ones end. The stream is just past the
    object's pickle, which alone tells the `sizes` in bytes."""
    keys = _read_plain(stream, end, options)
    if not isinstance(keys, list) or sorted(keys) != sorted(sizes):
        raise LoadError("its list of storages does not match its tensors")
    starts, place = {}, stream.tell()
    needed = sum(LEGACY_COUNT_BYTES + size for size in sizes.values())
    if needed > (left := end - place):
        raise LoadError(f"it is truncated: its storages need {needed} bytes, but there are {left}")
    for key in keys:
        starts[key] = place + LEGACY_COUNT_BYTES
        place = starts[key] + sizes[key]
    return starts, place


# Safetensors


class Entry(NamedTuple):
    """A dtype that steppe lacks is the file's name for it."""

    name: str
    dtype: _C.dtype | str
    sizes: tuple[int, ...]
    start: int
    size: int


def safetensors_entries(stream: IO[bytes], end: int) -> list[Entry]:
    """Those of a file that fills the stream from its start."""

    def read(offset: int, count: int) -> bytes:
        stream.seek(offset)
        return stream.read(count)

    try:
        return [Entry(*entry) for entry in _files.list_entries(read, end)]
    except RuntimeError as error:
        raise LoadError(f"it is damaged: {error}") from None
