"""What is timed, and how each library spells it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import models, networks
from .models import Function

Maker = Callable[[Any], Function]  # takes the library


@dataclass(frozen=True)
class Case:
    name: str
    shapes: list[tuple[int, ...]]
    like_pytorch: Maker
    jax: Maker | None = None
    numpy: Function | None = None
    onnx: tuple[str, dict[str, Any]] | None = None  # an operator and its attributes
    is_compiled_too: bool = False
    is_module: bool = False  # for inference, so that the engines can run its export
    group: str = "ops"  # which has a table and a chart of its own
    dtype: str = "float32"
    needs_gradients: bool = False
    flops: int = 0
    bytes_written: int | None = None  # if memory bounds it. Every input is read once.
    prepare: Callable[[list[np.ndarray]], None] = field(default=lambda arrays: None)

    def arrays(self) -> list[np.ndarray]:
        generator = np.random.default_rng(0)
        arrays = [generator.standard_normal(shape, dtype=np.float32) for shape in self.shapes]
        self.prepare(arrays)
        return arrays

    @property
    def bytes_read(self) -> int:
        return 4 * sum(map(math.prod, self.shapes))


def positive(arrays: list[np.ndarray]) -> None:
    arrays[-1] = np.abs(arrays[-1]) + 0.5


def half_subnormal(arrays: list[np.ndarray]) -> None:
    arrays[-1].reshape(-1)[::2] *= 1e-40


def tokens(arrays: list[np.ndarray]) -> None:
    arrays[0] = np.random.default_rng(0).integers(65, size=arrays[0].shape)


def inference(name: str, network: Maker, shape: tuple[int, ...]) -> Case:
    """An input of two dimensions is text."""
    case = Case(name, [shape], lambda t: networks.with_fixed_weights(t, network(t)).eval())
    case = replace(case, is_compiled_too=True, is_module=True, group="networks")
    return replace(case, prepare=tokens) if len(shape) == 2 else case


def training(name: str, network: Maker, shape: tuple[int, ...]) -> Case:
    def step(t: Any) -> Function:
        model = networks.with_fixed_weights(t, network(t))
        labels = t.arange(math.prod(shape) if len(shape) == 2 else shape[0]) % 65
        return models.training_step(
            t,
            lambda x: t.nn.functional.cross_entropy(model(x).flatten(0, -2), labels),
            list(model.parameters()),
        )

    return replace(inference(name, network, shape), like_pytorch=step, is_module=False)


def in_bfloat16(case: Case) -> Case:
    """It has no limit, since the peak that is measured is float32's."""
    name = f"{case.name}, bfloat16"
    return replace(case, name=name, dtype="bfloat16", flops=0, jax=None, numpy=None)


def attention(name: str, shape: tuple[int, ...], is_causal: bool, gradients: bool = False) -> Case:
    def make(t: Any) -> Function:
        def attend(*inputs: Any) -> Any:
            return t.nn.functional.scaled_dot_product_attention(*inputs, is_causal=is_causal)

        if gradients:
            return models.differentiated(t, lambda *inputs: attend(*inputs).square().sum())
        return networks.block(t, attend).eval()

    # Two products forward and four backward, of which a causal mask leaves half.
    flops = (12 if gradients else 4) * math.prod(shape) * shape[2] // (1 + is_causal)
    return Case(
        name,
        [shape] * 3,
        make,
        is_module=not gradients,
        needs_gradients=gradients,
        group="attention",
        flops=flops,
    )


def chain(log: Function) -> Function:
    return lambda x, loc, scale: -((x - loc) ** 2) / (2 * scale**2) - log(scale) - 0.919


def convolution(name: str, shapes: list[tuple[int, ...]], pad: int, **options: Any) -> Case:
    (batch, channels, side, _), weight = shapes
    groups, outputs = channels // weight[1], batch * weight[0] * (side + 2 * pad - 2) ** 2
    return Case(
        name,
        shapes,
        lambda t: lambda x, w: t.nn.functional.conv2d(x, w, padding=pad, groups=groups),
        jax=lambda jax: (
            lambda x, w: jax.lax.conv_general_dilated(
                x, w, (1, 1), [(pad, pad)] * 2, feature_group_count=groups
            )
        ),
        onnx=("Conv", {"pads": [pad] * 4, "group": groups}),
        flops=2 * outputs * math.prod(weight[1:]),
        bytes_written=4 * outputs,
        **options,
    )


def prelu_gradients(t: Any) -> Function:
    return models.differentiated(t, lambda x, w: t.nn.functional.prelu(x, w).sum())


def jax_prelu_gradients(jax: Any) -> Function:
    # The value is asked for, so that the forward pass is not dropped.
    both = jax.value_and_grad(lambda x, w: jax.numpy.where(x > 0, x, w[:, None] * x).sum(), (0, 1))
    return lambda x, w: both(x, w)[::-1]


def jax_max_pool(jax: Any) -> Function:
    padding = [(0, 0), (0, 0), (1, 1), (1, 1)]
    return lambda x: jax.lax.reduce_window(
        x, -np.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), padding
    )


MAPS, BIG_CONV = (16, 64, 56, 56), [(1, 1024, 32, 32), (512, 1024, 3, 3)]
IMAGE, LONG_HEADS = (3, 224, 224), (1, 8, 2048, 64)
RESNET = inference("ResNet-18, batch 8", networks.resnet18, (8, *IMAGE))
ENCODER = inference("Encoder, 8x128 tokens", networks.encoder, (8, 128))
PRODUCT = Case(
    "Matrix product, 1024 cubed",
    [(1024, 1024)] * 2,
    lambda t: t.matmul,
    jax=lambda jax: jax.numpy.matmul,
    numpy=np.matmul,
    onnx=("MatMul", {}),
    flops=2 * 1024**3,
)
CASES = [
    RESNET,
    inference("ResNet-18, batch 1", networks.resnet18, (1, *IMAGE)),
    inference("MobileNetV2, batch 1", networks.mobilenet_v2, (1, *IMAGE)),
    inference("ConvNeXt, batch 1", networks.convnext, (1, *IMAGE)),
    inference("U-Net, 128x128", networks.unet, (1, 3, 128, 128)),
    inference("PReLU CNN, 96x96", networks.prelu_net, (1, 3, 96, 96)),
    ENCODER,
    inference("Encoder, 16 tokens", networks.encoder, (1, 16)),
    in_bfloat16(RESNET),
    in_bfloat16(ENCODER),
    training("Training ResNet-18, 16x64x64", networks.resnet18, (16, 3, 64, 64)),
    training("Training a small GPT, 12x64 tokens", networks.small_gpt, (12, 64)),
    attention("Attention, 8x128 tokens", (8, 12, 128, 32), is_causal=False),
    attention("Causal attention, 2048 tokens", LONG_HEADS, is_causal=True),
    attention("Causal attention and its gradients", LONG_HEADS, is_causal=True, gradients=True),
    Case("Transpose", [(100, 500)], lambda t: t.Tensor.t, numpy=np.ndarray.transpose),
    Case(
        "Add, 4 elements",
        [(4,), (4,)],
        lambda t: t.add,
        jax=lambda jax: jax.numpy.add,
        numpy=np.add,
        onnx=("Add", {}),
    ),
    Case(
        "Normal.log_prob, 1000x2",
        [(1000, 2)],
        lambda t: t.distributions.Normal(0.0, 1.0).log_prob,
        jax=lambda jax: jax.scipy.stats.norm.logpdf,
        is_compiled_too=True,
    ),
    Case(
        "Eight-schools gradient",
        [(10,)],
        models.schools_gradient,
        jax=models.jax_schools_gradient,
        is_compiled_too=True,
        needs_gradients=True,
    ),
    Case("Adam step, small MLP", [(16, 16)], models.mlp_step, is_compiled_too=True),
    Case("Adam step, PReLU CNN", [(64, 1, 28, 28)], models.cnn_step, is_compiled_too=True),
    Case(
        "Chain of 9 ops, 2000x2000",
        [(2000, 2000)] * 3,
        lambda t: chain(t.log),
        jax=lambda jax: chain(jax.numpy.log),
        numpy=chain(np.log),
        is_compiled_too=True,
        bytes_written=16_000_000,
        prepare=positive,
    ),
    Case(
        "PReLU and its gradients, 100x100x100",
        [(100, 100, 100), (100,)],
        prelu_gradients,
        jax=jax_prelu_gradients,
        is_compiled_too=True,
        needs_gradients=True,
        bytes_written=4_000_000,
    ),
    Case(
        "Max pool 3x3/2, 16x64x56x56",
        [MAPS],
        lambda t: lambda x: t.nn.functional.max_pool2d(x, 3, 2, 1),
        jax=jax_max_pool,
        onnx=("MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
        bytes_written=math.prod(MAPS),
    ),
    Case(
        "Global average pool, 16x64x56x56",
        [MAPS],
        lambda t: lambda x: t.nn.functional.avg_pool2d(x, 56),
        jax=lambda jax: lambda x: x.mean((2, 3), keepdims=True),
        numpy=lambda x: x.mean((2, 3), keepdims=True),
        onnx=("GlobalAveragePool", {}),
        bytes_written=0,
    ),
    convolution("Conv 3x3, 1024 to 512 channels", BIG_CONV, 0),
    convolution("The same, half the weights subnormal", BIG_CONV, 0, prepare=half_subnormal),
    convolution("Depthwise conv, 8x96x56x56", [(8, 96, 56, 56), (96, 1, 3, 3)], 1),
    PRODUCT,
    in_bfloat16(PRODUCT),
    in_bfloat16(
        Case("One row by 8192x2048", [(1, 2048), (8192, 2048)], lambda t: t.nn.functional.linear)
    ),
]
