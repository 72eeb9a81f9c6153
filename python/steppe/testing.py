"""Comparisons for tests."""

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import steppe
from steppe import Tensor

__all__ = ["assert_close"]

#: The default (rtol, atol) of each real dtype. Others must be equal.
_TOLERANCES = {
    steppe.float16: (1e-3, 1e-5),
    steppe.bfloat16: (1.6e-2, 1e-5),
    steppe.float32: (1.3e-6, 1e-5),
    steppe.float64: (1e-7, 1e-7),
}
_NUMBER_DTYPES = {bool: steppe.bool, int: steppe.int64, float: steppe.float64}


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    where = f" at {path}" if path else ""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if odd := actual.keys() ^ expected.keys():
            raise AssertionError(f"only one mapping{where} has the keys {sorted(odd, key=str)}")
        keys: Any = expected
    elif _is_sequence(actual) and _is_sequence(expected):
        if len(actual) != len(expected):
            raise AssertionError(f"the lengths{where} differ: {len(actual)} != {len(expected)}")
        keys = range(len(expected))
    else:
        if actual is not None or expected is not None:
            yield actual, expected, where
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    pair = actual, expected
    first, second = map(type, pair)
    if all(isinstance(each, numbers.Number) for each in pair):
        return tuple(steppe.tensor(x, dtype=_number_dtype(x)) for x in pair)  # type: ignore[return-value]
    related = allow_subclasses and (issubclass(first, second) or issubclass(second, first))
    if not (first is second or related) or not hasattr(actual, "__array__"):
        raise TypeError(f"assert_close: cannot compare {first.__name__} with {second.__name__}")
    return steppe.as_tensor(actual).detach(), steppe.as_tensor(expected).detach()


def _number_dtype(number: Any) -> steppe.dtype | None:
    """None for NumPy's scalars, which have their own."""
    return steppe.complex128 if type(number) is complex else _NUMBER_DTYPES.get(type(number))


def _mismatch(actual: Tensor, expected: Tensor, rtol: float, atol: float, equal_nan: bool) -> str:
    common = steppe.promote_types(actual.dtype, expected.dtype)
    actual, expected = actual.cpu().to(common), expected.cpu().to(common)
    if rtol == atol == 0 and not equal_nan:
        wrong = actual != expected
    else:
        wrong = ~steppe.isclose(actual, expected, rtol, atol, equal_nan)
    if not (count := int(wrong.sum())):
        return ""
    wide = steppe.complex128 if common.is_complex else steppe.float64
    errors = (actual.to(wide) - expected.to(wide)).abs().masked_fill(~wrong, -1)
    place = tuple(int(i) for i in steppe.unravel_index(errors.argmax(), errors.shape or (1,)))
    place = place[: errors.dim()]
    return (
        f"{count} of {wrong.numel()} elements are not close, with rtol={rtol} and atol={atol}. The "
        f"worst is at {place}: {actual[place].item()}, where {expected[place].item()} was expected"
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless |actual - expected| <= atol + rtol * |expected| everywhere.

    It takes tensors, arrays and numbers, and sequences and mappings of them. The tolerances
    default to those of the less precise dtype.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: expected both rtol and atol, or neither")
    for left, right, where in _pairs(actual, expected, ""):
        pair = _as_tensors(left, right, allow_subclasses)
        checked: dict[str, list[Any]] = {
            "shapes": [tuple(x.shape) for x in pair],
            "devices": [x.device for x in pair if check_device],
            "dtypes": [x.dtype for x in pair if check_dtype and not isinstance(left, int | float)],
            "strides": [x.stride() for x in pair if check_stride],
        }
        faults = [
            f"the {k} differ: {v[0]} != {v[1]}" for k, v in checked.items() if len(set(v)) > 1
        ]
        defaults = [_TOLERANCES.get(x.dtype.to_real(), (0.0, 0.0)) for x in pair]
        relative, absolute = map(max, *defaults) if rtol is None or atol is None else (rtol, atol)
        if fault := faults[0] if faults else _mismatch(*pair, relative, absolute, equal_nan):
            text = f"assert_close{where}: {fault}"
            raise AssertionError(msg(text) if callable(msg) else text if msg is None else msg)
