"""Losses of sequences of labels, of several labels, and of margins between classes."""

import warnings

from ops import WIDE_FLOATS, Op, functional, indices, normal, positive, sample, uniform, values

REDUCTIONS = ("mean", "sum", "none")


def whole(data):
    return values(data, dtype="int64")


def ctc_of_logits(t, logits, *args, **options):
    return t.nn.functional.ctc_loss(logits.log_softmax(-1), *args, **options)


def in_chunks(t, x, table, target, bias, weight=None, **options):
    """PyTorch's plain form stands for both, since its chunked one has fewer gradients."""
    chunks = None if t.__name__ == "torch" else t.nn.LinearCrossEntropyOptions(batch_chunk_size=3)
    with warnings.catch_warnings(action="ignore"):
        return t.nn.functional.linear_cross_entropy(
            x, table, target, linear_bias=bias, weight=weight, options=chunks, **options
        )


LOGITS, WORDS = normal(14, 3, 5), indices(3, 6, low=1, high=5)
SCORES, LABELS = normal(4, 19), indices(4, high=19)
SETS = whole([[3, 0, -1, 1], [-1, 2, 2, 0], [1, 1, 2, -1], [0, 1, 2, 3]])

OPS = [
    Op(
        "ctc_loss",
        ctc_of_logits,
        [
            *(
                sample(LOGITS, WORDS, whole([14, 12, 9]), whole([6, 0, 3]), reduction=reduction)
                for reduction in REDUCTIONS
            ),
            sample(LOGITS, indices(7, high=4, dtype="int32"), (14, 9, 5), (4, 1, 2), blank=4),
            sample(LOGITS, WORDS, (14, 2, 0), (6, 5, 0), reduction="none", zero_infinity=True),
            sample(normal(9, 20), indices(3, low=1, high=20), whole(9), whole(3), reduction="none"),
        ],
        WIDE_FLOATS,
        errors=[
            (LOGITS, WORDS, (15, 9, 9), (1, 1, 1)),
            (LOGITS, WORDS, (9, 9, 9), (7, 1, 1)),
            (LOGITS, WORDS, (9, 9, 9), (-1, 1, 1)),
            (LOGITS, WORDS, (9, 9), (1, 1)),
            (LOGITS, indices(4, low=1, high=5), (9, 9, 9), (1, 1, 1)),
            sample(LOGITS, WORDS, (9, 9, 9), (1, 1, 1), blank=5),
        ],
        skip=["second_derivatives", "degenerate"],  # it has none, and the lengths are fixed
    ),
    Op(
        "multi_margin_loss",
        functional("multi_margin_loss"),
        [
            *(sample(SCORES, LABELS, reduction=reduction) for reduction in REDUCTIONS),
            (SCORES, LABELS, 2, 0.3, positive(19, grad=False)),
            sample(normal(5), indices(high=5), reduction="none"),
        ],
        WIDE_FLOATS,
        [(SCORES, LABELS, 3), (SCORES, indices(3, high=2)), (normal(1, 2), whole([2]))],
        skip=["degenerate"],  # PyTorch leaves the mean of an empty batch unwritten
    ),
    Op(
        "multilabel_margin_loss",
        functional("multilabel_margin_loss"),
        [
            *(sample(normal(4, 4), SETS, reduction=reduction) for reduction in REDUCTIONS),
            sample(normal(37), indices(37, low=-1, high=9), reduction="none"),
        ],
        WIDE_FLOATS,
        [(normal(4, 3), SETS), (normal(2), whole([2, -1])), (normal(2), whole([-2, 0]))],
        skip=["degenerate"],  # as above
    ),
    Op(
        "multilabel_soft_margin_loss",
        functional("multilabel_soft_margin_loss"),
        [
            *(sample(SCORES, uniform(4, 19, low=0, high=1), reduction=r) for r in REDUCTIONS),
            (SCORES, indices(4, 19, high=2), positive(19)),
        ],
        errors=[(SCORES, normal(4, 3))],
    ),
    Op(
        "linear_cross_entropy",
        in_chunks,
        [
            *(
                sample(normal(7, 4), normal(5, 4), target, normal(5), *weight, **options)
                for target in (indices(7, high=5), uniform(7, 5, low=0, high=1, grad=False))
                for weight, options in [
                    ((), {}),
                    ((positive(5, grad=False),), {"label_smoothing": 0.2}),
                    ((), {"reduction": "none"}),
                ]
            ),
            sample(normal(7, 4), normal(5, 4), indices(7, high=5), None, ignore_index=2),
            sample(normal(7, 4), normal(5, 2, 4), indices(7, 2, high=5), normal(5, 2)),
            sample(normal(4), normal(5, 4), indices(high=5), None),
        ],
        WIDE_FLOATS,
        [(normal(7, 4), normal(5, 3), indices(7, high=5), None)],
    ),
    Op(
        "triplet_margin_with_distance_loss",
        functional("triplet_margin_with_distance_loss"),
        [sample(SCORES, SCORES, SCORES, swap=True, reduction=r) for r in REDUCTIONS],
        errors=[(SCORES, SCORES, normal(19)), sample(SCORES, SCORES, SCORES, margin=0.0)],
    ),
]
