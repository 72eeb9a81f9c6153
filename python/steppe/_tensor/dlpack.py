"""Memory shared with other libraries through DLPack."""

from typing import Any

from steppe import _C
from steppe._C import Tensor

_CPU, _CUDA = 1, 2
# In DLPack's numbering. All of steppe's work is on the legacy default stream.
_NO_STREAM, _OUR_STREAM = -1, 1


def dlpack_device(self: Tensor) -> tuple[int, int]:
    """DLPack's device type and index."""
    if self.is_meta:
        raise BufferError("__dlpack_device__: a meta tensor has no memory to export")
    return (_CUDA, self.device.index or 0) if self.is_cuda else (_CPU, 0)


def to_dlpack(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule that shares the tensor's memory, unless `copy` is true."""
    if self.requires_grad:
        raise BufferError("__dlpack__: cannot export a tensor that requires grad. Use detach().")
    if dl_device is not None and tuple(dl_device) != dlpack_device(self):
        raise BufferError(f"__dlpack__: the tensor is on {self.device}, not on {dl_device}")
    if stream not in (None, _NO_STREAM):
        if not self.is_cuda:
            raise ValueError(f"__dlpack__: a CPU tensor takes no stream, but got {stream}")
        if not isinstance(stream, int) or stream < _OUR_STREAM:
            raise ValueError(f"__dlpack__: expected a CUDA stream, 1, 2 or -1, but got {stream!r}")
    if not copy and (max_version is None or max_version[0] < 1) and _C._is_read_only(self):
        raise BufferError(
            "__dlpack__: the tensor views read-only memory, which DLPack cannot say before "
            "version 1. Pass max_version=(1, 0), or clone it first."
        )
    exporter: Any = _C._dlpack_exporter(self.clone() if copy else self)
    if stream not in (None, _NO_STREAM, _OUR_STREAM):
        _C._cuda.make_stream_wait(stream, dlpack_device(self)[1])
    capsule = exporter.__dlpack__(max_version=max_version)
    if copy:
        _C._dlpack_mark_copied(capsule)
    return capsule


def _capsule_of(producer: Any, copy: bool | None) -> Any:
    # The producer makes the stream that it is given wait for its own work.
    on_gpu = getattr(producer, "__dlpack_device__", lambda: (_CPU, 0))()[0] == _CUDA
    ordering = {"stream": _OUR_STREAM} if on_gpu else {}
    copying = {} if copy is None else {"copy": copy}
    try:
        return producer.__dlpack__(max_version=(1, 0), **copying, **ordering)
    except TypeError:  # a producer from before DLPack 1.0
        return producer.__dlpack__(**ordering)


def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of an object with `__dlpack__`, or of a DLPack capsule.

    With `copy=True` it never shares, and with `copy=False` it shares or raises BufferError.
    """
    capsule = _capsule_of(ext_tensor, copy) if hasattr(ext_tensor, "__dlpack__") else ext_tensor
    if type(capsule).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack: {type(capsule).__name__} does not support DLPack")
    is_copied = _C._dlpack_is_copied(capsule)
    if is_copied and copy is False:
        raise BufferError("from_dlpack: copy=False, but the producer made a copy")
    tensor = _C._from_dlpack(capsule)
    if device is None and not copy:
        return tensor
    result = tensor.to(device, copy=bool(copy) and (not is_copied or _C._is_read_only(tensor)))
    if copy is False and result is not tensor:
        raise BufferError(f"from_dlpack: copy=False, but the memory is on {tensor.device}")
    return result
