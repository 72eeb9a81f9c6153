"""Sampling on a grid."""

from itertools import product

from ops import WIDE_FLOATS, Op, function, functional, normal, uniform, values

IMAGE, VOLUME = normal(2, 3, 5, 7), normal(2, 2, 3, 4, 5)
PLANE, SPACE = uniform(2, 3, 7, 2, low=-1.6, high=1.6), uniform(2, 2, 3, 3, 3, low=-1.6, high=1.6)
# Far outside, on the edges, and between two elements.
MARKS = values([[[[-1, 1], [0, 0.25], [7.3, -9.1], [1, -0.5], [0.75, -0.75]]]], grad=False)
PADDINGS = ("zeros", "border", "reflection")


def sampling(mode, *pairs, **options):
    pairs = (*pairs, (normal(1, 2, 4, 4), MARKS), (normal(2, 1, 1, 2), PLANE))
    samples = [
        (*pair, mode, padding, corners)
        for pair, padding, corners in product(pairs, PADDINGS, (False, True))
    ]
    # PyTorch finds positions in 16 bits for a 16-bit grid.
    return Op(f"grid_sample.{mode}", functional("grid_sample"), samples, WIDE_FLOATS, **options)


OPS = [
    sampling(
        "bilinear",
        (IMAGE, PLANE),
        (VOLUME, SPACE),
        errors=[
            (IMAGE, SPACE, "bilinear", "zeros", False),
            (normal(3, 3, 5, 7), PLANE, "bilinear", "zeros", False),
            (normal(2, 3, 0, 7), PLANE, "bilinear", "zeros", False),
            (IMAGE, normal(2, 3, 7, 2, dtype="float64"), "bilinear", "zeros", False),
            (IMAGE, PLANE, "area", "zeros", False),
            (IMAGE, PLANE, "bilinear", "wrap", False),
        ],
    ),
    sampling("nearest", (IMAGE, PLANE), (VOLUME, SPACE)),
    sampling("bicubic", (IMAGE, PLANE)),
    *(
        Op(name, function(name), [(*pair, 0, 2, True), (*pair, 1, 1, False)], WIDE_FLOATS)
        for name, pair in [
            ("grid_sampler", (IMAGE, PLANE)),
            ("grid_sampler_2d", (IMAGE, PLANE)),
            ("grid_sampler_3d", (VOLUME, SPACE)),
        ]
    ),
    Op(
        "affine_grid",
        functional("affine_grid"),
        [
            (theta, size, corners)
            for theta, size in [
                (normal(2, 2, 3), (2, 3, 5, 19)),
                (normal(1, 3, 4), (1, 1, 2, 3, 4)),
            ]
            for corners in (False, True)
        ]
        + [(normal(1, 2, 3), (1, 1, 1, 3), False)],
        errors=[
            (normal(2, 3, 3), (2, 3, 5, 7), False),
            (normal(2, 2, 3), (2, 3, 5), False),
            (normal(2, 2, 3), (2, 3, 0, 7), False),
            (normal(2, 2, 3), (3, 3, 5, 7), False),
        ],
    ),
]
