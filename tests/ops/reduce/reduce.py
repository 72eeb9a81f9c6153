"""Reductions."""

from math import inf, nan

from ops import ALL, DTYPE, FLOATS, Op, function, mask, method, normal, sample, uniform, values


def over_dims(draw=normal):
    """Rows and columns, short and long, and dimensions that are not neighbours."""
    return [
        (draw(3, 37), 1),
        draw(4, 5),
        sample(draw(5, 19), dim=0, keepdim=True),
        (draw(2, 3, 4, 5), (0, -2)),
        (draw(2, 3, 4, 5), [1], True),
    ]


def over_one_dim(draw=normal):
    return [(draw(3, 37), 1), (draw(5, 19), 0, True), sample(draw(2, 3, 4, 5), dim=-3)]


def near_one(*shape):
    return uniform(*shape, low=0.7, high=1.3)


X = normal(3, 5, 19)
GAPS = values([[1, nan, 3], [nan, 5, -2]], dtype="float32")
OVER_DIMS = [(X, 1), X, sample(X, (0, -1), keepdim=True)]
BAD_DIMS = [(normal(2, 3), 2), (normal(2, 3), (0, -2))]
TIES = values([[1, 3, 3, -2], [-2, -2, 0, 3]])
NANS = values([[1, nan, 5, nan], [inf, 0, -inf, 2]], dtype="float32")
ZEROS = values([[2, 0, 3], [0, 0, 5], [1, 2, 3]])

OPS = [
    Op(
        "sum",
        function("sum"),
        [*over_dims(), (normal(2, 3), ()), sample(normal(3, 4), dtype=DTYPE), (normal(0, 3), 0)],
        dtypes=ALL,
        errors=BAD_DIMS,
    ),
    Op(
        "sum_as_another_dtype",
        lambda t, x, name: x.sum(1, dtype=getattr(t, name)),
        [
            (normal(3, 37), "float64"),
            (normal(3, 5, grad=False), "int16"),
            (values([[0.5, -0.5], [0, 0]], grad=False), "bool"),
        ],
        dtypes=("float32", "int32"),
    ),
    Op(
        "sum_to_size",
        method("sum_to_size"),
        [
            (normal(2, 3, 4), 4),
            (normal(2, 3, 4), (3, 1)),
            (normal(2, 3, 4), 1, 3, 1),
            (normal(1, 4), 4),
        ],
        errors=[(normal(2, 3), 2), (normal(3), 1, 3)],
    ),
    Op(
        "mean",
        function("mean"),
        [*over_dims(), (normal(0, 3), 0)],
        errors=[*BAD_DIMS, normal(3, dtype="int64")],
    ),
    Op(
        "prod",
        function("prod"),
        [*over_one_dim(near_one), near_one(2, 3), (ZEROS, 1), (ZEROS, 0), (normal(0, 3), 0)],
        dtypes=("float32", "float64", "int64", "int8", "bool"),
        errors=BAD_DIMS[:1],
    ),
    Op(
        "equal",
        function("equal"),
        [(TIES, TIES), (normal(2, 3), normal(2, 3)), (normal(3), normal(1, 3)), (NANS, NANS)],
        dtypes=ALL,
        skip={"gradients"},  # gives a bool
    ),
    Op(
        "allclose",
        function("allclose"),
        [
            (TIES, TIES),
            (normal(2, 3), normal(3)),
            sample(normal(2, 3), normal(3), atol=100),
            sample(NANS, NANS, equal_nan=True),
        ],
        errors=[(normal(2), normal(3))],
        skip={"gradients"},  # gives a bool
    ),
    Op(
        "aminmax",
        lambda t, *args, **kwargs: (lambda r: (r.min, r.max))(t.aminmax(*args, **kwargs)),
        [sample(X, dim=1), X, sample(X, dim=0, keepdim=True)],
        ALL,
        [sample(X, dim=3), normal(0)],
        tolerance=0,
    ),
    Op("nansum", function("nansum"), [*OVER_DIMS, GAPS, (GAPS, 0)], ALL, [(X, 3)]),
    Op(
        "nanmean",
        function("nanmean"),
        [*OVER_DIMS, GAPS, (GAPS, 1)],
        FLOATS,
        [(X, 3), normal(3, dtype="int64")],
    ),
]

for name in ("amax", "amin"):
    OPS.append(
        Op(
            name,
            function(name),
            [*over_dims(), (TIES, 1), (NANS, 1)],
            dtypes=ALL,
            errors=[*BAD_DIMS, (normal(0, 3), 0), normal(0)],
        )
    )

for name in ("max", "min"):
    OPS.append(
        Op(
            name,
            function(name),
            [
                *over_one_dim(),
                normal(5, 19),
                TIES,
                NANS,
                (TIES, 1),
                (NANS, 1),
                (normal(2, 3), normal(3)),
            ],
            dtypes=ALL,
            errors=[BAD_DIMS[0], (normal(0, 3), 0), normal(0)],
        )
    )

for name in ("argmax", "argmin"):
    OPS.append(
        Op(
            name,
            function(name),
            [*over_one_dim(), normal(5, 19), sample(TIES, keepdim=True), (TIES, 0), (NANS, 1)],
            dtypes=ALL,
            errors=[BAD_DIMS[0], (normal(0, 3), 0), normal(0)],
            skip={"gradients"},  # gives indices
        )
    )

for name in ("any", "all"):
    OPS.append(
        Op(
            name,
            function(name),
            [(ZEROS, 1), *over_dims(mask), (ZEROS, ()), NANS, (normal(0, 3), 0)],
            dtypes=ALL,
            errors=BAD_DIMS,
            skip={"gradients"},  # gives truth values
        )
    )
