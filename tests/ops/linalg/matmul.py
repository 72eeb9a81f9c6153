"""Matrix products."""

from ops import NUMBERS, Op, function, functional, normal, sample, values


def pairs(*shapes):
    return [(normal(*left), normal(*right)) for left, right in shapes]


OPS = [
    Op(
        "matmul",
        lambda _, a, b: a @ b,
        pairs(
            ((5, 7), (7, 19)),
            ((7,), (7,)),
            ((7,), (7, 3)),
            ((3, 17), (17,)),
            ((4,), (2, 4, 3)),
            ((2, 3, 4), (4,)),
            ((2, 3, 4), (4, 5)),
            ((3, 4), (2, 4, 5)),
            ((2, 1, 3, 4), (3, 4, 2)),
            ((3, 0), (0, 4)),
            ((0, 3, 4), (4, 2)),
        ),
        dtypes=NUMBERS,
        errors=[
            *pairs(((2, 3), (4, 2)), ((0, 3), (4, 2)), ((), (3,)), ((2, 3, 4), (3, 4, 2))),
            (normal(2, 3), normal(3, 2, dtype="float64")),
        ],
    ),
    Op(
        "mm",
        function("mm"),
        pairs(((9, 4), (4, 3))),
        errors=pairs(((3,), (3, 2)), ((2, 2, 3), (3, 2)), ((2, 3), (2, 3))),
    ),
    Op(
        "bmm",
        function("bmm"),
        pairs(((3, 2, 5), (3, 5, 4))),
        errors=pairs(((1, 2, 3), (2, 3, 2)), ((2, 3), (3, 2))),
    ),
    Op(
        "mv",
        function("mv"),
        pairs(((6, 18), (18,))),
        errors=pairs(((2, 3), (2,)), ((2, 3), (3, 1))),
    ),
    Op(
        "dot",
        function("dot"),
        pairs(((37,), (37,))),
        dtypes=NUMBERS,
        errors=pairs(((2,), (3,)), ((1, 3), (3,))),
    ),
    Op(
        "outer",
        function("outer"),
        [(normal(3), normal(5)), (normal(3), normal(2, dtype="float64"))],
        errors=pairs(((2, 1), (3,))),
    ),
    Op(
        "addmm",
        function("addmm"),
        [
            (normal(3, 5), normal(3, 4), normal(4, 5)),
            sample(normal(5), normal(3, 4), normal(4, 5), beta=-2, alpha=3),
            sample(normal(3, 1), normal(3, 0), normal(0, 5), beta=2),
            sample(normal(), normal(3, 4), normal(4, 1), alpha=2),
        ],
        dtypes=NUMBERS,
        errors=[
            (normal(4), normal(3, 4), normal(4, 5)),
            (normal(2, 3, 5), normal(3, 4), normal(4, 5)),
            (normal(5, dtype="float64"), normal(3, 4), normal(4, 5)),
        ],
    ),
    Op(
        "addmm_without_input",
        function("addmm"),
        [sample(values([float("nan"), 1.0]), normal(3, 4), normal(4, 2), beta=0)],
    ),
    Op(
        "addmv",
        function("addmv"),
        [
            (normal(3), normal(3, 19), normal(19)),
            sample(normal(1), normal(5, 4), normal(4), beta=-2, alpha=3),
            sample(normal(), normal(5, 4), normal(4), beta=0),
        ],
        dtypes=NUMBERS,
        errors=[
            (normal(4), normal(3, 4), normal(4)),
            (normal(3, 1), normal(3, 4), normal(4)),
            (normal(3), normal(3, 4), normal(3)),
            (normal(3), normal(3, 4), normal(4, 1)),
        ],
    ),
    Op(
        "baddbmm",
        function("baddbmm"),
        [
            (normal(2, 3, 5), normal(2, 3, 4), normal(2, 4, 5)),
            sample(normal(5), normal(2, 3, 4), normal(2, 4, 5), beta=-2, alpha=3),
            sample(normal(2, 1, 1), normal(2, 3, 4), normal(2, 4, 5), alpha=2),
        ],
        dtypes=NUMBERS,
        errors=[
            (normal(4), normal(2, 3, 4), normal(2, 4, 5)),
            (normal(5), normal(1, 3, 4), normal(2, 4, 5)),
            (normal(5), normal(2, 3, 4), normal(2, 3, 5)),
        ],
    ),
    Op(
        "linear",
        functional("linear"),
        [
            (normal(4, 6), normal(10, 6), normal(10)),
            (normal(2, 3, 6), normal(5, 6), normal(5)),
            (normal(6), normal(5, 6), normal(5)),
            (normal(4, 6), normal(5, 6)),
            (normal(4, 6), normal(6)),
        ],
        errors=[
            (normal(4, 6), normal(6, 5)),
            (normal(4, 6), normal(5, 6), normal(4)),
            (normal(4, 6), normal(2, 5, 6)),
            (normal(4, 6), normal(5, 6, dtype="float64")),
        ],
    ),
    Op(
        "matmul.function",
        function("matmul"),
        [(normal(2, 3, 4), normal(4, 5))],
        errors=[(normal(3), normal(4))],
    ),
]
