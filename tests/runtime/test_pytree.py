"""Pytrees, against PyTorch's."""

import dataclasses
import pickle
from collections import OrderedDict, defaultdict, deque, namedtuple

import pytest

import steppe
from steppe.utils import _pytree as pytree

theirs = pytest.importorskip("torch.utils._pytree")

Point = namedtuple("Point", "x y")


class Unregistered(dict):
    pass


TREES = [
    1,
    None,
    "text",
    (),
    [1, (2, [3, None]), {}],
    {"b": 1, "a": {"c": [2, 3]}},
    OrderedDict(z=1, y=Point(2, [3])),
    defaultdict(list, a=[1], b=2),
    deque([1, (2,)], maxlen=3),
    [Unregistered(a=1), slice(1, 2), {1, 2}],
]


@pytest.mark.parametrize("tree", TREES, ids=repr)
def test_trees_come_apart_as_in_pytorch(tree):
    def describe(library):
        leaves, spec = library.tree_flatten(tree)
        paths = library.tree_flatten_with_path(tree)[0]
        assert all(library.key_get(tree, path) is leaf for path, leaf in paths)
        return repr(
            [
                (leaves, library.tree_leaves(tree), library.tree_unflatten(leaves, spec)),
                (spec.num_leaves, spec.num_nodes, spec.num_children, spec.is_leaf(), spec.context),
                library.tree_map(lambda a, b: (a, b), tree, tree),
                library.tree_map_only(int, lambda x: -x, tree),
                library.tree_map_with_path(lambda path, _: library.keystr(path), tree),
                library.tree_leaves(tree, is_leaf=lambda x: isinstance(x, tuple)),
                library.tree_all_only(int, lambda x: x < 3, tree),
                library.tree_any(lambda x: x is None, tree),
            ]
        )

    assert describe(pytree) == describe(theirs)
    spec = pytree.tree_structure(tree)
    assert [spec == pytree.tree_structure(other) for other in TREES] == [
        theirs.tree_structure(tree) == theirs.tree_structure(other) for other in TREES
    ]
    assert hash(spec) == hash(pytree.tree_structure(tree))


def test_specs_made_by_hand():
    spec = pytree.TreeSpec(dict, ["a", "b"], [pytree.LeafSpec(), pytree.LeafSpec()])
    assert spec == pytree.tree_structure({"a": 0, "b": 0}) == pickle.loads(pickle.dumps(spec))
    assert pytree.tree_unflatten(iter([1, [2]]), spec) == {"a": 1, "b": [2]}
    with pytest.raises(ValueError, match="expected 2 leaves"):
        pytree.tree_unflatten([1], spec)
    with pytest.raises(TypeError, match="expected a TreeSpec"):
        pytree.tree_unflatten(spec, [1, 2])


def test_further_trees_must_match():
    assert pytree.tree_map(max, {"a": 1, "b": 5}, OrderedDict(b=2, a=3)) == {"a": 3, "b": 5}
    for other in [[1, 2, 3], (1, 2), 1]:
        with pytest.raises(ValueError, match="expected"):
            pytree.tree_map(max, [1, 2], other)
    with pytest.raises(ValueError, match="keys"):
        pytree.tree_map(max, {"a": 1}, {"b": 1})


def test_a_registered_class_is_a_container_for_func_too():
    @dataclasses.dataclass
    class Line:
        slope: object
        offset: object = None

    pytree.register_dataclass(Line)
    try:
        with pytest.raises(ValueError, match="already registered as pytree node"):
            pytree.register_dataclass(Line)
        assert pytree.tree_map_with_path(lambda p, _: pytree.keystr(p), [Line(1)]) == [
            Line("[0].slope")
        ]
        line = Line(steppe.tensor(2.0), steppe.tensor(1.0))
        gradient = steppe.func.grad(lambda p: p.slope * 3 + p.offset)(line)
        assert (gradient.slope.item(), gradient.offset.item()) == (3, 1)
    finally:
        pytree._deregister_pytree_node(Line)


def test_the_results_of_ops_are_containers():
    result = pytree.tree_map(steppe.Tensor.tolist, steppe.tensor([[1, 4]]).max(1))
    assert (result.values, result.indices) == ([4], [1])
