"""A generator's state in PyTorch's form, so that each library resumes the other's checkpoints.

That form holds a seed and a Mersenne Twister. Our position goes in two fields that PyTorch ignores.
"""

import random
import struct
import zlib

from steppe._C import Tensor, uint8
from steppe._C._functions import from_numpy

_OURS = struct.Struct("<QQ")  # the seed, and the number of draws
_HEAD = struct.Struct("<QiiQ")  # the seed, words left, whether it is seeded, and the next word
_TWISTER = struct.Struct("<624Q")
_TAIL = struct.Struct("<Q8x8s16x")  # the number of draws, and our mark
_MARK = b"steppe\0\0"
BYTES = _HEAD.size + _TWISTER.size + _TAIL.size


def _tensor(data: bytes) -> Tensor:
    import numpy as np

    return from_numpy(np.frombuffer(bytearray(data), np.uint8))


def widened(state: Tensor) -> Tensor:
    seed, draws = _OURS.unpack(state.numpy().tobytes())
    words = random.Random(seed << 64 | draws).getstate()[1][:-1]
    head = _HEAD.pack(seed, 1, True, draws > 0)
    return _tensor(head + _TWISTER.pack(*words) + _TAIL.pack(draws, _MARK))


def position(seed: int, is_fresh: bool, data: bytes) -> Tensor:
    """Each place in PyTorch's stream gets a place in ours, so that a resumed run does not repeat
    its first draws."""
    return _tensor(_OURS.pack(seed % 2**64, 0 if is_fresh else zlib.crc32(data) << 32))


def narrowed(state: Tensor) -> Tensor:
    """Anything but the wide form is left for the generator to take or refuse."""
    if not (isinstance(state, Tensor) and state.is_cpu and state.dtype is uint8):
        return state
    if state.numel() != BYTES:
        return state
    data = state.numpy().tobytes()
    seed, _, _, next_word = _HEAD.unpack_from(data)
    draws, mark = _TAIL.unpack(data[-_TAIL.size :])
    if mark == _MARK:
        return _tensor(_OURS.pack(seed, draws))
    return position(seed, not next_word, data)
