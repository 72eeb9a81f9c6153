"""The ops that PyTorch and steppe spell alike, whose results depend on their arguments alone."""

import functools
import operator
from types import ModuleType
from typing import Any, NamedTuple

import steppe
from steppe import _C


def _bound_as(kind: str) -> list[str]:
    """The names whose bindings give them this `OpKind`."""
    return sorted(name for name, own in _C._op_kinds.items() if own == kind)


#: These only describe memory anew.
VIEWS = frozenset(_bound_as("view"))
#: These copy only if they must.
MAYBE_VIEWS = frozenset([*_bound_as("maybe_view"), "__getitem__", "getitem"])
# The rest belong to the tensor's type, and not to a family of ops.
_SHAPES = "dim numel size".split()
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul".split()
_OPERATORS = [*_ARITHMETIC, *"iadd isub imul itruediv neg lt le gt ge eq ne getitem".split()]
_NAMES = [*_bound_as("computes"), *sorted(VIEWS | MAYBE_VIEWS), *_SHAPES]
_METHODS = [
    *_NAMES,
    *(f"__{name}__" for name in _OPERATORS),
    *(f"__r{name}__" for name in _ARITHMETIC),
]


class Op(NamedTuple):
    """A name in one of the spaces "functional", "function", "method" and "operator"."""

    space: str
    name: str

    def find(self, library: ModuleType) -> Any:
        """The library's function, or None."""
        spaces = {"functional": library.nn.functional, "method": library.Tensor}
        found = getattr(
            operator if self.space == "operator" else spaces.get(self.space, library),
            self.name,
            None,
        )
        return found if callable(found) else None


@functools.cache
def ops_of(library: ModuleType) -> dict[Any, Op]:
    """The library's functions that steppe has too. One with two names goes by the first."""
    spaces = {"functional": _NAMES, "function": _NAMES, "method": _METHODS, "operator": _OPERATORS}
    found: dict[Any, Op] = {}
    for space, names in spaces.items():
        for op in (Op(space, name) for name in names):
            if op.find(steppe) and op.find(library):
                found.setdefault(op.find(library), op)
    return found


def steppe_constant(value: Any) -> Any:
    """Our counterpart of an argument that is not a tensor. Raises TypeError if there is none."""
    if value is None or value is Ellipsis or type(value) in (bool, int, float, str):
        return value
    if type(value).__module__ == "torch":
        if str(value) == "cpu":
            return "cpu"
        found = vars(steppe).get(str(value).removeprefix("torch."))
        if isinstance(found, steppe.dtype) and found.is_complex:
            raise TypeError(f"{value} tensors may be lazy conjugates, which steppe cannot share")
        if isinstance(found, steppe.dtype | steppe.memory_format):
            return found
        raise TypeError(f"steppe has no {value}")
    raise TypeError(f"steppe takes no {type(value).__name__}")


def span_of(sizes: Any, strides: Any) -> int:
    """How many elements lie from a tensor's first to its last."""
    return 0 if 0 in sizes else 1 + sum((size - 1) * step for size, step in zip(sizes, strides))
