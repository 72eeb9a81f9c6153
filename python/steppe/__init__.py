"""Tensors and autograd with PyTorch's API and no performance cliffs."""

import builtins as _builtins
from importlib import import_module as _import_module
from re import fullmatch as _fullmatch
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from steppe import _C
from steppe import _tensor as _tensor
from steppe._C import OutOfMemoryError as OutOfMemoryError
from steppe._C import Tensor as Tensor
from steppe._C import _sample_dirichlet as _sample_dirichlet
from steppe._C import _standard_gamma as _standard_gamma
from steppe._C import device as device
from steppe._C import dtype as dtype
from steppe._C import memory_format as memory_format
from steppe._C._functions import *  # noqa: F403
from steppe._compat import absent as _absent
from steppe._compat import placeholders as _placeholders
from steppe._compat.tensor_types import tensor_type as _tensor_type
from steppe._devices import get_default_device as get_default_device
from steppe._devices import set_default_device as set_default_device
from steppe._tensor.buffers import asarray as asarray
from steppe._tensor.buffers import frombuffer as frombuffer
from steppe._tensor.description import can_cast as can_cast
from steppe._tensor.description import is_nonzero as is_nonzero
from steppe._tensor.description import is_same_size as is_same_size
from steppe._tensor.description import is_signed as is_signed
from steppe._tensor.description import layout as layout
from steppe._tensor.description import sparse_coo as sparse_coo
from steppe._tensor.description import strided as strided
from steppe._tensor.dlpack import from_dlpack as from_dlpack
from steppe._tensor.printing import set_printoptions as set_printoptions
from steppe._tuples import Size as Size
from steppe._type_info import finfo as finfo
from steppe._type_info import iinfo as iinfo
from steppe.random import *  # noqa: F403

__version__ = "0.1.0"

float16 = half = _C.float16
bfloat16 = _C.bfloat16
float32 = float = _C.float32
float64 = double = _C.float64
complex64 = cfloat = _C.complex64
complex128 = cdouble = _C.complex128
uint8 = _C.uint8
uint16 = _C.uint16
uint32 = _C.uint32
uint64 = _C.uint64
int8 = _C.int8
int16 = short = _C.int16
int32 = int = _C.int32
int64 = long = _C.int64
bool = _C.bool

newaxis = None

contiguous_format = _C.contiguous_format
channels_last = _C.channels_last
channels_last_3d = _C.channels_last_3d
preserve_format = _C.preserve_format

HalfTensor = _tensor_type(float16)
BFloat16Tensor = _tensor_type(bfloat16)
FloatTensor = _tensor_type(float32)
DoubleTensor = _tensor_type(float64)
ByteTensor = _tensor_type(uint8)
CharTensor = _tensor_type(int8)
ShortTensor = _tensor_type(int16)
IntTensor = _tensor_type(int32)
LongTensor = _tensor_type(int64)
BoolTensor = _tensor_type(bool)


def is_tensor(obj: object) -> _builtins.bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


# These are written in the names above.
# ruff: noqa: E402
# isort: off
from math import e as e, inf as inf, nan as nan, pi as pi
from steppe.autograd.grad_mode import (
    enable_grad as enable_grad,
    inference_mode as inference_mode,
    no_grad as no_grad,
    set_grad_enabled as set_grad_enabled,
)
from steppe import autograd as autograd, nn as nn
from steppe import optim as optim
from steppe import amp as amp
from steppe.amp import GradScaler as GradScaler, autocast as autocast
from steppe import cuda as cuda
from steppe._switches import *  # noqa: F403
from steppe._compile import compile as compile
from steppe._assertions import *  # noqa: F403
from steppe._spellings import *  # noqa: F403

# Imported on first use, which keeps `import steppe` quick. `nn` is not among them, because threads
# that import different parts of it at once can deadlock, or find a module half made.
_LAZY = {
    "accelerator",
    "backends",
    "compiler",
    "cpu",
    "distributed",
    "distributions",
    "doctor",
    "fft",
    "func",
    "hub",
    "infer",
    "jit",
    "linalg",
    "masked",
    "multiprocessing",
    "overrides",
    "profiler",
    "safetensors",
    "serialization",
    "signal",
    "sparse",
    "special",
    "storage",
    "testing",
    "torch_backend",
    "torch_version",
    "types",
    "utils",
    "version",
}
# So are these. A name leads to its function, and a pattern to a dict of functions or classes.
_LAZY_MEMBERS = {
    "load": ("serialization", "load"),
    "save": ("serialization", "save"),
    "sparse_coo_tensor": ("sparse", "sparse_coo_tensor"),
    "spmm": ("sparse", "mm"),
    "vmap": ("_vmap", "vmap"),
    "_foreach_.+": ("_foreach", "FUNCTIONS"),
    ".+_copy": ("_view_copies", "FUNCTIONS"),
    ".*Storage|is_storage|from_file": ("storage", "EXPORTS"),
}

if _TYPE_CHECKING:
    from steppe._vmap import vmap as vmap
    from steppe.serialization import load as load, save as save
    from steppe.sparse import sparse_coo_tensor as sparse_coo_tensor
    from steppe.storage import TypedStorage as TypedStorage, UntypedStorage as UntypedStorage
    from steppe.storage import from_file as from_file, is_storage as is_storage


def _members(key: str) -> dict[str, _Any]:
    module, name = _LAZY_MEMBERS[key]
    found = getattr(_import_module(f"{__name__}.{module}"), name)
    return {key: found} if key.isidentifier() else found


def __getattr__(name: str) -> _Any:
    if name in _LAZY:
        return _import_module(f"{__name__}.{name}")
    for key in _LAZY_MEMBERS:
        is_match = key == name if key.isidentifier() else _fullmatch(key, name)
        if is_match and name in (members := _members(key)):
            return members[name]
    raise _absent.error(__name__, name)


def __dir__() -> list[str]:
    public = [key for key in _LAZY_MEMBERS if not key.startswith("_")]
    names = [name for key in public for name in ([key] if key.isidentifier() else _members(key))]
    return sorted({*globals(), *_LAZY, *names})


_placeholders.extend(__name__)
_placeholders.extend(_C.__name__)
