"""Counts in bins."""

from ops import WIDE_FLOATS, Op, function, normal, positive, sample, values

# No value is near an edge that has to be rounded.
X = values([[0.1, -1.3, 2.0, 0.0, 0.6], [-2.0, 1.1, 1.2, 0.5, 0.7]])
OUTLIERS = values([0.1, 9, -9, float("nan"), float("inf"), 1, -1])
EDGES = values([-1.5, 0, 0.5, 2])


def flat(name):
    def call(t, *args, **kwargs):
        hist, edges = getattr(t, name)(*args, **kwargs)
        return hist, *(edges if name == "histogramdd" else [edges])

    return call


def counts(name, call, samples, errors):
    return Op(name, call, samples, WIDE_FLOATS, errors, skip=["gradients", "strides"])


OPS = [
    counts(
        "histc",
        function("histc"),
        [(X, 8), (X, 4, -1, 1), (OUTLIERS, 4, -1, 1), (values([3.0, 3]), 5)],
        [(X, 0), (X, 4, 2, 1), (OUTLIERS, 4)],
    ),
    counts(
        "histogram",
        flat("histogram"),
        [
            (X, 8),
            (X, EDGES),
            sample(X, 4, range=(-1, 1), weight=positive(2, 5), density=True),
            sample(OUTLIERS, 4, range=(-1, 1)),
        ],
        [(X, 0), (X, normal(2, 2)), sample(X, 4, weight=normal(3))],
    ),
    counts(
        "histogramdd",
        flat("histogramdd"),
        [
            sample(normal(50, 2), [4, 2], range=[-2, 2, -1, 1]),
            sample(normal(3, 9, 2), [EDGES, EDGES], weight=positive(3, 9), density=True),
        ],
        [(normal(5), [2]), (normal(5, 3), [2, 2])],
    ),
]
