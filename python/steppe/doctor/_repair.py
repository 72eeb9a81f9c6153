"""Writes a copy of a file in which some blocks are replaced."""

import copy
import shutil
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import IO

from steppe.doctor._blocks import Block
from steppe.serialization._index import Archive

# Where each of a member's two headers has its checksum.
_LOCAL_CHECKSUM, _CENTRAL_CHECKSUM = 14, 16
# The lengths of the fields that follow the central one.
_CENTRAL = struct.Struct("<28xHHH12x")
_HAS_DESCRIPTOR, _DESCRIPTOR_SIGNATURE = 8, b"PK\7\x08"

#: Gives a block's new bytes. For a member of an archive, these are all of the member's.
Repaired = Callable[[Block], bytearray]


def write_copy(
    source: IO[bytes],
    archive: Archive | None,
    target: IO[bytes],
    changed: list[Block],
    repaired: Repaired,
) -> None:
    """Only the changed values and their checksums differ, unless they must be compressed anew."""
    if archive and any(b.member and b.member.compress_type != zipfile.ZIP_STORED for b in changed):
        return _recompress(archive, target, changed, repaired)
    source.seek(0)
    shutil.copyfileobj(source, target)
    entries = _directory_entries(source, archive) if archive else {}
    for block in changed:
        data = repaired(block)
        start, places = block.start, []
        if archive and (member := block.member):
            start = archive.start_of(member) or 0
            beside_data = member.header_offset + _LOCAL_CHECKSUM
            if member.flag_bits & _HAS_DESCRIPTOR:
                beside_data = source.seek(start + len(data))
                beside_data += 4 * (source.read(4) == _DESCRIPTOR_SIGNATURE)
            if member.CRC != 0:
                places = [beside_data, entries[member.header_offset] + _CENTRAL_CHECKSUM]
        target.seek(start)
        target.write(data)
        checksum = zlib.crc32(data).to_bytes(4, "little")
        for place in places:
            target.seek(place)
            target.write(checksum)
    return None


def _directory_entries(source: IO[bytes], archive: Archive) -> dict[int, int]:
    """Where each member's entry in the central directory is, by the place of the member."""
    entries, place = {}, archive.zip.start_dir
    for member in archive.records:
        entries[member.header_offset] = source.seek(place)
        place += _CENTRAL.size + sum(_CENTRAL.unpack(source.read(_CENTRAL.size)))
    return entries


def _recompress(
    archive: Archive, target: IO[bytes], changed: list[Block], repaired: Repaired
) -> None:
    blocks = {id(block.member): block for block in changed}
    with zipfile.ZipFile(target, "w") as written:
        written.comment = archive.zip.comment
        for member in archive.records:
            with written.open(copy.copy(member), "w", force_zip64=True) as stream:
                block = blocks.get(id(member))
                stream.write(repaired(block) if block else archive.read(member))
