"""Distances and products between pairs of vectors."""

from ops import WIDE_FLOATS, Op, functional, normal

OPS = [
    Op(
        "pdist",
        functional("pdist"),
        [*((normal(6, 5), p) for p in (2.0, 1.0, 3.5, float("inf"))), normal(1, 3), normal(131, 3)],
        WIDE_FLOATS,
        [normal(3), normal(2, 3, 4), (normal(3, 4), -1.0)],
        skip=["degenerate"],  # PyTorch's gradient divides by the number of rows
    ),
    Op(
        "bilinear",
        functional("bilinear"),
        [
            (normal(6, 3), normal(6, 4), normal(5, 3, 4), normal(5)),
            (normal(2, 3, 4), normal(2, 3, 7), normal(2, 4, 7)),
            (normal(3), normal(4), normal(2, 3, 4)),
        ],
        errors=[
            (normal(6, 3), normal(5, 4), normal(5, 3, 4)),
            (normal(6, 4), normal(6, 3), normal(5, 3, 4)),
            (normal(6, 3), normal(6, 4), normal(5, 3, 4), normal(4)),
        ],
    ),
]
