"""Layer, RMS, group and instance norm."""

from ops import Op, functional, normal, positive, sample

RUNNING = (normal(4, grad=False), positive(4, grad=False))

OPS = [
    Op(
        "layer_norm",
        functional("layer_norm"),
        [
            (normal(3, 37), (37,), normal(37), normal(37)),
            sample(normal(2, 3, 4, 5), (4, 5), normal(4, 5), eps=0.1),
            sample(normal(70, 5), [5], bias=normal(5)),
            (normal(130), (130,)),
        ],
        errors=[
            (normal(3, 4), (3,)),
            (normal(3, 4), ()),
            (normal(3, 4), (4,), normal(3)),
            (normal(3, 4), (4,), normal(4, dtype="float64")),
        ],
    ),
    Op(
        "rms_norm",
        functional("rms_norm"),
        [(normal(3, 37), (37,), normal(37)), sample(normal(2, 3, 4, 5), (4, 5), eps=0.1)],
        errors=[(normal(3, 4), (3,)), (normal(3, 4), (4,), normal(3))],
        skip=["strides"],  # contiguous, as layer_norm's result is
    ),
    Op(
        "group_norm",
        functional("group_norm"),
        [
            (normal(3, 6, 5, 4), 2, normal(6), normal(6)),
            (normal(2, 6, 9, 9), 3, normal(6), normal(6)),
            sample(normal(5, 12), 2, normal(12), eps=0.1),
            (normal(2, 4, 70), 4),
        ],
        errors=[
            (normal(2, 6, 3), 4),
            (normal(6), 2),
            (normal(4, 2, 0), 1),
            (normal(2, 6, 3), 2, normal(3)),
        ],
    ),
    Op(
        "instance_norm",
        functional("instance_norm"),
        [
            sample(normal(3, 4, 5, 6), weight=normal(4), bias=normal(4)),
            sample(normal(3, 4, 70), *RUNNING, momentum=0.3),
            sample(normal(3, 4, 7), *RUNNING, normal(4), use_input_stats=False),
        ],
        errors=[normal(2, 3, 1), sample(normal(2, 3, 4), use_input_stats=False)],
        # The running statistics are written to, and PyTorch refuses an empty batch.
        skip=["expanded", "degenerate"],
    ),
]
