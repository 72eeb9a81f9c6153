"""Convolutions."""

from ops import Op, functional, normal, sample

IMAGE, FILTERS, SPREADERS = normal(1, 4, 5, 5), normal(6, 4, 3, 3), normal(4, 6, 3, 3)

OPS = [
    Op(
        "conv1d",
        functional("conv1d"),
        [
            (normal(2, 3, 9), normal(4, 3, 3), normal(4)),
            sample(normal(4, 11), normal(6, 2, 2), stride=3, padding=2, dilation=2, groups=2),
            sample(normal(1, 2, 6), normal(3, 2, 3), padding="same", dilation=2),
        ],
        errors=[(IMAGE, FILTERS), (normal(1, 2, 2), normal(3, 2, 3))],
    ),
    Op(
        "conv2d",
        functional("conv2d"),
        [
            sample(normal(2, 3, 5, 4), normal(4, 3, 3, 3), normal(4), padding=1),
            sample(
                normal(1, 4, 6, 5), normal(4, 1, 3, 2), stride=(2, 1), dilation=(1, 2), groups=4
            ),
            sample(normal(2, 3, 2, 3), normal(2, 3, 1, 1), normal(2), padding="valid"),
            (normal(2, 1, 5, 4), normal(3, 1, 2, 4)),
            sample(normal(2, 5, 5), normal(3, 2, 3, 3), stride=2),
        ],
        errors=[
            sample(IMAGE, FILTERS, stride=0),
            sample(IMAGE, FILTERS, stride=(1, 1, 1)),
            sample(IMAGE, FILTERS, padding=-1),
            sample(IMAGE, FILTERS, padding="full"),
            sample(IMAGE, FILTERS, padding="same", stride=2),
            sample(IMAGE, FILTERS, dilation=0),
            sample(IMAGE, FILTERS, dilation=3),
            sample(IMAGE, FILTERS, groups=0),
            sample(IMAGE, FILTERS, groups=2),
            sample(IMAGE, normal(6, 1, 3, 3), groups=4),
            sample(IMAGE, normal(6, 4, 6, 6), stride=2),
            (IMAGE, FILTERS, normal(5)),
            (IMAGE, normal(6, 4, 3)),
            (IMAGE, normal(6, 4, 3, 3, dtype="float64")),
            (normal(5, 5), FILTERS),
        ],
    ),
    Op(
        "conv3d",
        functional("conv3d"),
        [
            sample(normal(2, 2, 3, 4, 3), normal(3, 2, 2, 3, 1), normal(3), padding=(1, 0, 1)),
            sample(normal(2, 4, 3, 5), normal(2, 1, 2, 2, 2), stride=2, groups=2),
        ],
        errors=[(IMAGE, FILTERS)],
        # PyTorch keeps a volume channels-last only for some dtypes and sizes; steppe always does.
        skip={"strides"},
    ),
    Op(
        "conv_transpose1d",
        functional("conv_transpose1d"),
        [
            (normal(2, 3, 7), normal(3, 4, 3), normal(4)),
            sample(normal(4, 5), normal(4, 3, 2), normal(6), 3, 2, 2, groups=2, dilation=2),
            sample(normal(1, 2, 4), normal(2, 3, 3), output_padding=2, dilation=3),
            sample(normal(2, 2, 2), normal(2, 3, 4), stride=3, output_padding=1),
        ],
        errors=[(IMAGE, normal(4, 6, 3, 3)), sample(normal(1, 2, 3), normal(2, 3, 2), padding=2)],
    ),
    Op(
        "conv_transpose2d",
        functional("conv_transpose2d"),
        [
            sample(normal(2, 3, 4, 3), normal(3, 4, 4, 4), normal(4), stride=2, padding=1),
            sample(normal(1, 4, 3, 2), normal(4, 1, 3, 2), None, (2, 3), (0, 1), (1, 2), groups=4),
            sample(normal(2, 3, 2, 3), normal(3, 2, 1, 1), normal(2), stride=2),
            (normal(2, 5, 1, 1), normal(5, 3, 4, 4)),
            sample(normal(2, 5, 5), normal(2, 3, 3, 3), padding=(3, 1), dilation=(1, 2)),
        ],
        errors=[
            (IMAGE, FILTERS),
            sample(IMAGE, SPREADERS, stride=0),
            sample(IMAGE, SPREADERS, padding=-1),
            sample(IMAGE, SPREADERS, padding=4),
            sample(IMAGE, SPREADERS, padding="same"),
            sample(IMAGE, SPREADERS, output_padding=1),
            sample(IMAGE, SPREADERS, stride=2, output_padding=-1),
            sample(IMAGE, SPREADERS, stride=2, output_padding=(1, 1, 1)),
            sample(IMAGE, SPREADERS, groups=3),
            (IMAGE, SPREADERS, normal(4)),
            (IMAGE, normal(4, 6, 3, 3, dtype="float64")),
        ],
    ),
    Op(
        "conv_transpose3d",
        functional("conv_transpose3d"),
        [
            sample(normal(2, 2, 3, 2, 3), normal(2, 3, 2, 3, 1), normal(3), padding=(1, 0, 1)),
            sample(normal(2, 2, 3, 2), normal(2, 1, 2, 2, 2), stride=2, output_padding=1, groups=2),
        ],
        errors=[(IMAGE, SPREADERS)],
        skip={"strides"},  # as for conv3d
    ),
]
