"""Attributes that read and write the CUDA back end's flags."""

from steppe._C import _cuda


class Flag:
    """A flag as a bool."""

    def __init__(self, bit: int) -> None:
        self._bit = bit

    def __get__(self, owner: object, kind: type | None = None) -> bool:
        return _cuda.is_flag_set(self._bit)

    def __set__(self, owner: object, value: object) -> None:
        _cuda.set_flag(self._bit, bool(value))


class Precision:
    """Flags for TF32 in their newer spelling, `fp32_precision`."""

    def __init__(self, *bits: int) -> None:
        self._bits = bits

    def __get__(self, owner: object, kind: type | None = None) -> str:
        return "tf32" if all(map(_cuda.is_flag_set, self._bits)) else "none"

    def __set__(self, owner: object, value: str) -> None:
        if value not in ("none", "ieee", "tf32"):
            raise RuntimeError(f"fp32_precision: expected none, ieee or tf32, but got {value!r}")
        for bit in self._bits:
            _cuda.set_flag(bit, value == "tf32")
