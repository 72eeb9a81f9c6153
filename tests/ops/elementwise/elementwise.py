"""Elementwise ops: as functions, in place, and as operators."""

import math
import operator

import numpy as np

from ops import (
    ALL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    WIDE_FLOATS,
    Input,
    Op,
    function,
    mask,
    method,
    normal,
    positive,
    sample,
    uniform,
    values,
)

INF, NAN = math.inf, math.nan
BITS = (*INTEGERS, "bool")
# 37 fills two vectors and leaves a tail.
SHAPES = [(3, 37), (2, 5, 3, 4)]
MISMATCH = (normal(3, 4), normal(5))


def special(*data):
    """Values at which only the result is compared: gradients there are a matter of convention."""
    return values(data, grad=False)


SPECIAL = special(0.0, -0.0, 0.5, -1.5, 2.5, 1.0, -1.0, INF, -INF, NAN)


def nonzero(*shape, **options):
    def draw(rng, shape, _):
        return rng.uniform(1, 4, shape) * rng.choice([-1, 1], shape)

    return Input(shape, draw, **options)


def halves(*shape):
    """So few distinct values that many are equal."""
    return Input(shape, lambda rng, shape, whole: rng.integers(-2, 3, shape) / (1 if whole else 2))


def with_inplace(name, samples, errors=(), growing=(), **options):
    """The records of `name` and `name_`. The second must refuse the `growing` samples."""
    return [
        Op(name, function(name), [*samples, *growing], errors=errors, **options),
        Op(
            f"{name}_",
            method(f"{name}_"),
            samples,
            errors=[*errors, *growing],
            inplace=True,
            **options,
        ),
    ]


def unary(name, draw=normal, dtypes=ALL, **options):
    records = with_inplace(name, [draw(*shape) for shape in SHAPES], dtypes=dtypes, **options)
    if "float32" in dtypes:
        records.append(Op(f"{name}.special", function(name), [SPECIAL], skip=["degenerate"]))
    return records


def pairs(left=normal, right=normal, number=2):
    """Operands of one shape, then broadcast ones, a 0-d tensor and a number."""
    return [
        (left(3, 37), right(3, 37)),
        (left(2, 5, 3, 4), right(5, 1, 1)),
        (left(4, 3), right()),
        (left(4, 3), number),
    ]


def binary(name, left=normal, right=normal, numbers=(2.5,), **options):
    samples = pairs(left, right) + [(left(5), number) for number in numbers]
    growing = [(left(3, 1), right(2, 1, 4))]
    return with_inplace(name, samples, [MISMATCH], growing, **{"dtypes": ALL, **options})


def infix(name, left=normal, right=normal, dtypes=NUMBERS, **options):
    """An operator with a number on either side, and its augmented assignment if it has one."""
    samples = [(left(2, 5), right(5)), (left(5), 2), (3, right(5))]
    records = [Op(f"operator.{name}", apply(name), samples, dtypes, [MISMATCH], **options)]
    if hasattr(operator, augmented := "i" + name.rstrip("_")):
        records.append(
            Op(
                f"operator.{augmented}",
                apply(augmented),
                samples[:2],
                dtypes,
                inplace=True,
                **options,
            )
        )
    return records


def apply(name):
    return lambda _, *operands: getattr(operator, name)(*operands)


def every_pair(name, *data):
    """A binary op on each pairing of some awkward values."""
    column = values(np.array(data)[:, None], grad=False)
    return Op(f"{name}.special", function(name), [(column, special(*data))], skip=["degenerate"])


def between(low, high):
    return lambda *shape: uniform(*shape, low=low, high=high)


def of_tensors(name, **options):
    special = every_pair(name, -0.0, *AWKWARD)
    special.dtypes = WIDE_FLOATS  # PyTorch's cast to bfloat16 sets the sign of a NaN
    return [*with_inplace(name, pairs(nonzero, nonzero)[:3], [MISMATCH], **options), special]


SMALL, COUNT = between(-0.9, 0.9), between(-0.9, 6)
ON_BOUNDS = values([0.0, 1, 2, 3])
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
AWKWARD = (0.0, 1.0, -1.0, 0.5, -2.0, 3.0, INF, -INF, NAN)
# Rounding a quotient of 16-bit floats may cross a whole number, and libraries differ on when.
STEPPED = {"dtypes": ("float32", "float64", *INTEGERS)}

OPS = [
    *unary("neg", tolerance=0),
    *unary("abs", tolerance=0),
    *unary("sign", tolerance=0),
    *unary("square", dtypes=NUMBERS),
    *unary("relu", tolerance=0),
    *unary("reciprocal", nonzero),
    *unary("sqrt", positive),
    *unary("rsqrt", positive),
    *unary("exp", lambda *shape: uniform(*shape, low=0, high=4)),
    *unary("expm1", lambda *shape: uniform(*shape, low=0, high=4)),
    *unary("log", positive),
    *unary("log1p", positive),
    *unary("log2", positive),
    *unary("log10", positive),
    *unary("sigmoid"),
    *unary("erf"),
    *unary("floor", dtypes=NUMBERS, tolerance=0),
    *unary("ceil", dtypes=NUMBERS, tolerance=0),
    *unary("round", dtypes=NUMBERS, tolerance=0),
    *unary("trunc", dtypes=NUMBERS, tolerance=0),
    *unary("bitwise_not", dtypes=BITS, errors=[normal(3, dtype="float32")]),
    *(Op(f"{name}.at_zero", function(name), [values([0.0, 1, -1])]) for name in ("abs", "relu")),
    *binary("add"),
    *binary("sub"),
    *binary("mul"),
    *binary("div", right=nonzero),
    # PyTorch gives floor_divide no gradient.
    *binary("floor_divide", right=nonzero, skip=["gradients"], **STEPPED),
    *binary("remainder", right=nonzero, numbers=(-2.5,), **STEPPED),
    # A shared exponent's gradient is a sum of large terms that mostly cancel.
    *binary(
        "pow",
        positive,
        positive,
        (0, 1, 3, 0.5, -0.5, -1.0, -2.0, 1.7),
        dtypes=NUMBERS,
        tolerance=3,
    ),
    *(
        op
        for name in ("and", "or", "xor")
        for op in binary(f"bitwise_{name}", numbers=(), dtypes=BITS)
    ),
    *(every_pair(name, *AWKWARD) for name in ("add", "mul", "div", "pow", "maximum", "minimum")),
    *(every_pair(name, *AWKWARD) for name in ("floor_divide", "remainder", *COMPARISONS)),
    Op("pow.of_number", function("pow"), [(2, positive(7)), (0.5, normal(3, 4))], NUMBERS),
    Op("pow.at_zero", function("pow"), [(values([0.0, 0, 2]), values([0.0, 2, 0]))]),
    Op("pow.integers", function("pow"), [(normal(9), positive(9))], INTEGERS, [(normal(3), -1)]),
    *(
        Op(
            f"{name}.alpha",
            call(name),
            [
                sample(normal(3, 7), other, alpha=alpha)
                for other, alpha in [(normal(7), 2), (3, -2), (normal(3, 7), 0.5)]
            ],
            NUMBERS,
            inplace=call is method,
        )
        for name, call in [("add", function), ("sub", function), ("add_", method), ("sub_", method)]
    ),
    *(
        Op(
            f"div.{mode}",
            function("div"),
            [sample(*pair, rounding_mode=mode) for pair in pairs(right=nonzero)],
            errors=[sample(normal(2), 2, rounding_mode="up")],
            **STEPPED,
        )
        for mode in ("floor", "trunc")
    ),
    *(
        Op(
            f"{name}.by_zero",
            function(name),
            [(normal(9), 3)],
            INTEGERS[:1],
            [(normal(3), values([1, 0, 2]))],
        )
        for name in ("floor_divide", "remainder")
    ),
    *(
        Op(
            name,
            function(name),
            [*pairs()[:3], (values([1.0, 2]), values([1.0, 3]))],
            ALL,
            [MISMATCH],
            0,
        )
        for name in ("maximum", "minimum")
    ),
    *with_inplace(
        "clamp",
        [
            (normal(3, 37), 1, 4),
            sample(normal(9), min=0.25),
            sample(normal(9), max=0.25),
            (normal(9), 2, 1),
            (normal(4, 9), uniform(9, low=-1, high=0), positive(4, 1)),
            sample(normal(4, 9), max=normal(9)),
            (ON_BOUNDS, 1, 2),
            sample(ON_BOUNDS, max=2),
            (ON_BOUNDS, values([1.0]), values([2.0])),
            sample(ON_BOUNDS, min=values([1.0])),
        ],
        errors=[normal(3), MISMATCH],
        dtypes=NUMBERS,
        tolerance=0,
    ),
    Op("clamp.special", function("clamp"), [(SPECIAL, -1, 1), (SPECIAL, NAN, 1)]),
    Op(
        "where",
        function("where"),
        [
            (mask(3, 37), normal(3, 37), normal(3, 37)),
            (mask(5, 1, 1), normal(2, 5, 3, 4), normal(4)),
            (mask(7), normal(7), 2),
            (mask(7), 0.5, normal(7)),
            (mask(7), 1, 0.5),
        ],
        ALL,
        [(mask(3), normal(4), normal(4)), (normal(3), normal(3), normal(3))],
        tolerance=0,
    ),
    *(
        Op(
            name,
            method(name),
            [(normal(3, 37), mask(3, 37), 1), (normal(2, 5, 3), mask(5, 1), normal())],
            ALL,
            [(normal(3), mask(4), 1), (normal(3), normal(3), 1), (normal(3), mask(3), normal(3))],
            tolerance=0,
            inplace=name.endswith("_"),
            # PyTorch has deprecated writing through a mask to an expanded tensor.
            skip=["expanded"] if name == "masked_fill_" else [],
        )
        for name in ("masked_fill", "masked_fill_")
    ),
    *(
        Op(name, function(name), [*pairs(halves, halves, 1), (halves(9), 0.5)], ALL, [MISMATCH])
        for name in COMPARISONS
    ),
    Op("logical_not", function("logical_not"), [halves(3, 37)], ALL),
    *(
        Op(name, function(name), pairs(halves, halves)[:3], ALL, [MISMATCH])
        for name in ("logical_and", "logical_or", "logical_xor")
    ),
    *(Op(name, function(name), [halves(3, 5)], ALL) for name in ("isnan", "isinf", "isfinite")),
    *(Op(f"{name}.special", function(name), [SPECIAL]) for name in ("isnan", "isinf", "isfinite")),
    every_pair("isclose", *AWKWARD),
    Op(
        "isclose",
        function("isclose"),
        [
            (halves(3, 7), halves(7)),
            sample(halves(9), halves(3, 9), rtol=0.3, atol=0.6),
            sample(SPECIAL, SPECIAL, equal_nan=True),
        ],
        FLOATS,
        [MISMATCH],
    ),
    *(op for name in ("add", "sub", "mul") for op in infix(name)),
    *infix("truediv", right=nonzero),
    *infix("floordiv", right=nonzero, skip=["gradients"], **STEPPED),
    *infix("mod", right=lambda *shape: nonzero(*shape, grad=False), **STEPPED),
    *infix("pow", positive, positive),
    *(op for name in ("and_", "or_", "xor") for op in infix(name, dtypes=BITS)),
    *(op for name in COMPARISONS for op in infix(name, halves, halves)),
    *(
        Op(f"operator.{name}", apply(name), [normal(3, 5)], NUMBERS)
        for name in ("neg", "pos", "abs")
    ),
    Op("operator.invert", apply("invert"), [normal(3, 5)], BITS),
    *unary("exp2", between(0, 4)),
    *unary("logit", between(0.05, 0.95)),
    Op("logit.eps", function("logit"), [(between(-0.2, 1.2)(3, 37), 0.125)]),
    Op("logit_.eps", method("logit_"), [(between(-0.2, 1.2)(3, 37), 0.125)], inplace=True),
    *with_inplace("frac", [between(-9, 9)(3, 37)]),
    *(
        Op(name, function(name), [SPECIAL], WIDE_FLOATS)
        for name in ("signbit", "isposinf", "isneginf")
    ),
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
    *with_inplace("nan_to_num", [normal(3, 37), SPECIAL, (SPECIAL, 1.0, 2.0, -3.0)], tolerance=0),
    *(
        op
        for name in ("clamp_min", "clamp_max")
        for op in with_inplace(name, [(normal(3, 37), 0.25), (normal(4, 5), normal(5))])
    ),
    Op(
        "where.method",
        method("where"),
        [(normal(3, 7), mask(7), normal(3, 1)), (normal(7), mask(7), 2)],
        NUMBERS,
        tolerance=0,
    ),
]
