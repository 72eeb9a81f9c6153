"""`steppe._foreach_*`, each a loop over an op. Optimizers written for PyTorch call them."""

from collections.abc import Callable, Sequence
from typing import Any

from steppe import Tensor

_BOTH_FORMS = """abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf
    erfc exp expm1 floor frac lerp lgamma log log10 log1p log2 mul neg pow reciprocal round rsqrt
    sigmoid sign sin sinh sqrt sub tan tanh trunc"""


def _with_value(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, a, b, value=1: method(x, a, b, value=value)


def _power(base: Any, exponent: Any) -> Any:
    return base**exponent


def _norm(x: Tensor, ord: float = 2, dtype: Any = None) -> Tensor:
    return x.norm(ord, dtype=dtype)


_OPS: dict[str, Callable[..., Any]] = {
    **{
        name + end: getattr(Tensor, name + end) for name in _BOTH_FORMS.split() for end in ("", "_")
    },
    **{
        name: _with_value(getattr(Tensor, name))
        for name in ("addcdiv", "addcdiv_", "addcmul", "addcmul_")
    },
    "copy_": Tensor.copy_,
    "max": Tensor.max,
    "maximum": Tensor.clamp_min,
    "maximum_": Tensor.clamp_min_,
    "minimum": Tensor.clamp_max,
    "minimum_": Tensor.clamp_max_,
    "norm": _norm,
    "pow": _power,
    "zero_": Tensor.zero_,
}


def _looped(name: str, op: Callable[..., Any]) -> Callable[..., Sequence[Tensor]]:
    def loop(*args: Any, **kwargs: Any) -> Sequence[Tensor]:
        """Applies the op to the lists' entries in turn. Any other argument serves them all."""
        sizes = {len(each) for each in args if isinstance(each, list | tuple)}
        if len(sizes) != 1 or 0 in sizes:
            raise RuntimeError(f"{name}: expected lists of one length above 0, got {sorted(sizes)}")
        (size,) = sizes
        columns = (each if isinstance(each, list | tuple) else [each] * size for each in args)
        results = tuple(op(*row, **kwargs) for row in zip(*columns))
        return args[0] if name.endswith("_") else results

    loop.__name__ = loop.__qualname__ = name
    return loop


FUNCTIONS = {f"_foreach_{name}": _looped(f"_foreach_{name}", op) for name, op in _OPS.items()}
