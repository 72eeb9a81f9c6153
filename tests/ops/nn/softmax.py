"""Softmax and its logarithm."""

from math import inf, nan

from ops import Op, function, functional, normal, sample, values

SAMPLES = [
    (normal(19, 10), 1),
    (normal(3, 67), -1),
    (normal(2, 9, 21), 1),
    (normal(3, 4, 2, 3), 1),
    (normal(37, 3), 0),
    (values([[1e4, -inf, 1e4], [0, nan, 1], [-inf, -inf, -inf], [inf, 0, 1]], grad=False), 1),
]
ERRORS = [(normal(2, 3), 2), (normal(2, 3, dtype="int64"), 1)]


def in_float64(name):
    return lambda t, x, dim: getattr(x, name)(dim, dtype=t.float64)


OPS = [
    op
    for name in ("softmax", "log_softmax")
    for op in (
        Op(name, function(name), SAMPLES, errors=ERRORS),
        Op(f"{name}_functional", functional(name), [sample(normal(3, 5), dim=0)]),
        Op(f"{name}_dtype", in_float64(name), [(normal(3, 5), 1)], dtypes=("float32", "int64")),
    )
]
