"""File names as the extension takes them, and the safe replacement of a file."""

import contextlib
import os
from collections.abc import Iterator
from typing import IO, TypeAlias

from steppe._C import _files

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def encode(path: PathLike) -> bytes:
    """The name's bytes. C would cut it short at a null, and so name another file."""
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"a file's name cannot hold a null byte, but got {path!r}")
    return encoded


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block succeeds."""
    file = _files.AtomicFile(encode(path))
    try:
        with open(file.descriptor(), "wb", closefd=False) as stream:
            yield stream
        file.commit()
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = os.fsdecode(path)
        raise
    finally:
        file.discard()
