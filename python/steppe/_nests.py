"""Pytrees: values inside nested containers. `utils._pytree` is the public face of this module."""

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from steppe._tuples import Size


class NodeDef(NamedTuple):
    """How a kind of container comes apart into children and a context, and goes back together."""

    type: Any
    flatten_fn: Callable[[Any], tuple[list[Any], Any]]
    unflatten_fn: Callable[[Any, Any], Any]
    flatten_with_keys_fn: Callable[[Any], tuple[list[tuple[Any, Any]], Any]] | None = None


#: The containers, by exact type. All named tuples come under `namedtuple`.
NODES: dict[Any, NodeDef] = {}
BUILT_IN = (tuple, Size, list, dict, namedtuple, OrderedDict, defaultdict, deque)


def map_leaves(function: Callable[[Any], Any], nest: Any, plain: bool = False) -> Any:
    """The same nest, with `function` applied to each leaf.

    It also enters slices, and subclasses of tuple, list and dict that nobody has registered. With
    `plain`, built-in containers replace all others, since a `Size`, say, takes only integers.
    """
    if (node := NODES.get(type(nest))) and node.type not in BUILT_IN:
        children, context = node.flatten_fn(nest)
        items = [map_leaves(function, child, plain) for child in children]
        if not plain:
            return node.unflatten_fn(items, context)
        if isinstance(nest, dict) and len(nest) == len(items):
            return dict(zip(nest, items))
        return tuple(items)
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
