"""Pytrees: values inside nested tuples, lists, dicts and slices."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], Any], nest: Any, plain: bool = False) -> Any:
    """The same nest, with `function` applied to each leaf.

    With `plain`, built-in containers replace their subclasses, since one such as `Size` takes only
    certain items.
    """
    if isinstance(nest, tuple | list):
        items = [map_leaves(function, item, plain) for item in nest]
        if plain:
            return items if isinstance(nest, list) else tuple(items)
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    if isinstance(nest, dict):
        entries = {key: map_leaves(function, item, plain) for key, item in nest.items()}
        if plain:
            return entries
        if isinstance(nest, defaultdict):
            return type(nest)(nest.default_factory, entries)
        return type(nest)(entries)
    if isinstance(nest, slice):
        return slice(*map_leaves(function, (nest.start, nest.stop, nest.step), plain))
    return function(nest)


def leaves(nest: Any, kind: type = object) -> list[Any]:
    """The leaves that are instances of `kind`, in order."""
    found: list[Any] = []
    map_leaves(found.append, nest, plain=True)
    return [leaf for leaf in found if isinstance(leaf, kind)]


def structure(nest: Any) -> str:
    """The same for two nests only if their leaves correspond, in order."""
    return repr(map_leaves(lambda _: "*", nest, plain=True))


def with_leaves(nest: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return map_leaves(lambda _: next(remaining), nest)
