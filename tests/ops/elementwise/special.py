"""Special functions."""

from ops import ALL, WIDE_FLOATS, Op, function, method, normal, positive, uniform

from .elementwise import MISMATCH, SPECIAL, special, unary


def in_special(name):
    return lambda t, *args: getattr(t.special, name)(*args)


def beyond_the_root(*shape, **options):
    """Clear of the zeros of lgamma and digamma, where PyTorch has no relative accuracy."""
    return uniform(*shape, low=2.5, high=12, **options)


def inside_one(*shape):
    return uniform(*shape, low=-0.95, high=0.95)


WEIGHTED = [(normal(3, 37), positive(3, 37)), (normal(4, 1), positive(5)), (normal(5), 2.5)]
ZERO_WEIGHT = (special(0.0), SPECIAL)
ORDERS = (2, 5)

OPS = [
    *unary("lgamma", beyond_the_root),
    # PyTorch's trigamma is good only to 1e-9, so finite differences check this gradient.
    *unary("digamma", beyond_the_root, skip=["gradients"]),
    *unary("erfc"),
    *unary("erfinv", inside_one),
    Op(
        "polygamma",
        function("polygamma"),
        [(n, beyond_the_root(3, 37)) for n in ORDERS],
        WIDE_FLOATS,
        errors=[(-1, positive(3))],
    ),
    Op("polygamma_", method("polygamma_"), [(positive(3, 7), 3)], WIDE_FLOATS, inplace=True),
    *(
        Op(
            name,
            function(name),
            [(positive(3, 37, grad=False), positive(3, 37)), (positive(grad=False), positive(5))],
            WIDE_FLOATS,
            errors=[MISMATCH],
        )
        for name in ("igamma", "igammac")
    ),
    Op("xlogy", function("xlogy"), [*WEIGHTED, (2, positive(5)), ZERO_WEIGHT], ALL, [MISMATCH]),
    Op("xlogy_", method("xlogy_"), [WEIGHTED[0], WEIGHTED[2]], inplace=True),
    Op("special.xlog1py", in_special("xlog1py"), [*WEIGHTED, ZERO_WEIGHT], errors=[MISMATCH]),
    Op("special.ndtr", in_special("ndtr"), [normal(3, 37)], WIDE_FLOATS),
    Op("special.ndtri", in_special("ndtri"), [uniform(3, 37, low=0.01, high=0.99)], WIDE_FLOATS),
    Op("special.entr", in_special("entr"), [positive(3, 37), SPECIAL], WIDE_FLOATS),
    Op(
        "special.multigammaln",
        in_special("multigammaln"),
        [(beyond_the_root(3, 7), 3)],
        WIDE_FLOATS,
        errors=[(positive(3), 0)],
    ),
    Op("special.erfcx", in_special("erfcx"), [normal(3, 37), SPECIAL], WIDE_FLOATS),
    Op("special.log_ndtr", in_special("log_ndtr"), [normal(3, 37), SPECIAL], WIDE_FLOATS),
    Op(
        "special.zeta",
        in_special("zeta"),
        [(beyond_the_root(3, 7, grad=False), positive(7)), (2, positive(5))],
        WIDE_FLOATS,
    ),
    Op("mvlgamma_", method("mvlgamma_"), [(beyond_the_root(3, 7), 2)], WIDE_FLOATS, inplace=True),
    *(
        Op(
            name,
            method(name),
            [(positive(3, 7), positive(7))],
            WIDE_FLOATS,
            inplace=True,
            skip=["gradients"],
        )
        for name in ("igamma_", "igammac_")
    ),
    Op("polygamma.method", method("polygamma"), [(beyond_the_root(3, 7), 2)], WIDE_FLOATS),
]
