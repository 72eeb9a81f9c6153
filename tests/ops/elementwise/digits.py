"""Ops on the digits, exponents and divisors of numbers."""

from ops import INTEGERS, WIDE_FLOATS, Op, function, indices, normal, sample, values

from .elementwise import MISMATCH, SPECIAL, every_pair, pairs, special, with_inplace

TINY = (1e-45, -1e-45, 5e-324, 2.0**-126, 2.0**-125, 6e-8, 2.0**-14, 2.0**-13, 9.2e-41)
EDGES = (0.0, -0.0, 1.0, -1.0, 2.0, 1.5, 65504, 3.4028234e38, float("inf"), float("nan"), *TINY)
DECIMAL = values([1.2345, -250.0, 0.125, 1234.5, -0.0049])
STEP = {"tolerance": 0, "skip": ["finite_differences"]}

OPS = [
    *(
        Op(f"{op.name}.decimals", op.call, op.samples, WIDE_FLOATS, inplace=op.inplace)
        for op in with_inplace("round", [sample(DECIMAL, decimals=n) for n in (2, 0, -2)])
    ),
    *with_inplace(
        "ldexp", [*pairs()[:2], (normal(3, 37), indices(37, low=-9, high=9))], [MISMATCH]
    ),
    Op("frexp", function("frexp"), [normal(3, 37), SPECIAL, special(*TINY)], WIDE_FLOATS, **STEP),
    # Half precision has other neighbours than the float64 reference, so test_digits.py has those.
    *with_inplace("nextafter", pairs()[:3], [MISMATCH], dtypes=["float64"], **STEP),
    Op(
        "nextafter.special",
        function("nextafter"),
        every_pair("nextafter", *EDGES).samples,
        ["float64"],
        tolerance=0,
        skip=["degenerate"],
    ),
    *with_inplace("gcd", pairs()[:2], [MISMATCH], dtypes=INTEGERS[:4]),
    *with_inplace("lcm", pairs()[:2], [MISMATCH], dtypes=INTEGERS[:4]),
]
