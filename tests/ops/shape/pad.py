"""Padding and flipping."""

from ops import ALL, NUMBERS, Op, function, functional, method, normal, sample

ROWS = normal(2, 3, 5)


def pad_in(mode, samples, errors):
    """A record for a mode that repeats the input's own elements."""
    return Op(
        f"pad_{mode}",
        lambda t, x, amounts, **options: t.nn.functional.pad(x, amounts, mode, **options),
        [
            (normal(2, 3, 4, 5), (2, 3, 1, 0)),
            (normal(3, 4, 5), (0, 4, 3, 3)),
            (normal(2, 19), (17, 18)),
            (ROWS, (0, 0)),
            (ROWS, (-2, 3)),
            (normal(2, 2, 4, 5), (-1, -1, 2, -1)),
            (normal(2, 2, 3, 2, 4), (1, 2, 1, 1, 2, 0)),
            *samples,
        ],
        dtypes=NUMBERS,
        errors=[sample(ROWS, (1, 1), value=2.0), (ROWS, (1,)), (ROWS, (-3, -3)), *errors],
        tolerance=0,
    )


OPS = [
    Op(
        "pad_constant",
        functional("pad"),
        [
            (normal(2, 3, 4, 5), (1, 2, 0, 3)),
            sample(normal(4), (3, 40), value=7),
            sample(normal(2, 3, 4, 5), (-1, 2, 1, -2, 0, 1), "constant", 1.0),
            (ROWS, (-1, -2, 0, -1)),
            (ROWS, (-5, 2)),
            (normal(2, 0), (1, 1)),
            (normal(3), ()),
        ],
        dtypes=ALL,
        errors=[
            (ROWS, (1,)),
            (ROWS, (1,) * 8),
            (ROWS, (-6, 3)),
            (ROWS, (1, 1), "mirror"),
            sample(normal(3, dtype="uint8"), (1, 1), value=300),
        ],
        tolerance=0,
    ),
    pad_in("reflect", [(ROWS, (-2, 4)), (ROWS, (-6, 3))], [(ROWS, (5, 0)), (ROWS, (0, 5))]),
    pad_in("replicate", [(ROWS, (9, 20)), (ROWS, (-6, 3))], [(normal(2, 3, 0), (1, 1))]),
    pad_in("circular", [(ROWS, (5, 5))], [(ROWS, (6, 0)), (ROWS, (0, 6))]),
    Op(
        "flip",
        function("flip"),
        [
            (ROWS, (-1,)),
            (normal(2, 3, 4, 5), (0, 2, 3)),
            (normal(1, 37), (0,)),
            (ROWS, ()),
            *((normal(3, length), (1,)) for length in (7, 8, 9, 16, 37)),
        ],
        dtypes=ALL,
        errors=[(ROWS, (3,)), (ROWS, (0, -3))],
        tolerance=0,
    ),
    Op("flip_method", method("flip"), [(ROWS, 0), (ROWS, 1, 2)], tolerance=0),
]
