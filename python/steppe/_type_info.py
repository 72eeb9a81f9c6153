"""The limits of each dtype.

Users' pickles name this module, so it cannot move.
"""

from steppe import _C
from steppe._C._functions import get_default_dtype

# The bits of the exponent and of the fraction.
_FLOATS = {_C.float16: (5, 10), _C.bfloat16: (8, 7), _C.float32: (8, 23), _C.float64: (11, 52)}


def _name(dtype: _C.dtype) -> str:
    return str(dtype).rpartition(".")[2]


class finfo:
    """The range and precision of a floating or complex dtype, by default the default one."""

    def __init__(self, type: _C.dtype | None = None) -> None:
        dtype = get_default_dtype() if type is None else type
        if isinstance(dtype, _C.dtype):
            dtype = dtype.to_real()
        if limits := getattr(dtype, "_limits", None):  # a placeholder of 8 bits
            vars(self).update(limits, smallest_normal=limits["tiny"], resolution=1.0)
            vars(self).update(dtype=_name(dtype), bits=8)
            return
        if dtype not in _FLOATS:
            raise TypeError(f"finfo: expected a floating dtype, but got {dtype!r}. Use iinfo.")
        exponent_bits, fraction_bits = _FLOATS[dtype]
        bias = 2 ** (exponent_bits - 1) - 1
        self.dtype = _name(dtype)
        self.bits = 1 + exponent_bits + fraction_bits
        self.eps: float = 2.0**-fraction_bits
        self.max: float = (2 - self.eps) * 2.0**bias
        self.min = -self.max
        self.tiny: float = 2.0 ** (1 - bias)
        self.smallest_normal = self.tiny
        self.resolution = float(f"1e-{len(str(2**fraction_bits)) - 1}")

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """The range of an integer dtype."""

    def __init__(self, type: _C.dtype) -> None:
        if not isinstance(type, _C.dtype) or type.to_real().is_floating_point or type is _C.bool:
            raise TypeError(f"iinfo: expected an integer dtype, but got {type!r}. Use finfo.")
        self.dtype = _name(type)
        self.bits = 8 * type.itemsize
        self.min = -(1 << (self.bits - 1)) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
