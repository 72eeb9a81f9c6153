"""Losses."""

from ops import Op, functional, indices, normal, positive, sample, uniform, values


def labels(*data):
    return values(data, dtype="int64")


def class_weight(count):
    return positive(count, grad=False)


def probabilities(*shape):
    return uniform(*shape, low=0, high=0.4)


def nll_loss(t, input, *args, **options):
    # PyTorch's gradient fails on a transposed image.
    input = input.contiguous() if t.__name__ == "torch" else input
    return t.nn.functional.nll_loss(input, *args, **options)


LABEL_SAMPLES = [
    (normal(19, 10), indices(19, high=10)),
    sample(normal(9, 3), indices(9, high=3), class_weight(3), ignore_index=1),
    sample(normal(9, 3), indices(9, high=3, low=-1), ignore_index=-1, reduction="none"),
    sample(normal(2, 3, 4, 5), indices(2, 4, 5, high=3), class_weight(3), reduction="sum"),
    sample(normal(2, 3, 7), indices(2, 7, high=3), ignore_index=0, reduction="none"),
    sample(normal(5), indices(high=5), reduction="none"),
    (normal(2, 3, grad=False), labels(-100, -100)),
]
LABEL_ERRORS = [
    (normal(2, 3), labels(0, 3)),
    sample(normal(2, 3), labels(0, -1), reduction="none"),
    (normal(2, 3), labels(0, 1, 2)),
    (normal(2, 3), indices(2, 2, high=3)),
    (normal(2, 3, 4), indices(2, 5, high=3)),
    (normal(2, 3), indices(2, high=3, dtype="int32")),
    (normal(2, 3), labels(0, 1), class_weight(4)),
    (normal(2, 3), labels(0, 1), positive(3, dtype="float64")),
    sample(normal(2, 3), labels(0, 1), reduction="average"),
]

OPS = [
    Op("nll_loss", nll_loss, LABEL_SAMPLES, errors=LABEL_ERRORS),
    Op(
        "cross_entropy",
        functional("cross_entropy"),
        [
            *LABEL_SAMPLES,
            sample(
                normal(9, 3),
                indices(9, high=3),
                class_weight(3),
                ignore_index=1,
                label_smoothing=0.2,
            ),
            sample(normal(2, 3, 7), indices(2, 7, high=3), reduction="none", label_smoothing=0.1),
            sample(normal(5), indices(high=5), reduction="sum", label_smoothing=1.0),
        ],
        errors=[*LABEL_ERRORS, sample(normal(2, 3), labels(0, 1), label_smoothing=1.5)],
    ),
    Op(
        "cross_entropy_of_probabilities",
        functional("cross_entropy"),
        [
            (normal(6, 5), probabilities(6, 5)),
            sample(normal(2, 3, 4), probabilities(2, 3, 4), positive(3), label_smoothing=0.1),
            sample(normal(4, 3), probabilities(4, 3), reduction="none"),
            sample(normal(5), probabilities(5), positive(5), reduction="sum"),
        ],
        errors=[
            sample(normal(2, 3), probabilities(2, 3), ignore_index=1),
            (normal(2, 3), indices(2, 3, high=2)),
        ],
    ),
    Op(
        "mse_loss",
        functional("mse_loss"),
        [
            (normal(3, 19), normal(3, 19)),
            sample(normal(3, 5), normal(3, 5), reduction="none"),
            sample(normal(7), normal(7), reduction="sum"),
            sample(normal(7), normal(7), weight=positive(7)),
        ],
        errors=[(normal(3), normal(4)), sample(normal(3), normal(3), reduction="average")],
    ),
]
