"""The format of `torch.save`: a zip archive with one pickle, and one record for each storage."""

import io
import struct
import zipfile
from typing import IO, Any

from steppe import Tensor
from steppe.serialization import _storages
from steppe.serialization._index import LOCAL_HEADER, Archive
from steppe.serialization._interpreter import Interpreter, Options
from steppe.serialization._pickler import Pickler
from steppe.serialization._storages import Reference
from steppe.serialization._streams import CHUNK_BYTES, Sink
from steppe.storage import TypedStorage

_EXTRA_HEADER = struct.Struct("<2sH")
_ZIP64_EXTRA_BYTES = 20
# A reader that maps the file uses the data where it lies.
_ALIGNMENT = 64


def _add_record(archive: zipfile.ZipFile, name: str, data: Any) -> None:
    record = zipfile.ZipInfo(f"archive/{name}")
    is_large = len(data) >= 1 << 30
    header_bytes = LOCAL_HEADER.size + len(record.filename) + _ZIP64_EXTRA_BYTES * is_large
    padding = -(archive.start_dir + header_bytes + _EXTRA_HEADER.size) % _ALIGNMENT
    record.extra = _EXTRA_HEADER.pack(b"FB", padding) + bytes(padding)
    with archive.open(record, "w", force_zip64=is_large) as target:
        view = memoryview(data)
        for start in range(0, len(view), CHUNK_BYTES):
            target.write(view[start : start + CHUNK_BYTES])


def write(obj: object, stream: IO[bytes], protocol: int) -> None:
    pickled = io.BytesIO()
    pickler = Pickler(pickled, protocol)
    pickler.dump(obj)
    sink: Any = Sink(stream)
    with zipfile.ZipFile(sink, "w") as archive:
        _add_record(archive, "data.pkl", pickled.getvalue())
        _add_record(archive, "byteorder", b"little")
        for key, data in pickler.storages.values():
            _add_record(archive, f"data/{key}", data.cpu().numpy())
        _add_record(archive, "version", b"3\n")


def read(stream: IO[bytes], end: int, options: Options) -> Any:
    """Leaves the stream just past the archive, where another may start."""
    archive = Archive(stream, end)
    pickled, big_endian = archive.read_pickle(options)
    references: dict[str, Reference] = {}
    storages: dict[Reference, TypedStorage] = {}

    def read_storage(reference: Reference) -> Tensor:
        record = archive.storage(reference.key, reference.nbytes)
        if _storages.is_unwanted(reference.location, options.map_location):
            return _storages.without_data(reference)
        if options.mapped is not None and not big_endian:
            storage = _storages.view(options.mapped, archive.start_of(record), reference)
            if storage is not None:
                return storage
        return _storages.read(archive.open(record), reference, record.CRC, big_endian)

    def find_storage(saved: Any) -> TypedStorage:
        reference = Reference.parse(saved)
        if reference not in storages:
            _storages.note(references, reference)
            storage = read_storage(reference)
            storage = _storages.place(storage, reference.location, options.map_location)
            storages[reference] = _storages.typed(storage)
        return storages[reference]

    result = Interpreter(options, find_storage).run(io.BytesIO(pickled), len(pickled))
    stream.seek(archive.end)
    return result
