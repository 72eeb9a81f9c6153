"""What the tests of files share."""

import torch

import steppe

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def every_dtype(lib):
    return {name: (lib.arange(6) * 1.5).view(2, 3).to(getattr(lib, name)) for name in DTYPES}


def _plain(value):
    if isinstance(value, steppe.Tensor | torch.Tensor):
        layout = tuple(value.shape), value.stride(), value.requires_grad
        return type(value).__name__, _plain(value.dtype), layout, value.tolist(), vars(value)
    if isinstance(value, dict):
        return type(value).__name__, {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value).__name__, [_plain(item) for item in value]
    return repr(value).replace("torch", "steppe")


def assert_same(got, expected):
    """Types, layouts and values agree at every level, whichever library made each."""
    assert _plain(got) == _plain(expected)


def damaged(data, rng, likely):
    """A few bytes changed, added or removed, often to ones that the format gives a meaning."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        byte = bytes([rng.choice(likely) if rng.random() < 0.6 else rng.randrange(256)])
        removed, added = rng.choice([(1, byte)] * 6 + [(0, byte), (1, b"")])
        data[at : at + removed] = added
    return bytes(data)
