"""Bessel functions and their kin. test_bessel.py checks their whole range and their gradients."""

from ops import WIDE_FLOATS, Op, normal, positive, uniform

from .elementwise import unary
from .special import in_special

OPS = [
    *unary("i0"),
    *unary("sinc", lambda *shape: uniform(*shape, low=0.3, high=0.9)),
    *(
        Op(f"special.{name}", in_special(name), [positive(3, 37), normal(5)])
        for name in ("i0e", "i1", "i1e")
    ),
    # PyTorch has no gradients for these.
    *(
        Op(
            f"special.{name}",
            in_special(name),
            [uniform(3, 37, low=0.1, high=0.6)],
            WIDE_FLOATS,
            skip=["gradients"],
        )
        for name in (
            "modified_bessel_i1",
            "modified_bessel_k0",
            "modified_bessel_k1",
            "scaled_modified_bessel_k0",
            "scaled_modified_bessel_k1",
            "bessel_j0",
            "bessel_j1",
            "bessel_y0",
            "bessel_y1",
            "spherical_bessel_j0",
            "airy_ai",
        )
    ),
]
