"""Convolution and padding layers, and the geometry of transposed convolutions."""

import random

import numpy as np
import pytest

import steppe
from steppe import nn
from steppe.nn import functional as F
from support.harness import assert_close, to_numpy
from support.products import whole_numbers

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def outcome(library, make_layer, shape, *args):
    """The layer's description, its result and every gradient."""
    layer = make_layer(library.nn).double()
    for seed, parameter in enumerate(layer.parameters()):
        parameter.data = library.from_numpy(whole_numbers(tuple(parameter.shape), seed))
    x = library.from_numpy(whole_numbers(shape, 7)).requires_grad_()
    y = layer(x, *args)
    y.backward(library.from_numpy(whole_numbers(tuple(y.shape), 8)))
    return repr(layer), [to_numpy(t) for t in (y, x.grad, *(p.grad for p in layer.parameters()))]


def check_layer(make_layer, shape, *args):
    (text, got), (expected, want) = (outcome(t, make_layer, shape, *args) for t in (steppe, torch))
    assert text == expected
    for actual, reference in zip(got, want, strict=True):
        assert_close(actual, reference, 1e-13, f"{text} of {shape}")


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_padding_modes(dims, mode):
    kernel, size = (4, 3, 2)[:dims], (7, 6, 5)[:dims]
    for options in (
        {"padding": (2, 0, 1)[:dims], "stride": 2},
        {"padding": "same", "dilation": (1, 2, 3)[:dims], "groups": 2},
        {"padding": "valid", "bias": False},
    ):

        def make_layer(nn, options=options):
            return getattr(nn, f"Conv{dims}d")(4, 6, kernel, padding_mode=mode, **options)

        check_layer(make_layer, (2, 4, *size))
        check_layer(make_layer, (4, *size))


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_transposed_layers_of_any_geometry(dims):
    draw = random.Random(dims).randint
    for _ in range(40):
        kernel, stride, dilation, size = ([draw(1, 4) for _ in range(dims)] for _ in range(4))
        extra = [draw(0, max(pair) - 1) for pair in zip(stride, dilation)]
        axes = zip(size, stride, kernel, dilation)
        padding = [draw(0, ((n - 1) * s + (k - 1) * d) // 2) for n, s, k, d in axes]
        groups = draw(1, 3)
        channels = groups * draw(1, 3), groups * draw(1, 3)
        args = *channels, kernel, stride, padding, extra, groups, bool(draw(0, 1)), dilation
        shape = (2, channels[0], *size)[draw(0, 1) :]
        check_layer(lambda nn, args=args: getattr(nn, f"ConvTranspose{dims}d")(*args), shape)


@pytest.mark.parametrize("output_size", [(10, 7), (12, 8), [2, 5, 11, 7]], ids=str)
def test_output_size_picks_the_output_padding(output_size):
    check_layer(lambda nn: nn.ConvTranspose2d(3, 5, 3, (3, 2), 1), (2, 3, 4, 4), output_size)


def test_an_impossible_output_size_gives_the_range():
    layer, x = nn.ConvTranspose2d(3, 5, 3, (3, 2), 1), steppe.ones(2, 3, 4, 4)
    for output_size in (9, 7), (10, 9):
        with pytest.raises(ValueError, match=r"from \(10, 7\) to \(12, 8\)"):
            layer(x, output_size)
    with pytest.raises(ValueError, match="2 or 4 entries"):
        layer(x, (5, 10, 7))


@pytest.mark.parametrize("options", [{"padding": "same"}, {"padding_mode": "reflect"}], ids=str)
def test_transposed_layers_pad_only_by_sizes(options):
    with pytest.raises(ValueError, match="ConvTranspose1d"):
        nn.ConvTranspose1d(2, 2, 3, **options)


def test_transposed_layers_start_within_the_bound_that_pytorch_uses():
    layer = nn.ConvTranspose2d(8, 200, 2, groups=2)
    for parameter in layer.parameters():
        assert 0.045 < parameter.abs().max().item() <= 0.05


def test_errors_give_the_sizes():
    x, weight = steppe.ones(1, 4, 3), steppe.ones(4, 2, 2)
    with pytest.raises(RuntimeError, match=r"conv_transpose1d: .* size -2 .* \(1, 4, 3\)"):
        F.conv_transpose1d(x, weight, padding=3)
    with pytest.raises(RuntimeError, match=r"expects 4 input channels, .* \(1, 3, 3\) has 3"):
        F.conv_transpose1d(x[:, :3], weight)
    with pytest.raises(RuntimeError, match=r"pad: .* dimension 2 of shape \(1, 4, 3\) by \(3, 3\)"):
        nn.Conv1d(4, 4, 7, padding=3, padding_mode="reflect")(x)


def test_sizes_that_would_overflow_are_refused():
    x, weight, huge = steppe.ones(1, 4, 3), steppe.ones(4, 2, 2), 2**63 - 1
    for name in "stride", "padding", "dilation":
        with pytest.raises(RuntimeError, match="too large"):
            F.conv_transpose1d(x, weight, **{name: huge})
    for amounts in (huge, huge), (-huge - 1, 0):
        with pytest.raises(RuntimeError, match="too large"):
            F.pad(x, amounts)


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Zero", "Constant", "Reflection", "Replication", "Circular"])
def test_padding_layers(kind, dims):
    for padding in 2, (1, 2, 0, 1, 2, -1)[: 2 * dims]:
        args = (padding, 3.5) if kind == "Constant" else (padding,)
        shape = (2, 3, *(4, 3, 5)[:dims])
        check_layer(lambda nn, args=args: getattr(nn, f"{kind}Pad{dims}d")(*args), shape)


@pytest.mark.parametrize(
    ("mode", "numpy_mode"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
@pytest.mark.parametrize("shape", [(9,), (40, 30, 50), (3, 4, 3, 4)], ids=str)
def test_every_mode_pads_any_dimension(mode, numpy_mode, shape):
    array = whole_numbers(shape, 0)
    got = F.pad(steppe.from_numpy(array), (2, 1) * len(shape), mode)
    np.testing.assert_array_equal(got.numpy(), np.pad(array, (2, 1), numpy_mode))


def test_circular_padding_wraps_only_what_cropping_leaves():
    with pytest.raises(RuntimeError, match="wrap around more than once"):
        F.pad(steppe.ones(2, 3, 5), (-2, 4), "circular")
