"""Attributes that read and write the switches for TF32 and determinism."""

from collections.abc import Callable
from functools import partial

import steppe
from steppe._C import _cuda


class Flag:
    """A switch as a bool."""

    def __init__(self, read: Callable[[], bool], write: Callable[[bool], None]) -> None:
        self.read, self.write = read, write

    def __get__(self, owner: object, kind: type | None = None) -> bool:
        return self.read()

    def __set__(self, owner: object, value: object) -> None:
        self.write(bool(value))


class Precision:
    """Switches for TF32 in their newer spelling, `fp32_precision`."""

    def __init__(self, *flags: Flag) -> None:
        self._flags = flags

    def __get__(self, owner: object, kind: type | None = None) -> str:
        return "tf32" if all(flag.read() for flag in self._flags) else "none"

    def __set__(self, owner: object, value: str) -> None:
        if value not in ("none", "ieee", "tf32"):
            raise RuntimeError(f"fp32_precision: expected none, ieee or tf32, but got {value!r}")
        for flag in self._flags:
            flag.write(value == "tf32")


def _cuda_flag(bit: int) -> Flag:
    return Flag(partial(_cuda.is_flag_set, bit), partial(_cuda.set_flag, bit))


TF32_PRODUCTS = Flag(
    lambda: steppe.get_float32_matmul_precision() != "highest",
    lambda allowed: steppe.set_float32_matmul_precision("high" if allowed else "highest"),
)
TF32_CONVOLUTIONS = _cuda_flag(_cuda.TF32_CONVOLUTIONS)
DETERMINISTIC_CONVOLUTIONS = _cuda_flag(_cuda.DETERMINISTIC_CONVOLUTIONS)
