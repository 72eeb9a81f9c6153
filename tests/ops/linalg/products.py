"""Products that are composed of others."""

from ops import ALL, FLOATS, Op, function, functional, method, normal, sample, values

DTYPES = (*FLOATS, "int64")
OPERANDS = {
    "addmm": (normal(3, 5), normal(3, 4), normal(4, 5)),
    "addmv": (normal(3), normal(3, 4), normal(4)),
    "addr": (normal(3, 5), normal(3), normal(5)),
    "addbmm": (normal(3, 5), normal(2, 3, 4), normal(2, 4, 5)),
    "baddbmm": (normal(2, 3, 5), normal(2, 3, 4), normal(2, 4, 5)),
}


def scaled(operands):
    return [operands, sample(*operands, beta=2, alpha=-3)]


def grouped(a, b, *ends, dtype="int32"):
    return sample(normal(*a), normal(*b), offs=values(ends, dtype=dtype))


def each_group(t, a, b, offs=None):
    """PyTorch's grouped_mm has no float64."""
    if offs is None:
        return a @ b
    ends = offs.tolist()
    cuts = list(enumerate(map(slice, [0, *ends], ends)))
    if b.dim() == 3:
        return t.cat([a[cut] @ b[i] for i, cut in cuts])
    if a.dim() == 3:
        return t.cat([a[i] @ b[:, cut] for i, cut in cuts], 1)
    return t.stack([a[:, cut] @ b[cut] for _, cut in cuts])


# PyTorch does not always refuse a target whose elements share memory.
OPS = [
    Op(
        "addbmm_.growing",
        lambda _, x, *rest: x.clone().addbmm_(*rest),
        [(normal(1), *OPERANDS["addbmm"][1:])],
        skip=["degenerate"],
    ),
    Op(
        "grouped_mm",
        functional("grouped_mm"),
        [
            grouped((16, 8), (3, 8, 24), 3, 3, 16),
            grouped((2, 8, 16), (16, 24), 8, 24),
            grouped((8, 24), (24, 16), 16, 24),
            (normal(2, 8, 16), normal(2, 16, 8)),
        ],
        ("float32", "float16", "bfloat16"),
        [
            grouped((16, 8), (2, 8, 8), 3, 16, dtype="int64"),
            grouped((16, 8), (2, 8, 8), 16),
            grouped((16, 8), (2, 16, 8), 3, 16),
            (normal(16, 8), normal(2, 8, 8)),
        ],
        definition=each_group,
        # PyTorch needs rows that are dense and aligned.
        skip=["degenerate", "transposed", "sliced", "padded", "expanded"],
    ),
    Op(
        "kron",
        function("kron"),
        [(normal(2, 3), normal(4, 5)), (normal(3), normal(2, 1, 4))],
        ALL,
        skip=["strides", "transposed"],  # PyTorch fails on one transposed operand
    ),
    Op(
        "inner",
        function("inner"),
        [(normal(2, 3, 7), normal(5, 7)), (normal(7), normal(2, 3, 7)), (normal(), normal(3))],
        DTYPES,
        [(normal(3), normal(4))],
    ),
    Op("ger", function("ger"), [(normal(3), normal(5))], DTYPES),
    *(
        Op(
            name,
            function(name),
            [*scaled(OPERANDS[name]), (normal(5), *OPERANDS[name][1:])],
            DTYPES,
            [(normal(7), *OPERANDS[name][1:])],
            skip=["strides"],
        )
        for name in ("addr", "addbmm")
    ),
    *(
        Op(
            f"{name}_",
            method(f"{name}_"),
            scaled(operands),
            DTYPES,
            inplace=True,
            skip=["expanded"],
        )
        for name, operands in OPERANDS.items()
    ),
]
