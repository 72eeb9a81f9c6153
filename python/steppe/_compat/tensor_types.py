"""The old spellings that name a dtype and a device as a class, such as `FloatTensor(2, 3)`."""

from typing import Any, ClassVar

from steppe import _C
from steppe._C import Tensor
from steppe._tuples import Size

PREFIXES = {
    _C.float32: "Float",
    _C.float64: "Double",
    _C.float16: "Half",
    _C.bfloat16: "BFloat16",
    _C.int64: "Long",
    _C.int32: "Int",
    _C.int16: "Short",
    _C.int8: "Char",
    _C.uint8: "Byte",
    _C.bool: "Bool",
    _C.uint16: "UInt16",
    _C.uint32: "UInt32",
    _C.uint64: "UInt64",
    _C.complex64: "ComplexFloat",
    _C.complex128: "ComplexDouble",
}


def _type_name(dtype: _C.dtype, is_cuda: bool) -> str:
    return f"{'cuda.' if is_cuda else ''}{PREFIXES[dtype]}Tensor"


class TensorType(type):
    """Calling one makes a tensor from sizes or from data; `isinstance` checks dtype and device."""

    by_name: ClassVar[dict[str, "TensorType"]] = {}
    dtype: _C.dtype
    is_cuda: bool

    def __call__(cls, *args: Any) -> Tensor:
        return _C._legacy_tensor(cls.dtype, "cuda" if cls.is_cuda else "cpu", *args)

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, Tensor)
            and instance.dtype is cls.dtype
            and instance.is_cuda == cls.is_cuda
        )


def tensor_type(dtype: _C.dtype, is_cuda: bool = False) -> TensorType:
    """The one class for this dtype and device."""
    name = _type_name(dtype, is_cuda)
    if name not in TensorType.by_name:
        module, _, short = f"steppe.{name}".rpartition(".")
        members = {"dtype": dtype, "is_cuda": is_cuda, "__module__": module}
        TensorType.by_name[name] = TensorType(short, (), members)
    return TensorType.by_name[name]


_library = "steppe"


def use_pytorchs_names() -> None:
    """Packages parse "torch.float32" and "torch.FloatTensor", and write them to files."""
    global _library
    _library = "torch"
    kind: Any = _C.dtype
    kind.__repr__ = lambda self: f"torch.{self.__reduce__()}"
    size: Any = Size
    size.__repr__ = lambda self: f"torch.Size({list(self)})"


def named_type(op: str, name: str) -> TensorType:
    short = name.removeprefix("torch.").removeprefix("steppe.")
    if short not in TensorType.by_name:
        raise ValueError(f"{op}: there is no tensor type {name!r}")
    return TensorType.by_name[short]


def convert_type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The name of the tensor's old-style type; or the tensor as a dtype, such a type or name."""
    if dtype is None:
        return f"{_library}.{_type_name(self.dtype, self.is_cuda)}"
    if isinstance(dtype, str):
        dtype = named_type("type", dtype)
    if isinstance(dtype, TensorType):
        return self.to("cuda" if dtype.is_cuda else "cpu", dtype.dtype, non_blocking)
    return self.to(dtype, non_blocking)
