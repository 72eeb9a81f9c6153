"""The rarer elementwise ops, and NumPy's names for the common ones."""

from ops import (
    ALL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    WIDE_FLOATS,
    Op,
    function,
    method,
    normal,
    positive,
    sample,
    uniform,
    values,
)

from .elementwise import (
    AWKWARD,
    MISMATCH,
    SPECIAL,
    STEPPED,
    binary,
    every_pair,
    infix,
    nonzero,
    pairs,
    unary,
    with_inplace,
)


def between(low, high):
    return lambda *shape: uniform(*shape, low=low, high=high)


def inverse_hyperbolic(name, draw):
    anew, in_place, special = unary(name, draw)
    in_place.skip = ["gradients"]  # PyTorch has none
    return [anew, in_place, special]


def of_tensors(name, **options):
    special = every_pair(name, -0.0, *AWKWARD)
    special.dtypes = WIDE_FLOATS  # PyTorch's cast to bfloat16 sets the sign of a NaN
    return [*with_inplace(name, pairs(nonzero, nonzero)[:3], [MISMATCH], **options), special]


SMALL, COUNT = between(-0.9, 0.9), between(-0.9, 6)
SAME_AS_UNARY = "absolute negative fix arcsin arccos arctan arcsinh arccosh arctanh"
SAME_AS_BINARY = (
    "arctan2 subtract multiply divide true_divide not_equal less less_equal greater greater_equal"
)

OPS = [
    # PyTorch's gradient is a tensor of zeros that NumPy cannot read.
    Op("sgn", function("sgn"), [normal(5)], skip=["gradients"]),
    *unary("tan", between(-1.2, 1)),
    *(op for name in ("asin", "acos") for op in unary(name, SMALL)),
    *(op for name in ("atan", "sinh", "cosh") for op in unary(name, between(0, 4))),
    *inverse_hyperbolic("asinh", normal),
    *inverse_hyperbolic("acosh", between(1.2, 9)),
    *inverse_hyperbolic("atanh", SMALL),
    *unary("exp2", between(0, 4)),
    *unary("logit", between(0.05, 0.95)),
    Op("logit.eps", function("logit"), [(between(-0.2, 1.2)(3, 37), 0.125)]),
    Op("logit_.eps", method("logit_"), [(between(-0.2, 1.2)(3, 37), 0.125)], inplace=True),
    *with_inplace("frac", [between(-9, 9)(3, 37)]),
    *(op for name in ("deg2rad", "rad2deg") for op in with_inplace(name, [normal(3, 37)])),
    *(
        Op(name, function(name), [SPECIAL], WIDE_FLOATS)
        for name in ("signbit", "isposinf", "isneginf")
    ),
    *of_tensors("atan2", dtypes=NUMBERS),
    *of_tensors("hypot"),
    *of_tensors("copysign", dtypes=NUMBERS),
    *(
        op
        for name, dtypes in [("logaddexp", FLOATS), ("fmax", ALL), ("fmin", ALL)]
        for op in (
            Op(name, function(name), pairs()[:3], dtypes, [MISMATCH]),
            every_pair(name, *AWKWARD),
        )
    ),
    *binary("fmod", right=nonzero, numbers=(-2.5,), **STEPPED),
    every_pair("fmod", *AWKWARD),
    Op("fmod.by_zero", function("fmod"), [(normal(9), 3)], INTEGERS[:1], [(normal(3), 0)]),
    *(
        op
        for side in ("left", "right")
        for op in (
            *binary(f"bitwise_{side}_shift", right=COUNT, numbers=(), dtypes=INTEGERS),
            *infix(f"{side[0]}shift", right=COUNT, dtypes=INTEGERS),
            Op(
                f"bitwise_{side}_shift.out_of_range",
                function(f"bitwise_{side}_shift"),
                [(values([[5], [-5]]), values([-1, 7, 8, 31, 32, 63, 64, 100]))],
                INTEGERS,
            ),
        )
    ),
    *with_inplace(
        "lerp",
        [(normal(3, 37), normal(3, 37), normal(3, 37)), (normal(4, 5), normal(5), 0.7)],
        [(normal(3), normal(3, dtype="float64"), 0.5)],
    ),
    *(
        op
        for name, dtypes in [("addcmul", NUMBERS), ("addcdiv", FLOATS)]
        for op in with_inplace(
            name,
            [(normal(3, 37), normal(3, 37), nonzero(3, 37))]
            + [sample(normal(4, 5), normal(4, 1), nonzero(5), value=2)],
            [(normal(3), normal(4), normal(4))],
            dtypes=dtypes,
        )
    ),
    *with_inplace("nan_to_num", [normal(3, 37), SPECIAL, (SPECIAL, 1.0, 2.0, -3.0)], tolerance=0),
    *(
        op
        for name in ("clamp_min", "clamp_max")
        for op in with_inplace(name, [(normal(3, 37), 0.25), (normal(4, 5), normal(5))])
    ),
    *(
        Op(name, function(name), [between(1.1, 1.9)(5) if name == "arccosh" else SMALL(5)])
        for name in SAME_AS_UNARY.split()
    ),
    *(
        Op(name, function(name), [(normal(5), positive(5))], WIDE_FLOATS)
        for name in SAME_AS_BINARY.split()
    ),
]
