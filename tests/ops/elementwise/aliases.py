"""NumPy's names for elementwise ops."""

from ops import WIDE_FLOATS, Op, function, method, normal, positive, sample

from .elementwise import SMALL, between, with_inplace

SAME_AS_UNARY = "absolute negative fix arcsin arccos arctan arcsinh arccosh arctanh"
ARITHMETIC = "arctan2 subtract multiply divide true_divide"
SAME_AS_BINARY = f"{ARITHMETIC} not_equal less less_equal greater greater_equal"


OPS = [
    # PyTorch's gradient is a tensor of zeros that NumPy cannot read.
    Op("sgn", function("sgn"), [normal(5)], skip=["gradients"]),
    *(
        Op(name, function(name), [between(1.1, 1.9)(5) if name == "arccosh" else SMALL(5)])
        for name in SAME_AS_UNARY.split()
    ),
    *(
        Op(name, function(name), [(normal(5), positive(5))], WIDE_FLOATS)
        for name in SAME_AS_BINARY.split()
    ),
    Op("sgn_", method("sgn_"), [normal(5)], inplace=True, skip=["gradients"]),
    *(
        Op(
            f"{name}_",
            method(f"{name}_"),
            [between(1.1, 1.9)(5) if name == "arccosh" else SMALL(5)],
            inplace=True,
            skip=["gradients"] if name.endswith("h") else [],
        )  # PyTorch has none
        for name in SAME_AS_UNARY.split()
    ),
    *(
        Op(f"{name}_", method(f"{name}_"), [(normal(5), positive(5))], WIDE_FLOATS, inplace=True)
        for name in ARITHMETIC.split()
    ),
    *with_inplace(
        "clip",
        [(normal(3, 7), -0.5, 1), sample(normal(9), max=normal(9))],
        [normal(3)],
        tolerance=0,
    ),
]
