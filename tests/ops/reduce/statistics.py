"""Variances, norms and logsumexp."""

from math import inf

from ops import FLOATS, Op, function, method, normal, sample, values

from .reduce import BAD_DIMS, OVER_DIMS, ZEROS, X, over_one_dim

OPS = [
    *(
        Op(
            name,
            function(name),
            [*OVER_DIMS, (X, False), (X, 1, False, True), sample(X, 0, correction=2)],
            FLOATS,
            [(X, 3), normal(3, dtype="int64")],
            skip=["degenerate"],  # PyTorch warns that there are too few terms
        )
        for name in ("var_mean", "std_mean")
    ),
    Op(
        "logsumexp",
        function("logsumexp"),
        [
            *over_one_dim(),
            (normal(2, 3, 4), (0, 2)),
            (values([[inf, 0], [-inf, 1]], dtype="float32"), 1),
            # PyTorch's gradients of these are inexact and NaN. test_masks_and_ranges.py has ours.
            (values([[1e4, 1e4], [-inf, -inf]], dtype="float32", grad=False), 1),
        ],
        dtypes=(*FLOATS, "int32"),
        errors=BAD_DIMS,
    ),
    Op(
        "norm",
        method("norm"),
        [
            (normal(3, 37), 2, 1),
            normal(4, 5),
            (normal(4, 5), "fro"),
            *[(normal(3, 4, 5), p, (0, 2), True) for p in (1, 3, 0.5, -2, inf, -inf)],
            *[(values([[0, 0], [0, 2]]), p, 1) for p in (1, 2, 3, 0.5)],
        ],
        errors=[normal(3, dtype="int64"), (normal(2, 3), 2, 2), (normal(0, 3), inf, 0)],
    ),
    Op("norm_0", method("norm"), [(ZEROS, 0, 1)], skip={"gradients"}),  # it is piecewise constant
]

for name in ("var", "std"):
    OPS.append(
        Op(
            name,
            function(name),
            [
                (normal(3, 37), 1),
                normal(4, 5),
                (normal(4, 5), False),
                sample(normal(4, 5), unbiased=False),
                (normal(5, 19), 0, False, True),
                sample(normal(2, 3, 4, 5), (0, -2), correction=2.5, keepdim=True),
                (values([[3, 3, 3], [1, 2, 4]]), 1),
            ],
            errors=[*BAD_DIMS, normal(3, dtype="int64")],
        )
    )
