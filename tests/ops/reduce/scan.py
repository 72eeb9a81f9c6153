"""Running sums, products and extremes, and differences."""

from math import inf, nan

from ops import ALL, FLOATS, NUMBERS, Op, function, method, normal, sample, uniform, values

X = normal(3, 5, 19)
LINES = [(X, 1), (X, -1), (X, 0), (normal(37), 0), (normal(4, 1), 1), (normal(3, 530), 0)]
BAD_DIMS = [(X, 3), (X, -4)]
ZEROS = values([[2, 0, 3, 0, 1], [0, 1, 2, 3, 4], [1, 2, 3, 4, 0]])
SPECIAL = values([1, 3, 3, -inf, inf, 2, nan, 4, nan], dtype="float32")


def widened(name):
    return lambda t, x: getattr(t, name)(x, 0, dtype=t.float64)


OPS = [
    Op("cumsum", function("cumsum"), [*LINES, (SPECIAL, 0)], ALL, BAD_DIMS),
    Op("cumsum.dtype", widened("cumsum"), [X], ALL),
    Op("cumprod", function("cumprod"), [*LINES, (ZEROS, 0), (ZEROS, 1)], ALL, BAD_DIMS),
    Op("cumprod.dtype", widened("cumprod"), [X], ALL),
    *(
        Op(name, method(name), LINES[:2], NUMBERS, BAD_DIMS, inplace=True)
        for name in ("cumsum_", "cumprod_")
    ),
    Op(
        "logcumsumexp",
        function("logcumsumexp"),
        [*LINES, (uniform(2, 9, low=-20, high=20), 1)],
        FLOATS,
        BAD_DIMS,
        tolerance=4,
    ),
    Op(
        "logcumsumexp.extreme",
        function("logcumsumexp"),
        [(values([-inf, -inf, -1e4, -9999, 0, 1e4, 5, inf, inf, 1, nan, 2]), 0)],
        skip=["gradients"],  # they are not defined at infinities
    ),
    *(
        Op(name, function(name), [*LINES, (ZEROS, 1), (SPECIAL, 0)], ALL, BAD_DIMS, tolerance=0)
        for name in ("cummax", "cummin")
    ),
    Op(
        "diff",
        function("diff"),
        [
            X,
            (X, 2, 1),
            (X, 0),
            (X, 4, 0),
            sample(normal(2, 3), prepend=normal(2, 1), append=normal(2, 2)),
        ],
        ALL,
        [normal(), (X, -1), (X, 1, 3), sample(X, prepend=normal(3, 1))],
    ),
]
