"""Elementwise ops of three tensors."""

from ops import FLOATS, NUMBERS, normal, sample

from .elementwise import nonzero, with_inplace

OPS = [
    *with_inplace(
        "lerp",
        [(normal(3, 37), normal(3, 37), normal(3, 37)), (normal(4, 5), normal(5), 0.7)],
        [(normal(3), normal(3, dtype="float64"), 0.5)],
    ),
    *(
        op
        for name, dtypes in [("addcmul", NUMBERS), ("addcdiv", FLOATS)]
        for op in with_inplace(
            name,
            [(normal(3, 37), normal(3, 37), nonzero(3, 37))]
            + [sample(normal(4, 5), normal(4, 1), nonzero(5), value=2)],
            [(normal(3), normal(4), normal(4))],
            dtypes=dtypes,
        )
    ),
]
