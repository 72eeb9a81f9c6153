"""Ops that find the true elements of a mask."""

from math import nan

from ops import ALL, Op, function, mask, normal, sample, values

from .advanced import ROWS, X, moves, writes

SPARSE = [mask(4, 5, 6), X, mask(200), values([0, nan, -0.0, 2], dtype="float32"), mask(3, 0)]

OPS = [
    Op("nonzero", function("nonzero"), [*SPARSE, sample(mask(3, 70), as_tuple=True)], ALL),
    moves("argwhere", SPARSE),
    moves("where.positions", SPARSE, call=function("where")),
    moves(
        "masked_select",
        [(X, mask(4, 5, 6)), (X, mask(5, 1)), (normal(6), mask(3, 6))],
        [(X, mask(7)), (X, ROWS)],
    ),
    *writes(
        "masked_scatter",
        [(X, mask(4, 5, 6), normal(4, 30)), (X, mask(5, 1), normal(130))],
        [(X, mask(7), X), (X, mask(6), normal(2)), (X, mask(6), normal(120, dtype="int32"))],
    ),
]
