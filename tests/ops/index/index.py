"""Reads and writes through an index tensor."""

from ops import ALL, Op, function, indices, method, normal, sample, values


def at(*positions, dtype="int64"):
    return values(positions, dtype=dtype)


def with_distinct_index(call):
    """For writes whose result is undefined if an index repeats: makes the index after layout."""
    return lambda t, x, dim, index, *rest, **options: call(
        t, x, dim, t.tensor(index, device=x.device), *rest, **options
    )


SLICE_ERRORS = [
    (normal(4, 3), 2, at(0, 1), normal(2, 3)),
    (normal(4, 3), 0, at(0, 1), normal(2, 4)),
    (normal(4, 3), 0, at(0, 1), normal(3, 3)),
    (normal(4, 3), 0, at(0, 1), normal(2, 3, dtype="float64")),
    (normal(4, 3), 0, at(0, 1, dtype="float32"), normal(2, 3)),
    (normal(4, 3), 0, indices(2, 1, high=4), normal(2, 3)),
    (normal(4), 0, at(4, 0), normal(2)),
]
ELEMENT_ERRORS = [
    (normal(4, 3), 2, indices(2, 3, high=3), normal(2, 3)),
    (normal(4, 3), 0, indices(2, 4, high=3), normal(2, 4)),
    (normal(4, 3), 0, indices(2, 3, high=3), normal(1, 3)),
    (normal(4, 3), 0, indices(3, high=3), normal(3)),
    (normal(4, 3), 0, indices(2, 3, high=3), normal(2, 3, dtype="float64")),
    (normal(4), 0, at(4, 0), normal(2)),
    (normal(4), 0, at(-1, 0), normal(2)),
]

INDEX_ADD = [
    (normal(5, 37), 0, indices(7, high=5), normal(7, 37)),
    (normal(2, 4, 3), 1, indices(6, high=4, dtype="int32"), normal(2, 6, 3)),
    sample(normal(3, 6), -1, indices(4, high=6), normal(3, 4), alpha=2),
]
INDEX_COPY = [
    (normal(5, 37), 0, [4, 0, 2], normal(3, 37)),
    (normal(2, 4, 3), -2, [3, 1], normal(2, 2, 3)),
]
SCATTER = [
    (normal(3, 4), 1, [[3, 0], [1, 2]], normal(2, 2)),
    # PyTorch has no gradient for a source larger than the index.
    (normal(3, 4), 1, [[3, 0], [1, 2]], normal(3, 5, grad=False)),
    (normal(3, 4), 0, [[2, 0, 1, 1]], 1.0),
    sample(normal(5), 0, [4, 1], value=3),
]
SCATTER_ADD = [
    (normal(4, 19), 0, indices(6, 19, high=4), normal(6, 19)),
    (normal(2, 3, 5), -1, indices(2, 2, 7, high=5), normal(2, 2, 7)),
]

OPS = [
    Op(
        "index_select",
        function("index_select"),
        [
            (normal(5, 37), 0, indices(7, high=5)),
            (normal(2, 4, 3), 1, indices(6, high=4, dtype="int32")),
            (normal(3, 6), -1, indices(high=6)),
            (normal(), 0, at(0)),
        ],
        dtypes=ALL,
        errors=[
            (normal(4, 3), 0, at(4)),
            (normal(4, 3), 0, at(-1)),
            (normal(4, 3), 2, at(0)),
            (normal(4, 3), 0, indices(2, 2, high=4)),
            (normal(4, 3), 0, at(0, dtype="float32")),
        ],
        tolerance=0,
    ),
    Op(
        "gather",
        function("gather"),
        [
            (normal(4, 19), 0, indices(4, 19, high=4)),
            (normal(2, 3, 5), -1, indices(2, 2, 7, high=5)),
            (normal(6, 5), 1, indices(6, 1, high=5)),
        ],
        dtypes=ALL,
        errors=[
            (normal(4), 0, at(4)),
            (normal(4), 0, at(-1)),
            (normal(4), 1, at(0)),
            (normal(4, 3), 0, at(0)),
            (normal(4, 3), 0, indices(2, 4, high=4)),
        ],
        tolerance=0,
    ),
]
for suffix in ("", "_"):
    shared = {"dtypes": ALL, "inplace": bool(suffix)}
    OPS += [
        Op(
            f"index_add{suffix}",
            method(f"index_add{suffix}"),
            INDEX_ADD,
            errors=SLICE_ERRORS,
            **shared,
        ),
        Op(
            f"scatter_add{suffix}",
            method(f"scatter_add{suffix}"),
            SCATTER_ADD,
            errors=ELEMENT_ERRORS,
            **shared,
        ),
        Op(
            f"index_copy{suffix}",
            with_distinct_index(method(f"index_copy{suffix}")),
            INDEX_COPY,
            **shared,
        ),
        Op(f"scatter{suffix}", with_distinct_index(method(f"scatter{suffix}")), SCATTER, **shared),
    ]
