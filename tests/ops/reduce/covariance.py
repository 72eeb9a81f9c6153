"""Statistics of pairs of variables, and distances."""

from ops import WIDE_FLOATS, Op, function, indices, method, normal, positive, sample, values

X = normal(3, 17)
COUNTS = indices(17, low=1, high=4)
LIMITS = [(normal(4, 5, 3), 2, 1, 3.0), (normal(6, 4), 1, 0, 3.0)]

OPS = [
    Op(
        "cov",
        function("cov"),
        [
            X,
            normal(9),
            sample(X, correction=0, fweights=COUNTS),
            sample(X, fweights=COUNTS, aweights=positive(17)),
        ],
        WIDE_FLOATS,
        [
            normal(2, 3, 4),
            sample(X, fweights=positive(17)),
            sample(X, aweights=positive(3)),
            sample(normal(2), aweights=values([1.0, -1])),
        ],
    ),
    Op("corrcoef", function("corrcoef"), [X], WIDE_FLOATS, [normal(2, 3, 4)]),
    Op("dist", function("dist"), [(X, X), (X, normal(17), 1), (X, X, 3.5)], WIDE_FLOATS),
    Op(
        "renorm",
        function("renorm"),
        LIMITS,
        errors=[(normal(3), 2, 0, 1), (X, 0, 0, 1), (X, 2, 0, -1)],
        skip=["strides"],
    ),
    Op("renorm_", method("renorm_"), LIMITS, inplace=True),
]
