"""Ops that are built on sorting."""

from ops import ALL, NUMBERS, WIDE_FLOATS, Op, function, indices, normal, sample, values

NAN = float("nan")
GAPS = values([[3.0, NAN, 1, 7, 2], [NAN, NAN, 5, NAN, 4], [9, 8, 6, 0, -1]])
NOTHING = values([[NAN, NAN], [1, NAN]], grad=False)
REPEATS = values([[2.0, 1, 2, 1, 3, 0], [5, 4, 4, 5, 5, 4], [1, 0, 3, 2, 5, 4]])

OPS = [
    Op("msort", function("msort"), [normal(7, 5)], WIDE_FLOATS, tolerance=0),
    Op(
        "mode",
        function("mode"),
        [REPEATS, (REPEATS, 0, True)],
        ALL,
        [(normal(3, 0), 1)],
        tolerance=0,
    ),
    Op(
        "nanmedian",
        function("nanmedian"),
        [(normal(4, 9), 1), normal(3, 7), GAPS, (GAPS, 1), (GAPS, 0, True)],
        WIDE_FLOATS,
        [(normal(3, 0), 1)],
        tolerance=0,
        skip=["expanded"],  # PyTorch reads such an input with the wrong stride
    ),
    Op(
        "nanquantile",
        function("nanquantile"),
        [
            (normal(4, 9), 0.3, 1),
            (GAPS, 0.4),
            (GAPS, values([0.1, 0.9], grad=False), 1, True),
            (NOTHING, 0.5, 1),
            sample(GAPS, 0.7, 0, interpolation="higher"),
        ],
        WIDE_FLOATS,
        [(GAPS, 1.5)],
    ),
    Op(
        "isin",
        function("isin"),
        [
            (normal(3, 37), normal(5)),
            (indices(3, 37, high=90), indices(4, 10, high=90)),
            sample(REPEATS, values([1, 4]), invert=True),
            (REPEATS, 2),
            (2, REPEATS),
        ],
        NUMBERS,
    ),
    Op("isin.nan", function("isin"), [(GAPS, values([NAN, 7] * n)) for n in (1, 20)]),
]
