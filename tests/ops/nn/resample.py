"""Interpolation and pixel shuffles."""

from ops import ALL, WIDE_FLOATS, Op, functional, normal, sample

LINE, IMAGE, VOLUME = normal(2, 3, 7), normal(2, 3, 5, 7), normal(2, 2, 3, 4, 5)
RESIZES = [
    {"scale_factor": 2},
    {"size": 4},
    {"scale_factor": 1.7},
    {"scale_factor": 0.6, "recompute_scale_factor": True},
    {"size": 1},
]


def interpolation(mode, *inputs, variants=({},), **options):
    samples = [
        sample(x, mode=mode, **resize, **variant)
        for variant in variants
        for x in inputs
        for resize in [*RESIZES, {"size": x.shape[2:]}, {"size": (9, 2, 5)[: len(x.shape) - 2]}]
    ]
    return Op(f"interpolate.{mode}", functional("interpolate"), samples, **options)


CORNERS = ({}, {"align_corners": True})

OPS = [
    interpolation(
        "nearest",
        IMAGE,
        LINE,
        VOLUME,
        errors=[
            IMAGE,
            (IMAGE, 4, 2.0),
            (IMAGE, (4, 4, 4)),
            (IMAGE, 0),
            (normal(3, 4), 2),
            sample(IMAGE, scale_factor=(2.0,)),
            sample(IMAGE, 4, align_corners=False),
            sample(IMAGE, 4, mode="linear"),
            sample(IMAGE, 4, mode="sharp"),
        ],
        tolerance=0,
    ),
    interpolation("nearest-exact", IMAGE, LINE, tolerance=0),
    interpolation("area", IMAGE, LINE),
    interpolation("linear", LINE, variants=CORNERS),
    interpolation("bilinear", IMAGE, variants=CORNERS),
    interpolation("trilinear", VOLUME, variants=CORNERS),
    # PyTorch's cubic weights cancel, which leaves its float64 twice as far from exact as ours.
    interpolation("bicubic", IMAGE, variants=CORNERS, tolerance=2),
    Op(
        "interpolate.factor_that_keeps_the_size",
        functional("interpolate"),
        [
            *(
                sample(IMAGE, scale_factor=factors, mode=mode, **variant)
                for factors in [(1.19, 1.7), (0.7, 1.13), (1.0, 1.7)]
                for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
                for variant in (CORNERS if mode.startswith("bi") else [{}])
            ),
            sample(LINE, scale_factor=1.13, mode="nearest-exact"),
            sample(VOLUME, scale_factor=(2.0, 1.24, 1.19), mode="nearest-exact"),
        ],
        tolerance=2,  # as for bicubic
    ),
    Op(
        "pixel_shuffle",
        functional("pixel_shuffle"),
        [(normal(2, 8, 3, 5), 2), (normal(9, 2, 3), 3), (normal(2, 3, 2, 2), 1)],
        ALL,
        [(normal(1, 6, 2, 2), 2), (normal(4, 2), 2), (normal(4, 2, 2), 0)],
        skip=["degenerate"],  # PyTorch has no gradient for an empty batch
        tolerance=0,
    ),
    Op(
        "pixel_unshuffle",
        functional("pixel_unshuffle"),
        [(normal(2, 3, 4, 6), 2), (normal(2, 6, 3), 3)],
        ALL,
        [(normal(1, 2, 3, 4), 2)],
        skip=["degenerate"],  # as above
        tolerance=0,
    ),
    Op(
        "interpolate.antialias",
        functional("interpolate"),
        [
            sample(normal(2, 3, 13, 21), mode=mode, antialias=True, **resize)
            for mode in ("bilinear", "bicubic", "lanczos")
            for resize in [*RESIZES, {"size": (13, 21)}, {"size": (20, 5)}]
        ],
        (*WIDE_FLOATS, "uint8"),
        [
            sample(IMAGE, 4, antialias=True),
            sample(IMAGE, 4, mode="lanczos"),
            sample(LINE, 4, mode="linear", antialias=True),
        ],
        tolerance=2,  # as for bicubic
    ),
    Op(
        "interpolate.inter-area",
        functional("interpolate"),
        [sample(IMAGE, mode="inter-area", **resize) for resize in [*RESIZES, {"size": (9, 2)}]],
        WIDE_FLOATS,
        skip=["gradients"],  # PyTorch has none
    ),
    *(
        Op(
            name,
            functional(name),
            [(normal(2, 6, 3, 5), 2), (normal(2, 6, 7), 3), (normal(1, 4, 2, 2, 3), 4)],
            errors=[(IMAGE, 2), (IMAGE, 0), (normal(2, 4), 2)],
            tolerance=0,
            # PyTorch gives an empty input back unchecked, and its native form has no gradient.
            skip=["degenerate", *["gradients"] * name.startswith("native")],
        )
        for name in ("channel_shuffle", "native_channel_shuffle")
    ),
]
