"""For each family of ops, its share of the sweep and how its arguments are drawn.

A recipe gives a sample for the op's record. It may give a second, for the twin, if a friendlier
shape has the same work.
"""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from ops import DTYPE, Input, Op, Sample, all_ops, indices, mask, normal, positive, sample, uniform
from support.harness import inputs_of, map_leaves

from .shapes import LARGEST, Shape, any_shape, between, images, long_rows, side

Recipe = Callable[[Random, Op], Sample | tuple[Sample, Sample]]
TABLE = {op.name: op for op in all_ops()}
MOST_MULTIPLICATIONS = 500_000_000
ELEMENTWISE = [f"elementwise.{name}" for name in ("elementwise", "trigonometry", "ternary")]


@dataclass(frozen=True)
class Family:
    name: str
    weight: float
    ops: list[Op]
    recipe: Recipe


FAMILIES: list[Family] = []


def family(name: str, weight: float, ops: str | list[Op]) -> Callable[[Recipe], Recipe]:
    def register(recipe: Recipe) -> Recipe:
        records = [TABLE[word] for word in ops.split()] if isinstance(ops, str) else ops
        FAMILIES.append(Family(name, weight, records, recipe))
        return recipe

    return register


def like_first(op: Op, shape: Shape) -> Input:
    """A tensor with the values that the record gives to its first one."""
    return replace(inputs_of(op.samples[0])[0], shape=shape)


def termwise(*modules: str) -> list[Op]:
    """The records whose tensors may all have any one shape."""
    # The first six work on vectors, and the rest have bounded arguments or no counterpart.
    excluded = "glu softmin normalize cosine_similarity pairwise_distance triplet_margin_loss"
    excluded += " cosine_embedding_loss margin_ranking_loss special.multigammaln"
    return [
        op
        for module in modules
        for op in importlib.import_module(f"ops.{module}").OPS
        if not op.inplace
        and op.name not in excluded.split()
        and ("." not in op.name or "log_prob" in op.name or op.name.startswith("special."))
    ]


def reshaped(arguments: Sample, first: Shape, others: Shape) -> Sample:
    shapes = iter([first, *[others] * 8])
    return map_leaves(
        lambda leaf: replace(leaf, shape=next(shapes)) if isinstance(leaf, Input) else leaf,
        arguments,
    )


@family("elementwise", 17, termwise(*ELEMENTWISE))
@family("elementwise", 5, "add sub mul div where")
@family("special", 2, termwise("elementwise.special"))
@family("activation", 5, termwise("nn.activation"))
@family("density", 3, termwise("density.density"))
def broadcasting(rng: Random, op: Op) -> tuple[Sample, Sample]:
    shape = others = any_shape(rng, LARGEST // (8 if op.name.startswith("igamma") else 1))
    if rng.random() < 0.4:
        others = tuple(rng.choice([1, size]) for size in shape)
    flat = long_rows(shape)
    return reshaped(op.samples[0], shape, others), reshaped(op.samples[0], flat, flat)


@family("loss", 2, [*termwise("nn.termwise_loss"), TABLE["mse_loss"]])
@family("copy", 3, "clone clone.format double half bfloat16 long")
@family("random", 2, "rand_like randn_like bernoulli poisson _standard_gamma")
def of_one_shape(rng: Random, op: Op) -> tuple[Sample, Sample]:
    shape = any_shape(rng)
    flat = long_rows(shape)
    return reshaped(op.samples[0], shape, shape), reshaped(op.samples[0], flat, flat)


@family("random", 1, "dropout")
def dropping(rng: Random, op: Op) -> Sample:
    return sample(normal(*any_shape(rng)), 0.3, True)


@family("copy", 0.5, "zeros full")
def filling(rng: Random, op: Op) -> Sample:
    return sample(any_shape(rng), *op.samples[0].args[1:] * (op.name == "full"), dtype=DTYPE)


@family("reduce", 6, "sum sum mean norm var argmax")
@family("reduce", 7, "prod logsumexp amax amin max min argmin any all std var_mean nansum")
@family("softmax", 3, "softmax log_softmax")
@family("scan", 2.5, "cumsum cumsum cumprod cummax logcumsumexp")
def along_an_axis(rng: Random, op: Op) -> tuple[Sample, Sample]:
    shape = any_shape(rng)
    dim: int | tuple[int, ...] = rng.randrange(len(shape))
    if op.name in ("sum", "mean", "norm", "var", "amax") and rng.random() < 0.3:
        dim = tuple(sorted({dim, rng.randrange(len(shape))}))  # type: ignore[arg-type]
    order = (2,) if op.name == "norm" else ()

    def values(sizes: Shape) -> Input:
        # A long product must neither overflow nor vanish.
        return uniform(*sizes, low=0.999, high=1.001) if "prod" in op.name else normal(*sizes)

    return sample(values(shape), *order, dim), sample(values(long_rows(shape)), *order, 1)


@family("sort", 2.5, "sort argsort topk.values kthvalue.values median")
def ordering(rng: Random, op: Op) -> tuple[Sample, Sample]:
    shape = any_shape(rng, LARGEST // 8)
    dim = rng.randrange(len(shape))
    rank = (between(rng, 1, shape[dim]),) if "values" in op.name else ()
    rows = (math.prod(shape) // shape[dim], shape[dim])
    if op.name == "median":
        return sample(normal(*shape)), sample(normal(*rows))
    options = op.samples[0].kwargs
    return (
        sample(normal(*shape), *rank, dim=dim, **options),
        sample(normal(*rows), *rank, dim=1, **options),
    )


@family("copy", 3, "cat stack")
def joining(rng: Random, op: Op) -> tuple[Sample, Sample]:
    pieces = between(rng, 2, 1000)
    shape = any_shape(rng, LARGEST // pieces)
    dim = rng.randrange(len(shape) + (op.name == "stack"))
    return sample([normal(*shape)] * pieces, dim), sample([normal(*shape)] * pieces, 0)


@family("copy", 2, "flip roll tril repeat repeat_interleave")
def rearranging(rng: Random, op: Op) -> Sample:
    shape = any_shape(rng, LARGEST // 4, rank=rng.choice([2, 3]) if op.name == "tril" else None)
    dim = rng.randrange(len(shape))
    arguments = {
        "flip": [(dim,)],
        "roll": [rng.randint(1, shape[dim]), dim],
        "tril": [],
        "repeat": [3 if axis == dim else 1 for axis in range(len(shape))],
        "repeat_interleave": [3, dim],
    }
    return sample(normal(*shape), *arguments[op.name])


@family("copy", 1.2, "pad_constant pad_reflect pad_replicate pad_circular")
def padding(rng: Random, op: Op) -> Sample:
    return sample(normal(*images(rng, 2, least_side=4)), (rng.randint(1, 3),) * 4)


@family("matmul", 6, "matmul matmul linear addmm")
def multiplying(rng: Random, op: Op) -> Sample:
    while True:
        rows, depth, columns = (
            side(rng, 1, rng.choice([8, 2048, 2048, 200_000])) for _ in range(3)
        )
        largest = max(rows * depth, depth * columns, rows * columns)
        if largest <= LARGEST and rows * depth * columns <= MOST_MULTIPLICATIONS:
            break
    left, right, bias = normal(rows, depth), normal(depth, columns), normal(columns)
    if op.name == "linear":
        return sample(left, normal(columns, depth), bias)
    return sample(bias, left, right) if op.name == "addmm" else sample(left, right)


@family("matmul", 2.5, "bmm")
def multiplying_batches(rng: Random, op: Op) -> Sample:
    most = rng.choice([4, 16, 128])
    rows, depth, columns = (side(rng, 1, most) for _ in range(3))
    batch = side(rng, 1, LARGEST // 4 // max(rows * depth, depth * columns, rows * columns))
    return sample(normal(batch, rows, depth), normal(batch, depth, columns))


@family("matmul", 1, "mv dot outer")
def multiplying_vectors(rng: Random, op: Op) -> Sample:
    rows, columns = any_shape(rng, rank=2)
    shapes = {
        "mv": [(rows, columns), (columns,)],
        "dot": [(rows * columns,)] * 2,
        "outer": [(rows,), (columns,)],
    }
    return sample(*(normal(*shape) for shape in shapes[op.name]))


@family("conv", 9, "conv2d conv2d conv2d conv2d conv1d conv1d conv3d conv_transpose2d")
def convolving(rng: Random, op: Op) -> Sample:
    rank, is_transposed = int(op.name[-2]), "transpose" in op.name
    kind = rng.choice(["dense", "dense", "depthwise", "grouped"])
    taps = rng.choice([1, 3, 3, 3, 5, 7][: 4 if rank == 3 else 6])
    if rank == 1 and rng.random() < 0.4:
        taps = side(rng, 9, 2000)
    stride = rng.choice([1, 1, 1, 2])
    dilation = rng.choice([1, 1, 1, 2, 4]) if 1 < taps < 9 else 1
    while True:
        batch, channels, *extents = images(rng, rank, least_side=2)
        groups = {"dense": 1, "depthwise": channels, "grouped": side(rng, 2, 32)}[kind]
        inputs = max(1, channels // groups)
        outputs = 1 if kind == "depthwise" else max(1, side(rng, 1, 512) // groups)
        results = batch * groups * outputs * math.prod(extents) * (stride**rank) ** is_transposed
        if results <= LARGEST and results * inputs * taps**rank <= MOST_MULTIPLICATIONS:
            break
    filters = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    return sample(
        normal(batch, groups * inputs, *extents),
        normal(*filters, *[taps] * rank),
        normal(groups * outputs),
        stride=stride,
        padding=taps // 2 * dilation,
        dilation=dilation,
        groups=groups,
    )


@family("pool", 4, "max_pool2d max_pool2d avg_pool2d avg_pool2d lp_pool2d")
@family("pool", 1.5, "max_pool1d avg_pool1d max_pool3d avg_pool3d")
def pooling(rng: Random, op: Op) -> Sample:
    window, stride, padding = rng.choice([(2, 2, 0), (2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 3, 0)])
    x = like_first(op, images(rng, int(op.name[-2]), least_side=window))
    return sample(x, 2, window, stride) if "lp" in op.name else sample(x, window, stride, padding)


@family("pool", 1.5, "adaptive_avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d")
def pooling_adaptively(rng: Random, op: Op) -> Sample:
    return sample(like_first(op, images(rng, 2, least_side=3)), rng.choice([1, 1, 2, 3]))


@family("norm", 3.5, "batch_norm batch_norm group_norm instance_norm prelu")
def per_channel(rng: Random, op: Op) -> Sample:
    shape = images(rng, rng.choice([1, 2, 2]), least_side=3)
    x, scale, shift = normal(*shape), positive(shape[1]), normal(shape[1])
    if op.name == "batch_norm":
        mean, variance = normal(shape[1], grad=False), positive(shape[1], grad=False)
        if rng.random() < 0.5:
            return sample(x, mean, variance, scale, shift)
        return sample(x, None, None, scale, shift, training=True)
    if op.name == "group_norm":
        return sample(x, math.gcd(shape[1], rng.choice([1, 8, 32])), scale, shift)
    return sample(x, shift) if op.name == "prelu" else sample(x, weight=scale, bias=shift)


@family("norm", 1.5, "layer_norm layer_norm rms_norm")
def per_row(rng: Random, op: Op) -> Sample:
    rows, columns = any_shape(rng, rank=2)
    columns = max(columns, 3)
    shift = [normal(columns)] if op.name == "layer_norm" else []
    return sample(normal(rows, columns), (columns,), positive(columns), *shift)


@family("recurrent", 1.5, "lstm gru rnn_tanh")
def recurring(rng: Random, op: Op) -> Sample:
    gates = {"lstm": 4, "gru": 3}.get(op.name, 1)
    batch, features, size = side(rng, 1, 64), side(rng, 1, 256), side(rng, 1, 256)
    steps = side(rng, 1, min(500, MOST_MULTIPLICATIONS // (batch * gates * size * 512)))
    shapes = [(gates * size, features), (gates * size, size), (gates * size,), (gates * size,)]
    weights = [uniform(*shape, low=-(size**-0.5), high=size**-0.5) for shape in shapes]
    state = [normal(1, batch, size)] * 2 if op.name == "lstm" else normal(1, batch, size)
    return sample(normal(steps, batch, features), state, weights, True, 1, 0.0, True, False, False)


@family("loss", 2, "cross_entropy")
def classifying(rng: Random, op: Op) -> Sample:
    rows, classes = any_shape(rng, rank=2)
    return sample(normal(rows, classes + 1), indices(rows, high=classes + 1))


@family("index", 6, "index_select gather index_add scatter_add embedding getitem.tensor")
def indexing(rng: Random, op: Op) -> Sample | tuple[Sample, Sample]:
    by_rows = op.name in ("embedding", "getitem.tensor")
    shape = any_shape(rng, LARGEST // 2, rank=2 if op.name == "embedding" else None)
    dim = 0 if by_rows else rng.randrange(len(shape))
    count = side(rng, max(1, shape[dim] // 8), 2 * shape[dim])
    taken = (*shape[:dim], count, *shape[dim + 1 :])

    def with_range(high: int) -> Sample:
        index = indices(*(taken if op.name in ("gather", "scatter_add") else [count]), high=high)
        if by_rows:
            return sample(*[normal(*shape), index][:: -1 if op.name == "embedding" else 1])
        return sample(normal(*shape), dim, index, *[normal(*taken)] * ("add" in op.name))

    is_repetitive = rng.random() < 0.4
    return with_range(min(3, shape[dim]) if is_repetitive else shape[dim]), with_range(shape[dim])


@family("index", 1.5, "masked_select nonzero take bincount")
def selecting(rng: Random, op: Op) -> Sample:
    shape = any_shape(rng, LARGEST // 4)
    count = math.prod(shape)
    arguments = {
        "masked_select": [normal(*shape), mask(*shape)],
        "nonzero": [mask(*shape)],
        "take": [normal(*shape), indices(count, high=count)],
        "bincount": [indices(count, high=between(rng, 1, 10_000))],
    }
    return sample(*arguments[op.name])


@family("resample", 1.5, "interpolate.nearest interpolate.bilinear pixel_shuffle")
def resampling(rng: Random, op: Op) -> Sample:
    batch, channels, *extents = images(rng, 2, largest=LARGEST // 8)
    if op.name == "pixel_shuffle":
        return sample(normal(batch, 4 * channels, *extents), 2)
    return sample(normal(batch, channels, *extents), **op.samples[0].kwargs)


@family("warp", 1, "interpolate.antialias grid_sample.bilinear im2col channel_shuffle")
def warping(rng: Random, op: Op) -> Sample:
    batch, channels, *extents = images(rng, 2, largest=LARGEST // 16)
    image = normal(batch, channels, *extents)
    if op.name == "interpolate.antialias":
        size = [side(rng, 1, 2 * extent) for extent in extents]
        return sample(image, size, mode="bilinear", antialias=True)
    if op.name == "grid_sample.bilinear":
        return sample(image, uniform(batch, *extents, 2, low=-1.1, high=1.1), align_corners=False)
    if op.name == "im2col":
        return sample(image, 3, padding=1)
    return sample(normal(batch, 4 * channels, *extents), 4)


@family("bag", 1, "embedding_bag")
def bagging(rng: Random, op: Op) -> Sample:
    rows, width = side(rng, 1, 10_000), side(rng, 1, 256)
    return sample(indices(side(rng, 1, 512), side(rng, 1, 64), high=rows), normal(rows, width))


@family("linalg", 1, "linalg.cholesky linalg.solve linalg.solve_triangular linalg.inv")
def factorising(rng: Random, op: Op) -> Sample:
    size = side(rng, 1, 400)
    batch = side(rng, 1, 300_000 // size**2)

    def dominant(generator: np.random.Generator, shape: Shape, _: bool) -> np.ndarray:
        return generator.uniform(-1, 1, shape) / size + 2 * np.eye(size)

    sides = [normal(batch, size, side(rng, 1, 64))] if "solve" in op.name else []
    return sample(Input((batch, size, size), dominant), *sides, **op.samples[0].kwargs)


@family("linalg", 1, "linalg.svdvals linalg.eigvalsh linalg.qr linalg.pinv matrix_exp")
def decomposing(rng: Random, op: Op) -> Sample:
    size = side(rng, 1, 200)
    return sample(like_first(op, (side(rng, 1, 80_000 // size**2), size, size)))


@family("fft", 1.5, "fft.rfft fft.rfft fft.fft fft.ihfft")
def transforming(rng: Random, op: Op) -> tuple[Sample, Sample]:
    shape = tuple(max(size, 2) for size in any_shape(rng, LARGEST // 8))
    dim = rng.randrange(len(shape))
    rows = (math.prod(shape) // shape[dim], shape[dim])
    return sample(normal(*shape), dim=dim), sample(normal(*rows), dim=1)
