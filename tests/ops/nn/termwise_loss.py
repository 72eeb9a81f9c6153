"""Losses with a term for each element, or for each pair or triplet of vectors."""

import warnings

from ops import WIDE_FLOATS, Input, Op, functional, normal, positive, sample, uniform, values


def chance(*shape, **options):
    return uniform(*shape, low=0.05, high=0.95, **options)


def signs(*shape):
    return Input(shape, lambda rng, shape, _: rng.choice([-1.0, 1.0], shape), grad=False)


def fixed(*data):
    return values(data, grad=False)


def loss(name, operands, extra=(), errors=(), call=None, **options):
    """The record of a loss under each reduction, with `extra` samples."""
    samples = [sample(*operands, reduction=how) for how in ("mean", "none", "sum")]
    errors = [sample(*operands, reduction="average"), *errors]
    return Op(name, call or functional(name), [*samples, *extra], errors=errors, **options)


def kl_div(t, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the reduction "mean"
        return t.nn.functional.kl_div(*args, **options)


def bce_with_logits_by_definition(t, x, target, reduction):
    """PyTorch's sum absorbs the tiny loss of a sure and right answer."""
    logsigmoid = t.nn.functional.logsigmoid
    return -target * logsigmoid(x) - (1 - target) * logsigmoid(-x)


PAIR = (normal(3, 19), normal(3, 19))
ENDS = values([0.0, 0, 1, 1, 0.5]), fixed(0.0, 1, 0, 1, 1)

OPS = [
    loss("l1_loss", PAIR, [sample(normal(7), normal(7), weight=positive(7))]),
    loss(
        "smooth_l1_loss",
        PAIR,
        [sample(*PAIR, beta=beta) for beta in (0.0, 0.3)],
        [sample(*PAIR, beta=-1.0)],
    ),
    loss(
        "huber_loss",
        PAIR,
        [sample(*PAIR, delta=0.3), sample(*PAIR, weight=positive(3, 19))],
        [sample(*PAIR, delta=0.0)],
    ),
    loss(
        "binary_cross_entropy",
        (chance(3, 19), chance(3, 19)),
        [(chance(4, 5), chance(4, 5), positive(5, grad=False))],
        [(chance(3, 1), chance(3)), (chance(3), chance(3, dtype="float64"))],
    ),
    Op("binary_cross_entropy.ends", functional("binary_cross_entropy"), [ENDS], WIDE_FLOATS),
    loss(
        "binary_cross_entropy_with_logits",
        (normal(3, 19), chance(3, 19)),
        [
            (normal(4, 5), chance(4, 5), positive(4, 1, grad=False)),
            sample(normal(4, 5), chance(4, 5), pos_weight=positive(5, grad=False)),
        ],
        [(normal(3, 1), chance(3))],
        skip=["strides"],  # where the operands disagree, PyTorch follows the target
    ),
    Op(
        "binary_cross_entropy_with_logits.far",
        functional("binary_cross_entropy_with_logits"),
        [sample(values([-200.0, -30, 0, 30, 200]), ENDS[1], reduction="none")],
        skip=["strides"],
        definition=bce_with_logits_by_definition,
    ),
    loss(
        "kl_div",
        (normal(3, 19), chance(3, 19)),
        [
            sample(*PAIR, reduction="batchmean", log_target=True),
            sample(normal(3), fixed(0.0, 0.25, 0.75), reduction="batchmean"),
        ],
        call=kl_div,
    ),
    loss(
        "gaussian_nll_loss",
        (*PAIR, positive(3, 19)),
        [
            sample(*PAIR, positive(3), full=True),
            (*PAIR, positive(3, 1)),
            (*PAIR, 0.7),
            sample(normal(3), normal(3), values([0.0, 0.25, 2]), eps=0.5),
        ],
        [(*PAIR, positive(4)), (*PAIR, -1.0)],
    ),
    loss(
        "poisson_nll_loss",
        (normal(3, 19), positive(3, 19)),
        [sample(positive(9), positive(9), log_input=False, full=True)],
    ),
    loss("soft_margin_loss", (normal(3, 19), signs(3, 19))),
    loss("hinge_embedding_loss", (normal(3, 19), signs(3, 19)), [(normal(9), signs(9), 0.3)]),
    loss(
        "margin_ranking_loss",
        (normal(19), normal(19), signs(19)),
        [(normal(9), normal(9), signs(1), 0.5), (values([1.0]), values([1.0]), signs(1))],
        [(normal(3, 1), normal(3), signs(3))],
    ),
    loss(
        "cosine_embedding_loss",
        (normal(9, 5), normal(9, 5), signs(9)),
        [(normal(9, 5), normal(9, 5), signs(9), -0.3), (normal(5), normal(5), signs())],
        [(normal(3), normal(3), signs(3))],
    ),
    loss(
        "triplet_margin_loss",
        (normal(9, 5),) * 3,
        [sample(*(normal(9, 5),) * 3, margin=0.5, p=1, swap=True)],
        [(normal(3, 2), normal(2), normal(2)), sample(*(normal(9, 5),) * 3, margin=0.0)],
    ),
]
