"""Trigonometric and hyperbolic functions."""

from ops import NUMBERS, normal

from .elementwise import SMALL, between, of_tensors, unary, with_inplace


def inverse_hyperbolic(name, draw):
    anew, in_place, special = unary(name, draw)
    in_place.skip = ["gradients"]  # PyTorch has none
    return [anew, in_place, special]


OPS = [
    *unary("sin"),
    *unary("cos"),
    *unary("tanh"),
    *unary("tan", between(-1.2, 1)),
    *(op for name in ("asin", "acos") for op in unary(name, SMALL)),
    *(op for name in ("atan", "sinh", "cosh") for op in unary(name, between(0, 4))),
    *inverse_hyperbolic("asinh", normal),
    *inverse_hyperbolic("acosh", between(1.2, 9)),
    *inverse_hyperbolic("atanh", SMALL),
    *(op for name in ("deg2rad", "rad2deg") for op in with_inplace(name, [normal(3, 37)])),
    *of_tensors("atan2", dtypes=NUMBERS),
    *of_tensors("hypot"),
]
