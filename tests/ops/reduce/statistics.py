"""Reductions that are made of others."""

from math import nan

from ops import ALL, FLOATS, Op, function, normal, sample, values

X = normal(3, 5, 19)
GAPS = values([[1, nan, 3], [nan, 5, -2]], dtype="float32")
OVER_DIMS = [(X, 1), X, sample(X, (0, -1), keepdim=True)]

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
