"""NumPy's names for elementwise ops."""

from ops import (
    WIDE_FLOATS,
    Op,
    function,
    normal,
    positive,
)

from .elementwise import (
    SMALL,
    between,
)

SAME_AS_UNARY = "absolute negative fix arcsin arccos arctan arcsinh arccosh arctanh"
SAME_AS_BINARY = (
    "arctan2 subtract multiply divide true_divide not_equal less less_equal greater greater_equal"
)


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
]
