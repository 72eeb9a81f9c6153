"""Writes through an index that combine values."""

from ops import ALL, FLOATS, WIDE_FLOATS, Op, indices, method, normal, sample, values

REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")
X = normal(4, 5, 6)
ZEROS = values([0.0, 2, 0, 3, 0, 5, 7]), values([0, 0, 1, 1, 1, 2, 2], dtype="int64")
TIES = values([1.0, 1, 2, 2, -3, -3, 4])
NANS = values([1.0, float("nan"), 2, 3, float("nan"), -1, 0], grad=False)


def both_forms(name, reduce, operands, errors):
    samples = [
        sample(*each, reduce, include_self=own) for each in operands for own in (True, False)
    ]
    errors = [(*each, reduce) for each in errors] + [(*operands[0], "median")]
    dtypes = (*FLOATS, "int64") if reduce == "mean" else ALL  # PyTorch's narrow sums wrap around
    skip = []
    if reduce in ("amax", "amin"):
        # PyTorch gives a share of the gradient to a tie that is left out, and these make such ties.
        dtypes, skip = (*WIDE_FLOATS, "int64", "uint8", "bool"), ["expanded"]
    return [
        Op(f"{name}.{reduce}", method(name), samples, dtypes, errors, skip=skip),
        Op(
            f"{name}_.{reduce}",
            method(f"{name}_"),
            samples[:2],
            WIDE_FLOATS,
            inplace=True,
            skip=["expanded"],
        ),
    ]


LINES = [
    (values([3.0, 1.5, 0, 9]), 0, ZEROS[1], ZEROS[0]),
    (values([3.0, 1.5, 0, 9]), 0, ZEROS[1], TIES),
    (normal(4, grad=False), 0, ZEROS[1], NANS),
]
ELEMENTS = [(X, 1, indices(4, 9, 6, high=5), normal(4, 9, 6)), *LINES]
SLICES = [
    (X, 0, indices(7, high=4), normal(7, 5, 6)),
    (X, -1, indices(9, high=6), normal(4, 5, 9)),
    *LINES,
]
BAD = [(normal(4), 0, values([4], dtype="int64"), normal(1)), (X, 0, indices(2, high=4), normal(3))]
OLD = [
    sample(normal(4, 5), 1, indices(4, 7, high=5), source, reduce=reduce)
    for source in (normal(4, 7), 2)
    for reduce in ("add", "multiply")
]

OPS = [
    *(op for each in REDUCTIONS for op in both_forms("scatter_reduce", each, ELEMENTS, BAD)),
    *(op for each in REDUCTIONS[1:] for op in both_forms("index_reduce", each, SLICES, BAD[1:])),
    # PyTorch has no gradient for this spelling.
    Op("scatter.reduce", method("scatter"), OLD, skip=["gradients"]),
    Op("scatter_.reduce", method("scatter_"), OLD, inplace=True, skip=["gradients", "expanded"]),
]
