"""From samples to a batch."""

import copy
import functools
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import steppe
from steppe import Tensor

CollateTable: TypeAlias = dict[type | tuple[type, ...], Callable[..., Any]]

default_collate_err_msg_format = (
    "default_collate: expected tensors, NumPy arrays, numbers, strings, dicts or sequences, "
    "but got {}"
)


def _like(model: Any, items: Any) -> Any:
    """A container of the model's kind, from a dict or a list. A plain tuple becomes a list."""
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    if isinstance(model, MutableMapping):
        result = copy.copy(model)
        result.update(items)
        return result
    try:
        return type(model)(items)
    except TypeError:  # such as range
        return items


def collate(batch: Any, *, collate_fn_map: CollateTable | None = None) -> Any:
    """Collates by the table's function for the samples' type, or else member by member."""
    first = batch[0]
    if collate_fn_map:
        if function := collate_fn_map.get(type(first)):
            return function(batch, collate_fn_map=collate_fn_map)
        for kind, function in collate_fn_map.items():
            if isinstance(first, kind):
                return function(batch, collate_fn_map=collate_fn_map)
    each = functools.partial(collate, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        return _like(first, {key: each([item[key] for item in batch]) for key in first})
    if isinstance(first, Sequence) and not isinstance(first, str):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"default_collate: expected sequences of equal size, but got {sorted(lengths)}"
            )
        return _like(first, [each(members) for members in zip(*batch)])
    raise TypeError(default_collate_err_msg_format.format(type(first).__name__))


def collate_tensor_fn(batch: Any, *, collate_fn_map: CollateTable | None = None) -> Tensor:
    return steppe.stack(list(batch))


def collate_numpy_array_fn(batch: Any, *, collate_fn_map: CollateTable | None = None) -> Tensor:
    if batch[0].dtype.kind in "SUO":
        raise TypeError(f"default_collate: expected arrays of numbers, but got {batch[0].dtype}")
    if len(shapes := {np.shape(array) for array in batch}) > 1:
        raise RuntimeError(
            f"default_collate: expected arrays of equal size, but got {sorted(shapes)}"
        )
    return steppe.as_tensor(np.array(batch))


def collate_float_fn(batch: Any, *, collate_fn_map: CollateTable | None = None) -> Tensor:
    return steppe.tensor(batch, dtype=steppe.float64)


def collate_int_fn(batch: Any, *, collate_fn_map: CollateTable | None = None) -> Tensor:
    return steppe.tensor(batch)


def collate_str_fn(batch: Any, *, collate_fn_map: CollateTable | None = None) -> Any:
    return batch


#: Programs add their own types to this.
default_collate_fn_map: CollateTable = {
    Tensor: collate_tensor_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
    np.ndarray: collate_numpy_array_fn,
    (np.number, np.bool_): collate_numpy_array_fn,
    float: collate_float_fn,
    int: collate_int_fn,
}


def default_collate(batch: Any) -> Any:
    """Stacks tensors, arrays and numbers along a new first dimension, and keeps strings in a list.

    Dicts and sequences are collated member by member.
    """
    return collate(batch, collate_fn_map=default_collate_fn_map)


def default_convert(data: Any) -> Any:
    """Turns the NumPy arrays and numbers in one sample into tensors."""
    if isinstance(data, np.ndarray | np.number | np.bool_):
        return data if data.dtype.kind in "SUO" else steppe.as_tensor(data)
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _like(data, [default_convert(member) for member in data])
    return data
