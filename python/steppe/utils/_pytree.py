"""Taking nested containers apart into leaves and a structure, and putting them back together.

Tuples, named tuples, lists, dicts, ordered and default dicts, deques and registered classes are
containers. Anything else is a leaf: None, and a subclass that nobody has registered, too.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from types import UnionType
from typing import Any, TypeAlias

from steppe._nests import BUILT_IN, NODES
from steppe._nests import NodeDef as NodeDef
from steppe._tuples import Size

PyTree: TypeAlias = Any
Context: TypeAlias = Any
DumpableContext: TypeAlias = Any
KeyPath: TypeAlias = "tuple[KeyEntry, ...]"
FlattenFunc: TypeAlias = Callable[[Any], tuple[list[Any], Context]]
UnflattenFunc: TypeAlias = Callable[[Any, Context], Any]
FlattenWithKeysFunc: TypeAlias = Callable[[Any], tuple[list[tuple[Any, Any]], Context]]
_IsLeaf: TypeAlias = Callable[[Any], bool] | None

SUPPORTED_NODES = NODES
BUILTIN_TYPES = frozenset(BUILT_IN)


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Any) -> Any:
        return sequence[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


KeyEntry: TypeAlias = SequenceKey | MappingKey | GetAttrKey


def keystr(kp: KeyPath) -> str:
    """A path as Python would write it, such as `['a'][0].x`."""
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    """What lies at the end of a path."""
    return functools.reduce(lambda tree, key: key.get(tree), kp, obj)


def register_pytree_node(
    cls: Any,
    flatten_fn: FlattenFunc,
    unflatten_fn: UnflattenFunc,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Context], Any] | None = None,
    from_dumpable_context: Callable[[Any], Context] | None = None,
    flatten_with_keys_fn: FlattenWithKeysFunc | None = None,
) -> None:
    """Makes `cls` a container. Three keywords are for specs as text, which steppe lacks."""
    if cls in NODES:
        raise ValueError(f"{cls} is already registered as pytree node.")
    NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


def _register_pytree_node(cls: Any, *functions: Any, **options: Any) -> None:
    """The older name, which replaces an earlier registration."""
    NODES.pop(cls, None)
    register_pytree_node(cls, *functions, **options)


_private_register_pytree_node = _register_pytree_node


def _deregister_pytree_node(cls: Any) -> None:
    del NODES[cls]


def register_dataclass(
    cls: Any,
    *,
    field_names: list[str] | None = None,
    drop_field_names: list[str] | None = None,
    serialized_type_name: str | None = None,
) -> None:
    """Makes a dataclass a container of its fields, but for those that are None."""
    dropped = drop_field_names or []
    names = field_names or [
        field.name for field in dataclasses.fields(cls) if field.init and field.name not in dropped
    ]

    def flatten(tree: Any) -> tuple[list[Any], Context]:
        held = [name for name in names if getattr(tree, name) is not None]
        return [getattr(tree, name) for name in held], [held, [n for n in names if n not in held]]

    def unflatten(values: Iterable[Any], context: Context) -> Any:
        return cls(**dict(zip(context[0], values)), **dict.fromkeys(context[1]))

    keyed = _keyed(flatten, lambda _, context: map(GetAttrKey, context[0]))
    register_pytree_node(cls, flatten, unflatten, flatten_with_keys_fn=keyed)


def _keyed(flatten: FlattenFunc, keys: Callable[[Any, Any], Iterable[Any]]) -> FlattenWithKeysFunc:
    def flatten_with_keys(tree: Any) -> tuple[list[tuple[Any, Any]], Context]:
        children, context = flatten(tree)
        return list(zip(keys(tree, context), children)), context

    return flatten_with_keys


def _positions(tree: Any, _: Context) -> Iterable[SequenceKey]:
    return map(SequenceKey, range(len(tree)))


def _keys(tree: Any, _: Context) -> Iterable[MappingKey]:
    return map(MappingKey, tree.keys())


def _dict_flatten(d: Any) -> tuple[list[Any], Context]:
    return list(d.values()), list(d.keys())


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values))


_dict_flatten_with_keys = _keyed(_dict_flatten, _keys)


def _built_in(kind: Any, flatten: FlattenFunc, unflatten: UnflattenFunc, keys: Any) -> None:
    register_pytree_node(kind, flatten, unflatten, flatten_with_keys_fn=_keyed(flatten, keys))


_built_in(tuple, lambda x: (list(x), None), lambda values, _: tuple(values), _positions)
# It comes back as a tuple, since its leaves may no longer be integers.
_built_in(Size, lambda x: (list(x), None), lambda values, _: tuple(values), _positions)
_built_in(list, lambda x: (list(x), None), lambda values, _: list(values), _positions)
_built_in(deque, lambda x: (list(x), x.maxlen), deque, _positions)
_built_in(dict, _dict_flatten, _dict_unflatten, _keys)
_built_in(OrderedDict, _dict_flatten, lambda values, keys: OrderedDict(zip(keys, values)), _keys)
_built_in(
    defaultdict,
    lambda x: (list(x.values()), [x.default_factory, list(x)]),
    lambda values, context: defaultdict(context[0], zip(context[1], values)),
    _keys,
)
_built_in(
    namedtuple,
    lambda x: (list(x), type(x)),
    lambda values, kind: kind(*values),
    lambda x, _: map(GetAttrKey, x._fields),
)


def is_namedtuple_class(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_namedtuple_instance(obj: object) -> bool:
    return isinstance(obj, tuple) and hasattr(obj, "_fields")


def _get_node_type(tree: PyTree) -> Any:
    kind = type(tree)
    return namedtuple if kind not in NODES and is_namedtuple_instance(tree) else kind


def _node_of(tree: PyTree, is_leaf: _IsLeaf) -> NodeDef | None:
    return None if is_leaf is not None and is_leaf(tree) else NODES.get(_get_node_type(tree))


def tree_is_leaf(tree: PyTree, is_leaf: _IsLeaf = None) -> bool:
    """Whether `tree` is no container."""
    return _node_of(tree, is_leaf) is None


_is_leaf = tree_is_leaf


class TreeSpec:
    """The structure of a tree: a container's type and context, and the specs of its children."""

    __slots__ = ("children_specs", "context", "num_leaves", "num_nodes", "type")

    def __init__(self, type: Any, context: Context, children_specs: Iterable[TreeSpec]) -> None:
        self.type, self.context = type, context
        self.children_specs = list(children_specs)
        self.num_leaves: int = 1 if type is None else 0
        self.num_nodes: int = 1
        for child in self.children_specs:
            self.num_leaves += child.num_leaves
            self.num_nodes += child.num_nodes

    @property
    def num_children(self) -> int:
        return len(self.children_specs)

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def is_leaf(self) -> bool:
        return self.type is None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeSpec):
            return NotImplemented
        mine = self.type, self.context, self.children_specs
        return mine == (other.type, other.context, other.children_specs)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))  # a context may be a list

    def __repr__(self) -> str:
        if self.is_leaf():
            return "*"
        return f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        """The tree of this structure that has these leaves."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"expected {self.num_leaves} leaves for {self}, but got {len(leaves)}")
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> PyTree:
        if self.type is None:
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that lie where this structure has leaves. Dicts match by key."""
        if self.type is None:
            return [tree]
        kind = _get_node_type(tree)
        if {kind, self.type} <= {dict, OrderedDict, defaultdict}:
            keys = self.context[1] if self.type is defaultdict else self.context
            if set(keys) != set(tree):
                raise ValueError(f"expected the keys {keys}, but got {list(tree)}")
            children = [tree[key] for key in keys]
        elif kind is not self.type:
            raise ValueError(f"expected a {self.type.__name__}, but got {type(tree).__name__}")
        else:
            children, context = NODES[kind].flatten_fn(tree)
            if len(children) != self.num_children:
                raise ValueError(f"expected {self.num_children} items, but got {len(children)}")
            if kind is not deque and context != self.context:
                raise ValueError(f"expected the context {self.context!r}, but got {context!r}")
        pairs = zip(self.children_specs, children)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]


class LeafSpec(TreeSpec):
    """The structure of a leaf."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(None, None, ())


PyTreeSpec = TreeSpec
_LEAF_SPEC = LeafSpec()


def treespec_leaf() -> LeafSpec:
    return _LEAF_SPEC


def _flatten(tree: PyTree, leaves: list[Any], is_leaf: _IsLeaf) -> TreeSpec:
    if (node := _node_of(tree, is_leaf)) is None:
        leaves.append(tree)
        return _LEAF_SPEC
    children, context = node.flatten_fn(tree)
    return TreeSpec(node.type, context, [_flatten(child, leaves, is_leaf) for child in children])


def tree_flatten(tree: PyTree, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves in order, and the structure that `tree_unflatten` takes."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, is_leaf)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    """The tree of that structure that has these leaves."""
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"tree_unflatten: expected a TreeSpec, but got {type(treespec).__name__}")
    return treespec.unflatten(leaves)


def tree_iter(tree: PyTree, is_leaf: _IsLeaf = None) -> Iterator[Any]:
    if (node := _node_of(tree, is_leaf)) is None:
        yield tree
    else:
        for child in node.flatten_fn(tree)[0]:
            yield from tree_iter(child, is_leaf)


def tree_leaves(tree: PyTree, is_leaf: _IsLeaf = None) -> list[Any]:
    return list(tree_iter(tree, is_leaf))


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_structure(tree: PyTree, is_leaf: _IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: _IsLeaf = None
) -> PyTree:
    """The tree of `func` of each leaf, and of what `rests` have in the same place."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten([func(*row) for row in zip(leaves, *map(spec.flatten_up_to, rests))])


def tree_map_(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: _IsLeaf = None
) -> PyTree:
    """Calls `func` as `tree_map` does, for its effects, and returns `tree` itself."""
    leaves, spec = tree_flatten(tree, is_leaf)
    for row in zip(leaves, *map(spec.flatten_up_to, rests)):
        func(*row)
    return tree


def _selector(kinds: Any) -> Callable[[Any], bool]:
    if isinstance(kinds, type | tuple | UnionType):
        return lambda leaf: isinstance(leaf, kinds)
    if not callable(kinds):
        raise TypeError(f"expected types or a predicate, but got {type(kinds).__name__}")
    return kinds  # type: ignore[no-any-return]


def map_only(kinds: Any, /) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """Decorates a function to pass on, unchanged, what does not fit the types or predicate."""
    chosen = _selector(kinds)
    return lambda func: lambda leaf: func(leaf) if chosen(leaf) else leaf


def tree_map_only(
    kinds: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: _IsLeaf = None
) -> PyTree:
    return tree_map(map_only(kinds)(func), tree, is_leaf=is_leaf)


def tree_map_only_(
    kinds: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: _IsLeaf = None
) -> PyTree:
    return tree_map_(map_only(kinds)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: _IsLeaf = None) -> bool:
    return all(map(pred, tree_iter(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: _IsLeaf = None) -> bool:
    return any(map(pred, tree_iter(tree, is_leaf)))


def tree_all_only(
    kinds: Any, /, pred: Callable[[Any], bool], tree: PyTree, is_leaf: _IsLeaf = None
) -> bool:
    return all(map(pred, filter(_selector(kinds), tree_iter(tree, is_leaf))))


def tree_any_only(
    kinds: Any, /, pred: Callable[[Any], bool], tree: PyTree, is_leaf: _IsLeaf = None
) -> bool:
    return any(map(pred, filter(_selector(kinds), tree_iter(tree, is_leaf))))


def _paths(path: KeyPath, tree: PyTree, is_leaf: _IsLeaf) -> Iterator[tuple[KeyPath, Any]]:
    if (node := _node_of(tree, is_leaf)) is None:
        yield path, tree
    elif node.flatten_with_keys_fn is None:
        raise ValueError(f"{node.type} was registered without a flatten_with_keys_fn")
    else:
        for key, child in node.flatten_with_keys_fn(tree)[0]:
            yield from _paths((*path, key), child, is_leaf)


def tree_leaves_with_path(tree: PyTree, is_leaf: _IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    return list(_paths((), tree, is_leaf))


def tree_flatten_with_path(
    tree: PyTree, is_leaf: _IsLeaf = None
) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: _IsLeaf = None
) -> PyTree:
    """As `tree_map`, with each leaf's path as the first argument."""
    pairs, spec = tree_flatten_with_path(tree, is_leaf)
    rows = zip(pairs, *map(spec.flatten_up_to, rests))
    return spec.unflatten([func(*pair, *others) for pair, *others in rows])
