"""Masks, and more reads and writes through indices."""

from math import nan

from ops import ALL, Op, function, indices, mask, method, normal, sample, values

X = normal(4, 5, 6)
SPARSE = [mask(4, 5, 6), X, mask(200), values([0, nan, -0.0, 2], dtype="float32"), mask(3, 0)]
ROWS = values([2, -1, 0], dtype="int64")
BEYOND = values([0, 120], dtype="int64")
DTYPES = ("float32", "float64", "bfloat16", "int64", "bool")


def moves(name, samples, errors=(), call=None, **options):
    return Op(name, call or function(name), samples, DTYPES, errors, tolerance=0, **options)


def writes(name, samples, errors, **options):
    return [
        Op(name, method(name), samples, DTYPES, errors, **options),
        # PyTorch only warns that it writes one place many times.
        Op(
            f"{name}_", method(f"{name}_"), samples, DTYPES, errors, inplace=True, skip=["expanded"]
        ),
    ]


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
    moves("take", [(X, indices(3, 7, low=-120, high=120)), (X, ROWS)], [(X, BEYOND), (X, X)]),
    moves(
        "take_along_dim",
        [
            (X, indices(4, 2, 6, high=5), 1),
            (X, indices(1, 5, 3, high=6), -1),
            (normal(9), indices(4, high=9)),
        ],
        [(X, ROWS, 0), (X, indices(3, 5, 6, high=5), 1)],
    ),
    *writes(
        "index_fill",
        [
            (X, 1, ROWS, 1),
            (X, -1, values([4, 1], dtype="int64"), normal()),
            (X, 0, indices(high=4), 0),
        ],
        [(X, 0, BEYOND, 1), (X, 3, ROWS, 1), (X, 0, ROWS, normal(2))],
    ),
    *writes(
        "index_put",
        [
            (X, (ROWS,), normal(6)),
            (X, (ROWS, ROWS), normal(3, 6)),
            (X, (mask(4, 5),), normal()),
            sample(X, (indices(9, high=4), indices(2, 1, high=5)), normal(9, 6), accumulate=True),
            sample(X, (mask(4),), normal(), accumulate=True),
        ],
        [(X, (BEYOND,), normal()), (X, (ROWS,), normal(7)), (X, (ROWS,), normal(dtype="int32"))],
    ),
]
