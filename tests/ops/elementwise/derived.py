"""Elementwise ops that are a step away from others."""

from ops import ALL, NUMBERS, Op, function, method, normal, positive, sample

from .elementwise import COMPARISONS, MISMATCH, halves, pairs, with_inplace

LONG_NAMES = ("not_equal", "less", "less_equal", "greater", "greater_equal")
GROWING = (normal(3, 1), normal(3, 4))


def truth_in_place(name, samples, errors=(MISMATCH, GROWING)):
    options = {"inplace": True, "skip": ["gradients"]}
    return Op(f"{name}_", method(f"{name}_"), samples, ALL, errors, **options)


OPS = [
    Op("positive", function("positive"), [normal(3, 4)], ALL),
    Op("rsub", function("rsub"), [*pairs(), sample(normal(5), normal(5), alpha=2)], NUMBERS),
    Op(
        "float_power",
        function("float_power"),
        [*pairs(positive), (2, normal(5))],
        ["float64", "int64"],
    ),
    Op("float_power_", method("float_power_"), pairs(positive), ["float64"], inplace=True),
    Op("logaddexp2", function("logaddexp2"), pairs()[:3], errors=[MISMATCH]),
    *with_inplace(
        "heaviside",
        pairs(halves)[:3],
        [MISMATCH, (normal(3), normal(3, dtype="int32"))],
        dtypes=ALL,
        skip=["gradients"],  # there is none
    ),
    *(truth_in_place(name, pairs(halves, halves, 1)) for name in (*COMPARISONS, *LONG_NAMES)),
    *(
        truth_in_place(f"logical_{name}", pairs(halves, halves)[:3])
        for name in ("and", "or", "xor")
    ),
    truth_in_place("logical_not", [halves(3, 37)], ()),
]
