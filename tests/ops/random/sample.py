"""Samplers and dropout, where their values are certain. test_sample.py checks the rest."""

from ops import (
    ALL,
    DEVICE,
    DTYPE,
    WIDE_FLOATS,
    Op,
    function,
    functional,
    method,
    normal,
    positive,
    sample,
    values,
)

INF, NAN = float("inf"), float("nan")
CERTAIN = values([[0, 1, 1], [1, 0, 1]])


def is_positive(name):
    return lambda t, *args: getattr(t, name)(*args) > 0


def fills_with_numbers(name):
    return lambda t, x, *args: getattr(x.clone(), name)(*args).isnan()


OPS = [
    Op("bernoulli", function("bernoulli"), [CERTAIN], errors=[values([0.5, 1.5]), values([NAN])]),
    Op(
        "bernoulli_",
        method("bernoulli_"),
        [
            (normal(2, 3, 4, 5), 1),
            (normal(7), 0.0),
            # For an integer target, PyTorch fails an internal assertion on this gradient.
            (normal(4, 2), values([1, 0], dtype="float32", grad=False)),
        ],
        dtypes=ALL,
        errors=[(normal(3), 1.5), (normal(3), NAN), (normal(2), values([1, -1]))],
        inplace=True,
    ),
    Op("poisson", function("poisson"), [values([[0, 0, 0], [0, 0, 0]])], errors=[values([1, -1])]),
    Op(
        "binomial",
        function("binomial"),
        [(values([[3, 0, 90], [1, 7, 2]], grad=False), values([[0, 1, 1], [1, 0, 1]], grad=False))],
        dtypes=WIDE_FLOATS,
    ),
    Op(
        "multinomial",
        function("multinomial"),
        [(values([[0, 2, 0], [1, 0, 0]]), 1), (values([0, 0, 3]), 20, True)],
        errors=[
            (values([1, 1]), 3),
            (values([1, 1]), 0),
            (values([1, -1]), 1),
            (values([1, INF]), 2),
            (values([0, 0]), 4, True),
            (positive(2, 2, 2), 1),
        ],
        # Changing the shape takes away the one weight that is not zero.
        skip=["degenerate"],
    ),
    Op(
        "normal",
        function("normal"),
        [
            (normal(3, 5, grad=False), 0.0),
            (normal(2, 3, grad=False), values([0, 0, 0], grad=False)),
            sample(1.5, 0.0, (2, 3), dtype=DTYPE, device=DEVICE),
        ],
        errors=[(normal(3), -1.0), (normal(2), values([1, -1])), (normal(2), positive(3))],
    ),
    *(
        Op(name, is_positive(name), [positive(3, 5)], dtypes=WIDE_FLOATS)
        for name in ("_standard_gamma", "_sample_dirichlet")
    ),
    Op(
        "geometric_",
        fills_with_numbers("geometric_"),
        [(normal(3, 5), 0.3)],
        errors=[(normal(3), 1)],
    ),
    Op("exponential_", fills_with_numbers("exponential_"), [normal(3, 5)], errors=[(normal(3), 0)]),
    *(
        Op(name, fills_with_numbers(name), [(normal(3, 5), 0, 1)], errors=[(normal(3), 0, -1)])
        for name in ("cauchy_", "log_normal_")
    ),
    Op(
        "random_",
        method("random_"),
        [(normal(2, 3, 4, 5), 1, 2), (normal(7), 1)],
        dtypes=ALL,
        errors=[(normal(3), 2, 1), (normal(3), 0)],
        inplace=True,
    ),
    *(
        Op(
            name,
            functional(name),
            [
                (normal(*shape), 0.5, False),
                (normal(*shape), 0.0, True),
                (normal(*shape), 1.0, True),
            ],
            errors=[(normal(*shape), 1.5), (normal(*shape), -0.5)],
        )
        for name, shape in [
            ("dropout", (3, 5)),
            ("dropout1d", (2, 3, 5)),
            ("dropout2d", (2, 3, 4, 5)),
            ("dropout3d", (2, 3, 2, 4, 5)),
            ("alpha_dropout", (3, 5)),
            ("feature_alpha_dropout", (2, 3, 5)),
        ]
    ),
    Op(
        "dropout.function",
        function("dropout"),
        [(normal(3, 5), 0.5, False), (normal(3, 5), 1.0, True)],
        errors=[(normal(3), 1.5, True)],
    ),
]
