"""The format of `torch.save` before PyTorch 1.6.

Five pickles come first: a magic number, a version, facts about the system, the object, and the keys
of its storages. Then comes each storage, as a count of elements and their little-endian bytes.
"""

import io
import pickle
from typing import IO, Any

from steppe import _C
from steppe.serialization import _index, _storages
from steppe.serialization._index import LEGACY_COUNT_BYTES, LEGACY_MAGIC, LEGACY_VERSION
from steppe.serialization._interpreter import Interpreter, LoadError, Options, StorageScanner
from steppe.serialization._pickler import Pickler
from steppe.serialization._storages import Reference
from steppe.serialization._streams import Sink


class _Pickler(Pickler):
    def persistent_id(self, obj: Any) -> Any:
        """A last field says that the storage is no window on another."""
        reference = super().persistent_id(obj)
        return reference and (*reference, None)


def write(obj: object, stream: IO[bytes], protocol: int) -> None:
    pickled = io.BytesIO()
    sizes = {"short": 2, "int": 4, "long": 4}
    system = {"protocol_version": LEGACY_VERSION, "little_endian": True, "type_sizes": sizes}
    for header in (LEGACY_MAGIC, LEGACY_VERSION, system):
        pickle.dump(header, pickled, protocol)
    pickler = _Pickler(pickled, protocol)
    pickler.dump(obj)
    pickle.dump([key for key, _ in pickler.storages.values()], pickled, protocol)
    sink = Sink(stream)
    sink.write(pickled.getvalue())
    for (_, dtype), (_, data) in pickler.storages.items():
        sink.write((data.numel() // dtype.itemsize).to_bytes(LEGACY_COUNT_BYTES, "little"))
        sink.write(data.cpu().numpy().data)
    sink.flush()


def _is_module_class(saved: Any) -> bool:
    """A module's class is saved with its source text, which is of no use here."""
    return (
        isinstance(saved, tuple)
        and len(saved) > 1
        and isinstance(saved[0], str)
        and saved[0] == "module"
    )


def read(stream: IO[bytes], end: int, options: Options) -> Any:
    """Leaves the stream just past the last storage, where another object may start."""
    _index.skip_legacy_header(stream, end, options)

    # The data lies after the pickle, and only the pickle says how large it is.
    start = stream.tell()
    references: dict[str, Reference] = {}

    def note(saved: Any) -> None:
        if not _is_module_class(saved):
            _storages.note(references, Reference.parse(saved))

    StorageScanner(options, note).run(stream, end)
    sizes = {key: reference.nbytes for key, reference in references.items()}
    starts, finish = _index.legacy_starts(stream, end, options, sizes)

    storages = {}
    for key, first in starts.items():
        reference = references[key]
        stream.seek(first - LEGACY_COUNT_BYTES)
        count = int.from_bytes(stream.read(LEGACY_COUNT_BYTES), "little")
        if count != reference.numel:
            raise LoadError(
                f"storage {key} has {count} elements, but should have {reference.numel}"
            )
        if _storages.is_unwanted(reference.location, options.map_location):
            storage: Any = _storages.without_data(reference)
        elif (storage := _storages.view(options.mapped, first, reference)) is None:
            storage = _storages.read(stream, reference)
        storages[key] = _storages.place(storage, reference.location, options.map_location)

    def find_storage(saved: Any) -> Any:
        if _is_module_class(saved):
            return saved[1]
        reference = Reference.parse(saved)
        _, offset, numel = (saved[5:] and saved[5]) or (None, 0, reference.numel)
        window = _C._view_storage(storages[reference.key], reference.dtype, (numel,), (1,), offset)
        return _storages.typed(window)

    stream.seek(start)
    result = Interpreter(options, find_storage).run(stream, end)
    stream.seek(finish)
    return result
