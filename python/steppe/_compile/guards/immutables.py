"""The types whose instances never change, so that guards need only check their identity."""

import datetime
import operator
import re
import sys
import types
from collections import namedtuple

from steppe._C import _is_python_class

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
CONSTANTS = SCALARS | {
    datetime.timedelta,
    object,
    range,
    re.Pattern,
    types.CodeType,
    types.EllipsisType,
    types.GenericAlias,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.NotImplementedType,
    types.UnionType,
    type(vars(namedtuple("Sample", "field"))["field"]),
}
C_METHODS = (
    types.ClassMethodDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)
# Immutable, and holding just what the garbage collector sees.
HOLDERS = frozenset(
    {slice, operator.itemgetter, types.MappingProxyType, types.MethodType, types.MethodWrapperType}
    | {type({}.keys()), type({}.values()), type({}.items())}
)


def is_library_constant(kind: type) -> bool:
    """Whether instances are values of a library: dtypes, ops, NumPy's scalars, annotations."""
    package = str(kind.__module__).partition(".")[0]
    if package == "numpy":
        numpy = sys.modules["numpy"]
        immutable = (numpy.number, numpy.bool_, numpy.character, numpy.dtype, numpy.ufunc)
        return issubclass(kind, immutable)
    if package == "functools":
        # A cache shows what its links hold.
        return kind.__name__ in ("_lru_list_elem", "_PlaceholderType")
    if package == "steppe" and not _is_python_class(kind):
        return kind.__name__ in ("device", "dtype", "function", "layout", "memory_format", "method")
    return package in ("nanobind", "typing")
