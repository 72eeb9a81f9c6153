"""Random ops, where their values are certain. test_random.py checks the distributions."""

from ops import ALL, DEVICE, DTYPE, NUMBERS, Op, function, functional, method, normal, sample

INF, NAN = float("inf"), float("nan")


def is_finite(name):
    return lambda t, *args, **kwargs: getattr(t, name)(*args, **kwargs).isfinite()


def made(*args):
    return sample(*args, dtype=DTYPE, device=DEVICE)


OPS = [
    *(
        Op(name, is_finite(name), [made(3, 5), made((2, 0)), made(())], errors=[made(2, -1)])
        for name in ("rand", "randn")
    ),
    *(Op(name, is_finite(name), [normal(2, 3, 4, 5)]) for name in ("rand_like", "randn_like")),
    Op(
        "randint",
        function("randint"),
        [made(1, 2, (3, 5)), made(1, (70,)), made(1, ())],
        dtypes=ALL,
        errors=[made(3, 3, (2,)), made(0, (2,)), made(2, (-1,))],
    ),
    Op(
        "randint_like",
        function("randint_like"),
        [(normal(2, 3, 4, 5), 1, 2), (normal(7), 1)],
        dtypes=ALL,
        errors=[(normal(3), 2, 1)],
    ),
    Op("randperm", function("randperm"), [made(1), made(0)], dtypes=NUMBERS, errors=[made(-1)]),
    Op(
        "uniform_",
        method("uniform_"),
        [(normal(2, 3, 4, 5), 1.5, 1.5)],
        errors=[(normal(3), 1, 0), (normal(3), 0, INF), (normal(3), NAN, 1)],
        inplace=True,
    ),
    Op(
        "normal_",
        method("normal_"),
        [(normal(2, 3, 4, 5), 1.5, 0)],
        errors=[(normal(3), 0, -1), (normal(3), 0, NAN)],
        inplace=True,
    ),
    *(
        Op(
            f"rrelu.{form}",
            call,
            [(normal(3, 37), 0.25, 0.25, True), (normal(3, 37), 0.1, 0.4, False)],
            errors=[(normal(3), 0.5, 0.1, True)],
            inplace=form == "inplace",
        )
        for form, call in [
            ("function", function("rrelu")),
            ("functional", functional("rrelu")),
            ("inplace", function("rrelu_")),
        ]
    ),
    Op(
        "gumbel_softmax",
        lambda t, x: t.nn.functional.gumbel_softmax(x, 0.5, True).round().sum(-1),
        [normal(3, 7)],
        skip=["gradients"],
    ),
]
