"""Control of the CUDA back end, which is experimental and is loaded on first use."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import steppe
from steppe import _C
from steppe._C import OutOfMemoryError as OutOfMemoryError
from steppe._C import _cuda
from steppe._C._cuda import DeviceProperties as DeviceProperties
from steppe._C._cuda import Event as Event
from steppe._C._cuda import allow_tf32 as allow_tf32
from steppe._C._cuda import allows_tf32 as allows_tf32
from steppe._C._cuda import current_device as current_device
from steppe._C._cuda import device_count as device_count
from steppe._C._cuda import is_available as is_available
from steppe._compat import placeholders as _placeholders
from steppe._compat.tensor_types import tensor_type as _tensor_type
from steppe.cuda import amp as amp

HalfTensor = _tensor_type(_C.float16, is_cuda=True)
BFloat16Tensor = _tensor_type(_C.bfloat16, is_cuda=True)
FloatTensor = _tensor_type(_C.float32, is_cuda=True)
DoubleTensor = _tensor_type(_C.float64, is_cuda=True)
ByteTensor = _tensor_type(_C.uint8, is_cuda=True)
CharTensor = _tensor_type(_C.int8, is_cuda=True)
ShortTensor = _tensor_type(_C.int16, is_cuda=True)
IntTensor = _tensor_type(_C.int32, is_cuda=True)
LongTensor = _tensor_type(_C.int64, is_cuda=True)
BoolTensor = _tensor_type(_C.bool, is_cuda=True)

_Device = steppe.device | str | int | None
_CURRENT = -1


def _index(device: _Device) -> int:
    if device is None:
        return _CURRENT
    if isinstance(device, int):
        return device
    device = steppe.device(device)
    if device.type != "cuda":
        raise ValueError(f"expected a CUDA device, but got {device}")
    return _CURRENT if device.index is None else device.index


def set_device(device: _Device) -> None:
    """Chooses the GPU that "cuda" means in this thread. A negative index changes nothing."""
    if (index := _index(device)) >= 0:
        _cuda.set_device(index)


@contextmanager
def device(device: _Device) -> Iterator[None]:
    """Chooses the GPU that "cuda" means within a `with` block."""
    previous = current_device() if _index(device) >= 0 else _CURRENT
    set_device(device)
    try:
        yield
    finally:
        set_device(previous)


def synchronize(device: _Device = None) -> None:
    """Waits for all queued work, and raises for the first bad index that it met."""
    _cuda.synchronize(_index(device))


def get_device_properties(device: _Device = None) -> DeviceProperties:
    """The GPU's name, compute capability, multiprocessors and memory."""
    return _cuda.get_device_properties(_index(device))


def get_device_name(device: _Device = None) -> str:
    """The GPU's name."""
    return get_device_properties(device).name


def get_device_capability(device: _Device = None) -> tuple[int, int]:
    """The GPU's compute capability, as (major, minor)."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def memory_allocated(device: _Device = None) -> int:
    """The bytes that tensors hold."""
    return _cuda.memory_allocated(_index(device)) if is_available() else 0


def max_memory_allocated(device: _Device = None) -> int:
    """The most bytes that tensors and working memory have held since the last reset."""
    return _cuda.max_memory_allocated(_index(device)) if is_available() else 0


def memory_reserved(device: _Device = None) -> int:
    """The bytes taken from the driver, in use or not."""
    return _cuda.memory_reserved(_index(device)) if is_available() else 0


def reset_peak_memory_stats(device: _Device = None) -> None:
    """Starts `max_memory_allocated` again from the present use."""
    _cuda.reset_peak_memory_stats(_index(device))


def empty_cache() -> None:
    """Gives the driver back the memory that no tensor holds. Without a GPU there is none."""
    if is_available():
        _cuda.empty_cache()


def manual_seed(seed: int) -> None:
    """Seeds the one generator that all devices share. Without a GPU it does nothing."""
    if is_available():
        steppe.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: _Device = "cuda") -> steppe.Tensor:
    """The position of the one generator that all devices share."""
    return steppe.get_rng_state()


def set_rng_state(new_state: steppe.Tensor, device: _Device = "cuda") -> None:
    """Takes the shared generator back to a position. Without a GPU it does nothing."""
    if is_available():
        steppe.set_rng_state(new_state)


def get_rng_state_all() -> list[steppe.Tensor]:
    """`get_rng_state` for each GPU."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[steppe.Tensor]) -> None:
    """`set_rng_state` for each GPU."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU that computes in bfloat16."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


_placeholders.extend(__name__)
