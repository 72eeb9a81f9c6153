"""Between an image and its patches."""

from ops import FLOATS, Op, functional, normal

IMAGE = normal(2, 3, 6, 7)

OPS = [
    Op(
        "im2col",
        functional("unfold"),
        [
            (IMAGE, 3, 1, 1),
            (IMAGE, (2, 3), (2, 1), (0, 2), (1, 2)),
            (IMAGE, 2, 1, 0, 2),
            (normal(2, 9, 11), 3, 2, 1, 3),
            (normal(1, 2, 4, 4), 4),
        ],
        (*FLOATS, "bool"),
        [(IMAGE, 7), (IMAGE, 0), (IMAGE, 2, 0), (IMAGE, 2, 1, -1), (normal(1, 1, 1, 6, 7), 2)],
    ),
    Op(
        "col2im",
        functional("fold"),
        [
            (normal(2, 18, 42), (6, 7), 3, 1, 1),
            (normal(2, 6, 20), (6, 7), (2, 3), (2, 1), (0, 2), (1, 2)),
            (normal(8, 9), (6, 7), 2, 1, 0, 2),
            (normal(1, 9, 9), (9, 11), 3, 2, 1, 3),
        ],
        errors=[(normal(2, 18, 41), (6, 7), 3, 1, 1), (normal(2, 17, 42), (6, 7), 3, 1, 1)],
    ),
]
