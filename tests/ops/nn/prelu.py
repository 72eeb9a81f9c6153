"""PReLU."""

from ops import Op, functional, method, normal, sample, values

INF, NAN = float("inf"), float("nan")

OPS = [
    Op(
        "prelu",
        functional("prelu"),
        [
            (normal(2, 3, 5), normal(3)),
            (normal(2, 3, 2, 3), normal(3)),
            (normal(1, 2, 53), normal(2)),
            (normal(3, 19), normal(19)),
            (normal(3, 7), normal()),
            (normal(), normal(1)),
            sample(normal(37), weight=normal(1)),
            (values([[-2, 0, 5, -1], [-INF, INF, NAN, 0]]), values([3, -2, 0.5, 0])),
        ],
        errors=[
            (normal(2, 3, 4), normal(4)),
            (normal(3), normal(3)),
            (normal(), normal(2)),
            (normal(2, 3), normal(1, 3)),
            (normal(2, 3), normal(3, dtype="float64")),
            (normal(2, 3, dtype="int64"), normal(3, dtype="int64")),
        ],
    ),
    Op("Tensor.prelu", method("prelu"), [(normal(2, 3), normal(3))]),
]
