"""Types for annotations."""

import os
from typing import IO, TypeAlias

from steppe import Size, Tensor, device, dtype, layout

__all__ = ["Device", "FileLike", "Number"]

Number: TypeAlias = int | float | bool
Device: TypeAlias = device | str | int | None
FileLike: TypeAlias = str | os.PathLike[str] | IO[bytes]

_bool, _float, _int = bool, float, int
_device, _dtype, _layout = device, dtype, layout
_size: TypeAlias = Size | list[int] | tuple[int, ...]
_TensorOrTensors: TypeAlias = Tensor | list[Tensor] | tuple[Tensor, ...]
