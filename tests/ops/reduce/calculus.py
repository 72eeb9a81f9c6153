"""Integrals and derivatives of sampled functions."""

import numpy as np

from ops import FLOATS, WIDE_FLOATS, Input, Op, function, normal, sample


def ascending(count):
    return Input(
        (count,), lambda rng, shape, _: np.cumsum(rng.integers(1, 4, shape)).reshape(shape) * 1.0
    )


Y = normal(4, 5, 7)
INTEGRANDS = [Y, sample(Y, dx=0.5, dim=1), (Y, ascending(7)), sample(Y, normal(5, 7), dim=1)]

OPS = [
    *(
        Op(name, function(name), INTEGRANDS, (*FLOATS, "int64"), [(Y, normal(6))])
        for name in ("trapezoid", "trapz", "cumulative_trapezoid")
    ),
    Op(
        "gradient",
        function("gradient"),
        [
            Y,
            sample(Y, spacing=0.5, dim=1, edge_order=2),
            sample(Y, spacing=[2, 3], dim=(0, -1)),
            *(sample(Y, spacing=[ascending(7)], dim=2, edge_order=order) for order in (1, 2)),
        ],
        WIDE_FLOATS,
        [sample(Y, edge_order=3), sample(Y, spacing=[1, 2]), normal(1), sample(Y, dim=(0, 0))],
        skip=["expanded"],  # equal coordinates give no slope
    ),
]
