"""Saving and loading in PyTorch's formats, without PyTorch. See docs/reference/files.md."""

from __future__ import annotations

import io
import math
import os
import pickle
from typing import IO, Any, TypeAlias

from steppe import _C, _paths, safetensors
from steppe._C import _files
from steppe.serialization import _index, _legacy_format, _storages, _zip_format
from steppe.serialization._allowed import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from steppe.serialization._interpreter import LoadError, NameScanner, Options
from steppe.serialization._storages import MapLocation, place

__all__ = [
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "safe_globals",
    "save",
]

DEFAULT_PROTOCOL = 2
MAP_LOCATION: TypeAlias = MapLocation
FILE_LIKE: TypeAlias = _paths.PathLike | IO[bytes]


def _expect_standard_pickle(op: str, module: Any) -> None:
    if module not in (None, pickle):
        raise NotImplementedError(f"{op}: pickle_module can only be pickle, but got {module!r}")


def _expect_file(op: str, file: Any, method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"{op}: expected a path or a binary file, but got {type(file).__name__}")
    stream: IO[bytes] = file
    return stream


def save(
    obj: object,
    f: _paths.PathLike | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes tensors, and whatever holds them, as `torch.save` does.

    A path is replaced only once the new file is whole, so a failure leaves the old one.
    """
    _expect_standard_pickle("save", pickle_module)
    write = _zip_format.write if _use_new_zipfile_serialization else _legacy_format.write
    if isinstance(f, str | bytes | os.PathLike):
        with _paths.replacing(f) as stream:
            write(obj, stream, pickle_protocol)
    else:
        write(obj, _expect_file("save", f, "write"), pickle_protocol)


def load(
    f: _paths.PathLike | IO[bytes],
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> Any:
    """Reads what `save` or `torch.save` wrote, or a safetensors file.

    It builds only tensors, plain data, and what `safe_globals` allows. `weights_only=False` lifts
    that, and lets the file run any code.

    `map_location` is a device, a dict from saved devices to new ones, or a function of a storage
    (a 1-d CPU tensor) and its saved device. `encoding` and `errors` decode Python 2's strings.
    With `mmap`, a file that is given by its path is mapped: data is read when it is first used,
    unchecked, and writes to it stay in this process.
    """
    _expect_standard_pickle("load", pickle_module)
    if not (map_location is None or isinstance(map_location, dict) or callable(map_location)):
        map_location = _C.device(map_location)
    trusted = weights_only is not None and not weights_only
    options = Options(map_location, trusted, encoding, errors)
    if isinstance(f, str | bytes | os.PathLike):
        with open(f, "rb") as stream:
            if mmap and os.fstat(stream.fileno()).st_size > 0:  # a pipe has no size
                mapped = _files.map_file(stream.fileno(), _paths.encode(f))
                options = options._replace(mapped=mapped.numpy())
            return _load_naming(stream, f, options)
    return _load_naming(_expect_file("load", f, "read"), None, options)


def get_unsafe_globals_in_checkpoint(f: FILE_LIKE) -> list[str]:
    """The classes and functions in a zip file of `save`'s that `load` would refuse. None is run."""
    if isinstance(f, str | bytes | os.PathLike):
        with open(f, "rb") as stream:
            return get_unsafe_globals_in_checkpoint(stream)
    origin, options = f.tell(), Options(None, False, "utf-8", "strict")
    if _index.format_of(f.read(_index.SNIFFED_BYTES)) != "zip":
        raise ValueError("get_unsafe_globals_in_checkpoint: expected the zip format of save")
    end = f.seek(0, os.SEEK_END)
    f.seek(origin)
    pickled, _ = _index.Archive(f, end).read_pickle(options)
    scanner = NameScanner(options)
    scanner.run(io.BytesIO(pickled), len(pickled))
    return sorted(scanner.refused)


def _load_naming(stream: IO[bytes], path: _paths.PathLike | None, options: Options) -> Any:
    name = getattr(stream, "name", None) if path is None else os.fsdecode(path)
    prefix = f"load: cannot load {repr(name) if isinstance(name, str) else 'the stream'}"
    try:
        if not getattr(stream, "seekable", lambda: hasattr(stream, "seek"))():
            stream, path = io.BytesIO(stream.read()), None
        return _load(stream, path, options)
    except (MemoryError, _C.OutOfMemoryError):
        raise
    except LoadError as error:
        raise LoadError(f"{prefix}: {error}") from error.__cause__
    except Exception as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise LoadError(f"{prefix}: {error} ({type(error).__name__})") from error


def _view_entry(entry: _index.Entry, stream: IO[bytes], options: Options) -> _C.Tensor:
    if isinstance(entry.dtype, str):
        raise LoadError(f"tensor {entry.name!r} has dtype {entry.dtype}, which steppe lacks")
    reference = _storages.Reference(entry.dtype, entry.name, "cpu", math.prod(entry.sizes))
    if _storages.is_unwanted("cpu", options.map_location):
        return _storages.without_data(reference).view(entry.sizes).detach()
    if (storage := _storages.view(options.mapped, entry.start, reference)) is None:
        stream.seek(entry.start)
        storage = _storages.read(stream, reference)
    return storage.view(entry.sizes).detach()


def _load(stream: IO[bytes], path: _paths.PathLike | None, options: Options) -> Any:
    origin = stream.tell()
    start = stream.read(_index.SNIFFED_BYTES)
    end = stream.seek(0, os.SEEK_END)
    stream.seek(origin)
    kind = _index.format_of(start)
    if kind == "zip":
        return _zip_format.read(stream, end, options)
    if kind == "legacy":
        return _legacy_format.read(stream, end, options)
    if kind == "safetensors":
        skips = origin == 0 and _storages.is_unwanted("cpu", options.map_location)
        if skips or options.mapped is not None:
            entries = _index.safetensors_entries(stream, end)
            named = {entry.name: _view_entry(entry, stream, options) for entry in entries}
        else:
            named = safetensors.load(stream.read()) if path is None else safetensors.load_file(path)
        return {name: place(data, "cpu", options.map_location) for name, data in named.items()}
    if start[257:262] == b"ustar":
        raise LoadError(
            "it is a tar archive. If it is PyTorch 0.1's format, load and save it with PyTorch once"
        )
    raise LoadError(
        _files.describe_impostor(start) or "it is not in torch.save's formats, nor safetensors"
    )
