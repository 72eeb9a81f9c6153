"""Copies, fills and conversions."""

from ops import ALL, DEVICE, FLOATS, Op, method, normal, positive, sample, values

IMAGES = normal(2, 5, 3, 4)
FORMATS = [
    (IMAGES, "contiguous_format"),
    (IMAGES, "channels_last"),
    (normal(2, 3, 2, 3, 4), "channels_last_3d"),
]
WRONG_RANK = [(normal(2, 3), "channels_last"), (IMAGES, "channels_last_3d")]


def formatted(name):
    return lambda t, x, layout: getattr(x, name)(memory_format=getattr(t, layout))


def exact(name, call, samples, errors=(), dtypes=ALL, **options):
    return Op(name, call, samples, dtypes, errors, tolerance=0, **options)


def to_cpu(_, x):
    """Gives a clone, because the result is `x` itself only if that is on the CPU."""
    moved = x.cpu()
    return moved.clone(), moved.device.type, (moved is x) == (x.device.type == "cpu")


OPS = [
    exact(
        "copy_",
        method("copy_"),
        [
            (normal(3, 37), normal(3, 37)),
            (IMAGES, normal(5, 1, 1)),
            (normal(7), normal()),
            (normal(4, 9), positive(4, 9, dtype="float64")),
            (normal(4, 9), normal(9, dtype="int16")),
        ],
        [(normal(3), normal(4)), (normal(3), normal(2, 3))],
        inplace=True,
    ),
    exact(
        "fill_",
        method("fill_"),
        [(IMAGES, 3), (normal(37), 2.5), (normal(3, 4), normal())],
        [(normal(3), normal(3))],
        inplace=True,
    ),
    exact("zero_", method("zero_"), [IMAGES, normal(37)], inplace=True),
    exact("clone", method("clone"), [IMAGES, normal(3, 37)]),
    exact("clone.format", formatted("clone"), [*FORMATS, (IMAGES, "preserve_format")], WRONG_RANK),
    exact("contiguous", method("contiguous"), [IMAGES, normal(35, 37)]),
    exact("contiguous.format", formatted("contiguous"), FORMATS, WRONG_RANK),
    exact("is_contiguous", formatted("is_contiguous"), FORMATS + WRONG_RANK),
    exact(
        "to",
        lambda t, x, dtype, **options: x.to(getattr(t, dtype), **options),
        [(positive(3, 37), dtype) for dtype in ALL] + [sample(IMAGES, "float32", copy=True)],
        skip=["finite_differences"],  # a narrower result is a step function
    ),
    exact(
        "to.special",
        lambda t, x, dtype: x.to(getattr(t, dtype)),
        [
            (
                values(
                    [
                        0.0,
                        -0.0,
                        1e-7,
                        6e-5,
                        1.00390625,
                        65519,
                        65520,
                        1e38,
                        float("inf"),
                        float("nan"),
                    ],
                    grad=False,
                ),
                dtype,
            )
            for dtype in (*FLOATS, "bool")
        ],
        dtypes=("float32", "float64"),
    ),
    exact("to.device", method("to"), [(IMAGES, DEVICE)]),
    exact("to.tensor", method("to"), [(IMAGES, normal(1, dtype="float64", grad=False))]),
    *(
        exact(name, method(name), [positive(7)], dtypes=("float32", "int64"))
        for name in (
            "float",
            "double",
            "half",
            "bfloat16",
            "long",
            "int",
            "short",
            "char",
            "byte",
            "bool",
        )
    ),
    exact("item", method("item"), [normal(1, 1), normal()], [normal(2), normal(0)]),
    exact("tolist", method("tolist"), [normal(2, 3), normal(), normal(2, 0)]),
    exact("type_as", method("type_as"), [(IMAGES, normal(1, dtype="float64", grad=False))]),
    exact("cpu", to_cpu, [IMAGES]),
]
