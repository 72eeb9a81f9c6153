"""Sorting, ranks, searching and counting."""

from math import inf, nan

from ops import (
    ALL,
    FLOATS,
    NUMBERS,
    WIDE_FLOATS,
    Op,
    function,
    functional,
    indices,
    normal,
    sample,
    uniform,
    values,
)

X = normal(3, 5, 19)
SPECIAL = values([1, nan, -0.0, 0, -inf, 3, 3, inf, -nan, 0, -2], dtype="float32")
BAD_DIMS = [(X, 3), (X, -4)]
STABLE = [
    sample(X, stable=True),
    sample(X, dim=0, descending=True, stable=True),
    sample(normal(2, 300), dim=1, stable=True),
    sample(SPECIAL, stable=True),
    sample(SPECIAL, descending=True, stable=True),
]
EDGES = values([-3, -1, 0, 0, 2, 5], grad=False)
QUANTILES = uniform(3, low=0.05, high=0.95)


def values_of(name):
    return lambda t, *args, **kwargs: getattr(t, name)(*args, **kwargs).values


def ranks(name, samples, errors):
    """Which of several ties PyTorch picks is not defined, so narrow dtypes compare values only."""
    return [
        Op(name, function(name), samples, WIDE_FLOATS, errors, tolerance=0, skip=["expanded"]),
        Op(f"{name}.values", values_of(name), samples, NUMBERS, tolerance=0, skip=["gradients"]),
    ]


def counting(name, samples, errors=(), dtypes=ALL, call=None, **options):
    return Op(name, call or function(name), samples, dtypes, errors, tolerance=0, **options)


def searching(t, boundaries, *args, **kwargs):
    return t.searchsorted(boundaries.sort().values.contiguous(), *args, **kwargs)


OPS = [
    Op("sort", function("sort"), STABLE, ALL, BAD_DIMS, tolerance=0),
    Op("argsort", function("argsort"), STABLE, ALL, BAD_DIMS, tolerance=0),
    *ranks(
        "topk",
        [(X, 1), (X, 2, 1, False), (X, 0), (X, 3, 0), (normal(2, 300), 7)],
        [(X, 20), (X, -1), (X, 1, 3)],
    ),
    *ranks(
        "kthvalue",
        [(X, 1), (X, 2, 1, True), (X, 3, 0), (normal(2, 300), 170)],
        [(X, 20), (X, 0), (X, 1, 3), (normal(2, 0), 1)],
    ),
    Op("median", function("median"), [X, normal(4), SPECIAL], NUMBERS, tolerance=0),
    Op(
        "median.dim",
        function("median"),
        [(X, -1), (X, 0, True), (normal(4, 2), 0), (SPECIAL, 0)],
        NUMBERS,
        [*BAD_DIMS, (normal(2, 0), 1)],
        skip=["expanded"],  # along an expanded dimension, PyTorch reads the wrong elements
        tolerance=0,
    ),
    Op(
        "quantile",
        function("quantile"),
        [
            (X, 0.3),
            (X, 1, 1, True),
            (X, QUANTILES, 0),
            sample(X, QUANTILES, keepdim=True),
            *(
                sample(X, 0.4, -1, interpolation=name)
                for name in ("lower", "higher", "midpoint", "nearest")
            ),
        ],
        WIDE_FLOATS,
        [
            (X, 1.5),
            (X, values([0.5, -0.01])),
            (X, normal(2, 2)),
            (X, 0.5, 3),
            (normal(0), 0.5),
            sample(X, 0.5, interpolation="cubic"),
        ],
        skip=["expanded"],  # PyTorch's order of ties decides where the gradient goes
    ),
    Op("quantile.nan", function("quantile"), [(SPECIAL, 0.2)], ["float32"], skip=["gradients"]),
    counting(
        "searchsorted",
        [
            (normal(37), X),
            sample(normal(3, 5, 8), X, right=True),
            sample(EDGES, SPECIAL, side="right", out_int32=True),
            (EDGES, 0),
            (EDGES, 0.5),
            (normal(0), X),
        ],
        [(normal(2, 4), X), (normal(2, 4), 1), sample(EDGES, X, side="left", right=True)],
        NUMBERS,
        searching,
    ),
    counting(
        "bucketize",
        [(X, EDGES), sample(X, EDGES, right=True), (2, EDGES)],
        [(X, X)],
        (*FLOATS, "int64"),
        skip=["expanded"],
    ),
    *(
        counting(
            name,
            [
                sample(X, return_inverse=True, return_counts=True),
                values([2, 2, 1, 2, 0, 0]),
                sample(indices(30, 3, high=2), dim=0, return_inverse=True, return_counts=True),
                sample(indices(2, 9, 2, high=2), dim=1, return_counts=True),
            ],
            [sample(X, dim=3)],
            skip=["gradients", "strides"],  # slices keep their dimension's place in memory
        )
        for name in ("unique", "unique_consecutive")
    ),
    counting("count_nonzero", [X, (X, 1), (X, (0, -1)), SPECIAL], BAD_DIMS),
    Op(
        "bincount",
        function("bincount"),
        [
            indices(40, high=9),
            sample(indices(7, high=3, dtype="uint8"), minlength=5),
            (indices(40, high=9), normal(40, grad=False)),
        ],
        (*WIDE_FLOATS, "int32"),
        [
            normal(3),
            indices(2, 2, high=3),
            values([-1], dtype="int64"),
            (indices(3, high=3), normal(2)),
            sample(indices(3, high=3), minlength=-1),
        ],
    ),
    counting(
        "one_hot",
        [(indices(7, high=4), 6), indices(2, 3, high=4)],
        [normal(3), (values([4], dtype="int64"), 4), values([-1], dtype="int64")],
        ["float32"],
        functional("one_hot"),
    ),
]
