"""The table of ops. A family has a folder, whose modules list their records in `OPS`:

    OPS = [
        Op("exp", function("exp"), [normal(3, 37), normal()], dtypes=ALL),
        Op(
            "prelu",
            lambda t, x, weight: t.nn.functional.prelu(x, weight),
            [(normal(2, 3, 5), normal(3)), sample(normal(7), weight=normal(1))],
            errors=[(normal(2, 3, 5), normal(4))],
        ),
    ]

test_ops.py runs every check on every record; `-k prelu` picks one op.
"""

import importlib
import pkgutil

from ._record import (
    ALL,
    DEVICE,
    DTYPE,
    FLOATS,
    INTEGERS,
    NUMBERS,
    WIDE_FLOATS,
    Input,
    Op,
    Sample,
    function,
    functional,
    indices,
    mask,
    method,
    normal,
    positive,
    sample,
    uniform,
    values,
)

__all__ = [
    "ALL",
    "DEVICE",
    "DTYPE",
    "FLOATS",
    "INTEGERS",
    "NUMBERS",
    "WIDE_FLOATS",
    "Input",
    "Op",
    "Sample",
    "all_ops",
    "function",
    "functional",
    "indices",
    "mask",
    "method",
    "normal",
    "positive",
    "sample",
    "uniform",
    "values",
]


def all_ops() -> list[Op]:
    """The records of every family."""
    found = pkgutil.walk_packages(__path__, f"{__name__}.")
    names = [each.name for each in found if each.name.count(".") == 2 and ".test_" not in each.name]
    return [op for name in names for op in importlib.import_module(name).OPS]
