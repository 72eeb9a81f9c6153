"""Activations, and distances between vectors."""

import math

from ops import FLOATS, NUMBERS, Op, function, functional, normal, sample, uniform, values

KINKS = values([-6.0, -3, -1, -0.5, 0, 0.5, 1, 3, 6])
FAR = values([-1e4, -200.0, -90, -30, -19.5, 19.5, 20.5, 30, 90, 200, 1e4])
NAN = values([math.nan, 1.0], grad=False)


def wide(*shape):
    return uniform(*shape, low=-7, high=7)


def activation(name, settings=((),), inplace=True, **options):
    """The records of `name` under each of its settings, and of its form in place."""
    inputs = [wide(3, 37), wide(2, 5, 3, 4), KINKS]
    samples = [(x, *setting) for setting in settings for x in inputs]
    extremes = [(x, *setting) for setting in settings for x in (FAR, NAN)]
    call = functional(name)

    def overwrite(t, *args):
        return call(t, *args, inplace=True)

    records = [
        Op(name, call, samples, **options),
        Op(f"{name}.extremes", call, extremes, ("float32", "float64"), skip=["degenerate"]),
    ]
    if inplace:
        records.append(Op(f"{name}.inplace", overwrite, samples, inplace=True, **options))
    return records


def gelu_tanh(t, x):
    return t.nn.functional.gelu(x, approximate="tanh")


def gelu_by_definition(t, x):
    return x * t.erfc(x * -math.sqrt(0.5)) / 2


def gelu_tanh_by_definition(t, x):
    return x * t.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def hardsigmoid_by_definition(t, x):
    F = t.nn.functional
    return F.relu6(x + 3) / 6 if t.__name__ == "torch" else F.hardsigmoid(x)


def leaky_relu_falling(t, x):
    # In place, PyTorch has no gradient for a negative slope.
    return t.nn.functional.leaky_relu(x.clone(), -0.5, inplace=t.__name__ != "torch")


OPS = [
    Op("relu.functional", functional("relu"), [wide(3, 37)], tolerance=0),
    Op(
        "relu.inplace_flag", lambda t, x: t.nn.functional.relu(x, True), [wide(3, 37)], inplace=True
    ),
    *activation("relu6", dtypes=NUMBERS, tolerance=0),
    *activation("leaky_relu", [(), (0.2,), (0.0,), (3.0,)]),
    Op("leaky_relu.falling", leaky_relu_falling, [wide(3, 37)], skip=["strides"]),
    *activation("hardtanh", [(), (-0.5, 3.0)], errors=[(wide(3), 1.0, 0.0)]),
    # PyTorch lets this one write to an expanded tensor.
    *activation("threshold", [(1, 5), (-0.5, -2.5)], skip=["expanded"]),
    *activation("elu", [(), (0.3,)]),
    *activation("celu", [(), (2.5,)], errors=[(wide(3), 0.0)]),
    *(op for name in ("selu", "silu", "mish") for op in activation(name)),
    *activation("hardswish"),
    # PyTorch's slope is 1 / 6 in float32, whatever the dtype.
    *activation("hardsigmoid", dtypes=("float32", "float16", "bfloat16")),
    Op("hardsigmoid.float64", hardsigmoid_by_definition, [wide(3, 37), KINKS], ["float64"]),
    # In the lower tail PyTorch takes 1 + erf or 1 + tanh, which cancel.
    *activation(
        "gelu",
        inplace=False,
        errors=[sample(wide(3), approximate="erf")],
        definition=gelu_by_definition,
    ),
    Op(
        "gelu.tanh",
        gelu_tanh,
        [wide(3, 37), wide(2, 5, 3, 4), KINKS, FAR],
        definition=gelu_tanh_by_definition,
    ),
    *activation("softplus", [(), (2.5,), (-0.5, 2.25)], inplace=False),
    *activation("logsigmoid", inplace=False, errors=[normal(3, dtype="int64")]),
    *(op for name in ("softsign", "tanhshrink") for op in activation(name, inplace=False)),
    *activation("hardshrink", [(), (3.0,)], inplace=False),
    *activation("softshrink", [(), (3.0,)], inplace=False, errors=[(wide(3), -1.0)]),
    Op(
        "glu",
        functional("glu"),
        [wide(3, 38), (wide(2, 4, 3, 5), 1)],
        errors=[wide(3), (wide(4), 1)],
    ),
    Op("softmin", functional("softmin"), [(normal(3, 37), -1), (normal(4, 5, 3), 1)]),
    Op(
        "normalize",
        functional("normalize"),
        [
            normal(3, 37),
            sample(normal(2, 5, 3), p=1, dim=-1),
            sample(normal(2, 5, 3), p=3.0, dim=(0, 2)),
            sample(values([[0.0, 0], [3, 4]]), eps=0.5),
        ],
        FLOATS,
    ),
    Op(
        "cosine_similarity",
        functional("cosine_similarity"),
        [
            (normal(3, 37), normal(3, 37)),
            (normal(4, 1, 5), normal(3, 5), -1),
            (normal(4, 5), normal(4, 1)),
            sample(values([[0.0, 0], [3, 4]], grad=False), normal(2, 2), eps=0.01),
        ],
        errors=[(normal(2, 3), normal(2, 4)), (normal(3), normal(3))],
    ),
    Op(
        "pairwise_distance",
        functional("pairwise_distance"),
        [(normal(3, 37), normal(3, 37)), sample(normal(4, 5), normal(5), 1.0, 0.1, True)],
        errors=[(normal(2, 3), normal(2, 4))],
    ),
    Op("selu.function", function("selu"), [wide(3, 37)]),
    *(
        Op(name, functional(name), [(wide(3, 37), *setting)], inplace=True, skip=skip)
        for name, setting, skip in [
            ("selu_", (), []),
            ("elu_", (0.3,), []),
            ("celu_", (2.5,), []),
            ("leaky_relu_", (0.2,), []),
            ("hardtanh_", (-0.5, 3.0), []),
            ("threshold_", (1, 5), ["expanded"]),
        ]
    ),
]
