"""The caller's file objects, as the formats need them."""

import errno
import io
import os
import zlib
from typing import IO, Any

# Small enough that the checksum finds the bytes still in the cache.
CHUNK_BYTES = 1 << 18


def fill(target: memoryview, stream: Any, name: str, checksum: int = 0) -> None:
    """Reads straight into `target`. A checksum of 0 stands for none."""
    found = 0
    while target:
        chunk = target[:CHUNK_BYTES]
        if hasattr(stream, "readinto"):
            count = stream.readinto(chunk)
        else:
            data = stream.read(len(chunk))
            chunk[: (count := len(data))] = data
        if not count:
            raise EOFError(f"it is truncated, in {name}")
        if checksum:
            found = zlib.crc32(chunk[:count], found)
        target = target[count:]
    if found != checksum:
        raise ValueError(f"{name} is damaged: its checksum is wrong")


class Sink:
    """Only goes forward, and tells no position. That suits a file that is compressed,
    opened for appending or partly written: `zipfile` would else seek back to patch its headers."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def write(self, data: Any) -> int:
        rest = data
        while len(rest):
            count: int | None = self._stream.write(rest)
            if not isinstance(self._stream, io.RawIOBase):  # only those may take a part
                break
            if not count:
                raise BlockingIOError(errno.EAGAIN, "save: the file takes no more data for now")
            rest = memoryview(rest)[count:]
        return len(data)

    def flush(self) -> None:
        if hasattr(self._stream, "flush"):
            self._stream.flush()


class Head:
    """A stream's first bytes, as if they were all."""

    def __init__(self, stream: IO[bytes], end: int) -> None:
        self._stream, self._end = stream, end
        self.tell = stream.tell

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return self._stream.seek(max(0, self._end + offset))
        return self._stream.seek(offset, whence)

    def read(self, count: int = -1) -> bytes:
        left = max(0, self._end - self.tell())
        return self._stream.read(left if count < 0 else min(count, left))
