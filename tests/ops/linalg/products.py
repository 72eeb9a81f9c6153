"""Products that are composed of others."""

from ops import ALL, FLOATS, Op, function, method, normal, sample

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


# PyTorch does not always refuse a target whose elements share memory.
OPS = [
    Op(
        "addbmm_.growing",
        lambda _, x, *rest: x.clone().addbmm_(*rest),
        [(normal(1), *OPERANDS["addbmm"][1:])],
        skip=["degenerate"],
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
