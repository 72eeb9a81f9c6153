"""Batch normalization."""

from ops import Op, functional, normal, positive, sample


def running(channels):
    return normal(channels, grad=False), positive(channels, grad=False)


OPS = [
    Op(
        "batch_norm",
        functional("batch_norm"),
        [
            sample(normal(4, 3, 5, 7), None, None, normal(3), normal(3), training=True),
            sample(normal(4, 3, 5, 7), *running(3), normal(3), normal(3)),
            sample(normal(9, 19), None, None, training=True, eps=0.1),
            sample(normal(2, 2, 3, 2, 3), *running(2), normal(2)),
        ],
        errors=[
            sample(normal(1, 3), None, None, training=True),
            sample(normal(4, 3), None, None),
            sample(normal(4, 3), *running(2), training=True),
            sample(normal(4, 3), *running(3), normal(4), training=True),
            sample(normal(4, 3), *running(3), None, normal(3, dtype="float64"), training=True),
            sample(normal(4, 3), normal(3), None, training=True),
            sample(normal(4), None, None, training=True),
        ],
        tolerance=2,
    ),
    Op(
        "batch_norm_that_tracks",
        functional("batch_norm"),
        [
            sample(normal(4, 3, 5, 7), *running(3), normal(3), normal(3), training=True),
            sample(normal(3, 2, 5), *running(2), None, normal(2), True, 0.7),
        ],
        tolerance=2,
        # PyTorch writes several statistics to one element, and steppe refuses to.
        skip={"expanded"},
    ),
]
