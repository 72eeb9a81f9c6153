"""Named tensors in the safetensors format, with the interface of `safetensors.torch`."""

from collections.abc import Mapping
from typing import Any, Self

import steppe
from steppe import Tensor, _paths
from steppe._C import _files

__all__ = ["load", "load_file", "load_metadata", "safe_open", "save", "save_file"]


def _checked(what: str, named: Mapping[str, object], kind: type) -> dict[str, object]:
    if not isinstance(named, Mapping):
        raise ValueError(f"safetensors: expected a dict of {what}, but got {type(named).__name__}")
    for name, value in named.items():
        if not isinstance(name, str) or not isinstance(value, kind):
            raise ValueError(
                f"safetensors: expected {what} as a dict from str to {kind.__name__}, "
                f"but {name!r} holds {type(value).__name__}"
            )
        name.encode()  # a lone surrogate has no UTF-8, and gets Python's error for that
    return dict(named)


def _texts(metadata: Mapping[str, str] | None) -> dict[str, str]:
    _checked("metadata", metadata or {}, str)
    return dict(metadata or {})


def load_file(
    filename: _paths.PathLike, device: str | int | steppe.device = "cpu"
) -> dict[str, Tensor]:
    """The file's tensors by name, each in memory of its own on `device`."""
    return _files.load_file(_paths.encode(filename), device)


def load(data: bytes) -> dict[str, Tensor]:
    """The tensors in a file's bytes."""
    return _files.load(data if isinstance(data, bytes) else memoryview(data).tobytes())


def load_metadata(filename: _paths.PathLike) -> dict[str, str]:
    """The file's metadata. No tensor is read."""
    return _files.load_metadata(_paths.encode(filename))


class _Slices:
    """A tensor of which only the part that is indexed is read."""

    def __init__(self, tensor: Tensor, dtype: str, device: Any) -> None:
        self._tensor, self._dtype, self._device = tensor, dtype, device

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        """The format's name for it, such as "BF16"."""
        return self._dtype

    def __getitem__(self, index: Any) -> Tensor:
        return self._tensor[index].to(self._device)


class safe_open:
    """A mapped file, whose tensors are read as they are used. Writes to them do not reach it."""

    def __init__(
        self,
        filename: _paths.PathLike,
        framework: str = "pt",
        device: str | int | steppe.device = "cpu",
    ) -> None:
        if framework not in ("pt", "torch", "pytorch"):
            raise ValueError(f"safe_open: expected 'pt' as framework, but got {framework!r}")
        self._metadata, self._device = load_metadata(filename), steppe.device(device)
        self._tensors: dict[str, Tensor] = steppe.load(filename, mmap=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._tensors = {}

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return sorted(self._tensors)

    def metadata(self) -> dict[str, str] | None:
        """None if the file has none."""
        return self._metadata or None

    def get_tensor(self, name: str) -> Tensor:
        """The whole tensor."""
        return self._tensors[name].detach().to(self._device)

    def get_slice(self, name: str) -> _Slices:
        """An object to index for a part of the tensor. It has `get_shape` and `get_dtype`."""
        tensor = self._tensors[name]
        kind = str(tensor.dtype).partition(".")[2]
        for word in ("bfloat", "float", "uint", "int", "complex"):
            kind = kind.replace(word, "bf" if word == "bfloat" else word[0])
        return _Slices(tensor, kind.upper(), self._device)


def save_file(
    tensors: Mapping[str, Tensor],
    filename: _paths.PathLike,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes tensors of any strides and devices. A failure leaves the old file whole."""
    named = _checked("tensors", tensors, Tensor)
    _files.save_file(named, _paths.encode(filename), _texts(metadata))


def save(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    """The bytes that `save_file` would write."""
    return _files.save(_checked("tensors", tensors, Tensor), _texts(metadata))
