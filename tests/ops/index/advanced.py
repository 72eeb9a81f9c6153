"""Reads and writes by the rules of advanced indexing."""

from ops import Op, function, indices, mask, method, normal, sample, values

X = normal(4, 5, 6)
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
