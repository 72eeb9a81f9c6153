"""Whole networks at their published sizes, for any library with PyTorch's API (`t`)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def with_fixed_weights(t: Any, model: Any) -> Any:
    """Random weights, the same in every library, that keep the activations near their size."""
    generator = np.random.default_rng(1)
    with t.no_grad():
        for tensor in model.state_dict().values():
            if not tensor.is_floating_point():
                continue
            noise = generator.standard_normal(tuple(tensor.shape), dtype=np.float32)
            if tensor.dim() > 1:
                tensor.copy_(t.tensor(noise / math.sqrt(noise[0].size)))
            else:  # a norm's scale and variance stay near 1
                tensor.copy_(t.tensor(noise / 20) + bool((tensor == 1).all()))
    return model


def block(t: Any, function: Callable[..., Any], *parts: Any) -> Any:
    """A module that gives `function(*parts, *inputs)`."""

    class Block(t.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.parts = t.nn.ModuleList(parts)

        def forward(self, *inputs: Any) -> Any:
            return function(*self.parts, *inputs)

    return Block()


def _skipped(t: Any, *layers: Any) -> Any:
    return block(t, lambda body, x: x + body(x), t.nn.Sequential(*layers))


def _normed(t: Any, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
    conv = t.nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return t.nn.Sequential(conv, t.nn.BatchNorm2d(outputs))


def _classifier(t: Any, features: list[Any], width: int) -> Any:
    nn = t.nn
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def resnet18(t: Any) -> Any:
    nn = t.nn

    def body(inputs: int, width: int) -> Any:
        first = _normed(t, inputs, width, 3, width // inputs)
        return nn.Sequential(first, nn.ReLU(), _normed(t, width, width, 3))

    layers = [_normed(t, 3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for inputs, width in (64, 64), (64, 128), (128, 256), (256, 512):
        bypass = nn.Identity() if inputs == width else _normed(t, inputs, width, 1, 2)
        layers += [block(t, lambda f, g, x: f(x) + g(x), body(inputs, width), bypass), nn.ReLU()]
        layers += [_skipped(t, body(width, width)), nn.ReLU()]
    return _classifier(t, layers, 512)


def mobilenet_v2(t: Any) -> Any:
    nn = t.nn

    def filtered(width: int, outputs: int, stride: int) -> list[Any]:
        depthwise = _normed(t, width, width, 3, stride, groups=width)
        return [depthwise, nn.ReLU6(), _normed(t, width, outputs, 1)]

    def bottleneck(inputs: int, outputs: int, stride: int) -> list[Any]:
        return [
            _normed(t, inputs, 6 * inputs, 1),
            nn.ReLU6(),
            *filtered(6 * inputs, outputs, stride),
        ]

    layers = [_normed(t, 3, 32, 3, 2), nn.ReLU6(), *filtered(32, 16, 1)]
    widths, strides, repeats = (
        (16, 24, 32, 64, 96, 160, 320),
        (2, 2, 2, 1, 2, 1),
        (1, 2, 3, 2, 2, 0),
    )
    for inputs, width, stride, count in zip(widths, widths[1:], strides, repeats):
        layers += bottleneck(inputs, width, stride)
        layers += [_skipped(t, *bottleneck(width, width, 1)) for _ in range(count)]
    return _classifier(t, [*layers, _normed(t, 320, 1280, 1), nn.ReLU6()], 1280)


def convnext(t: Any) -> Any:
    """The "atto" size."""
    nn = t.nn

    def on_pixels(*layers: Any) -> Any:
        body = nn.Sequential(*layers)
        return block(t, lambda f, x: f(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), body)

    layers = [nn.Conv2d(3, 40, 4, 4), on_pixels(nn.LayerNorm(40))]
    for width, count in (40, 2), (80, 2), (160, 6), (320, 2):
        if width > 40:
            layers += [on_pixels(nn.LayerNorm(width // 2)), nn.Conv2d(width // 2, width, 2, 2)]
        for _ in range(count):
            depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
            layers.append(_skipped(t, depthwise, on_pixels(*_feed_forward(t, width))))
    return _classifier(t, layers, 320)


def unet(t: Any) -> Any:
    """Four levels, from 32 to 256 channels."""
    nn = t.nn

    def twice(inputs: int, width: int) -> list[Any]:
        return [_normed(t, inputs, width, 3), nn.ReLU(), _normed(t, width, width, 3), nn.ReLU()]

    def level(inputs: int, width: int) -> list[Any]:
        if width == 256:
            return twice(inputs, width)
        up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        below = nn.Sequential(nn.MaxPool2d(2), *level(width, 2 * width), up)
        joined = block(t, lambda f, x: t.cat([x, f(x)], 1), below)
        return [*twice(inputs, width), joined, *twice(2 * width, width)]

    return nn.Sequential(*level(3, 32), nn.Conv2d(32, 2, 1))


def prelu_net(t: Any) -> Any:
    """A plain stack of convolutions, as super-resolution has."""
    layers = []
    for inputs in [3] + [64] * 7:
        layers += [t.nn.Conv2d(inputs, 64, 3, padding=1), t.nn.PReLU(64)]
    return t.nn.Sequential(*layers, t.nn.Conv2d(64, 48, 3, padding=1))


def _feed_forward(t: Any, width: int) -> list[Any]:
    nn = t.nn
    return [
        nn.LayerNorm(width),
        nn.Linear(width, 4 * width),
        nn.GELU(),
        nn.Linear(4 * width, width),
    ]


def _transformer(t: Any, width: int, heads: int, depth: int, words: int, is_causal: bool) -> Any:
    nn = t.nn

    def attend(x: Any) -> Any:
        batch, length, _ = x.shape
        parts = (p.view(batch, length, heads, -1).transpose(1, 2) for p in x.split(width, 2))
        mixed = nn.functional.scaled_dot_product_attention(*parts, is_causal=is_causal)
        return mixed.transpose(1, 2).reshape(batch, length, width)

    layers = [nn.Embedding(words, width)]
    for _ in range(depth):
        projected = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        layers.append(_skipped(t, *projected, block(t, attend), nn.Linear(width, width)))
        layers.append(_skipped(t, *_feed_forward(t, width)))
    return nn.Sequential(*layers, nn.LayerNorm(width), nn.Linear(width, words))


def encoder(t: Any) -> Any:
    """Six layers of width 384, as small sentence encoders have."""
    return _transformer(t, 384, 12, 6, 512, is_causal=False)


def small_gpt(t: Any) -> Any:
    """Four layers of width 128, over 65 characters."""
    return _transformer(t, 128, 4, 4, 65, is_causal=True)
