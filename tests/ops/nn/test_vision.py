"""What the table of ops cannot say about resizing, sampling, bags and their layers."""

from itertools import product

import numpy as np
import pytest
import torch

import steppe
import steppe.nn.functional as F
from steppe.autograd import gradcheck, gradgradcheck
from support.harness import assert_close, to_numpy

FILTERS = [
    *({"mode": mode, "antialias": on} for mode in ("bilinear", "bicubic") for on in (True, False)),
    {"mode": "bicubic", "align_corners": True},
    {"mode": "lanczos", "antialias": True},
]


def both(function, *arrays):
    """The results of steppe and of PyTorch, as arrays."""
    return [function(t, *map(t.from_numpy, arrays)).detach().numpy() for t in (steppe, torch)]


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("options", FILTERS, ids=str)
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_large_crops_are_resized_as_in_pytorch(options, dtype):
    rng = np.random.default_rng(0)
    for channels, last, size in product((1, 3, 70), (False, True), [(31, 67), (150, 9), (97, 140)]):
        pixels = rng.integers(0, 256, (2, 103, 131, channels)).astype(dtype).transpose(0, 3, 1, 2)

        def resize(t, x, size=size):
            return t.nn.functional.interpolate(x[..., 6:, 2:-4], size, **options)

        ours, theirs = both(resize, pixels if last else np.ascontiguousarray(pixels))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)
        assert ours.strides == theirs.strides or channels == 1


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_large_grids_give_the_same_bits_on_any_number_of_threads(mode):
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((3, 5, 40, 50)), rng.uniform(-1.2, 1.2, (3, 61, 67, 2))

    def outcome(t, image, grid):
        leaves = image.requires_grad_(), grid.requires_grad_()
        y = t.nn.functional.grid_sample(*leaves, mode, "zeros", False)
        return t.cat([x.flatten() for x in (y, *t.autograd.grad(y.sin().sum(), leaves))])

    before, results = steppe.get_num_threads(), []
    try:
        for threads in (1, 4):
            steppe.set_num_threads(threads)
            results.append(both(outcome, *arrays))
    finally:
        steppe.set_num_threads(before)
    np.testing.assert_array_equal(results[0][0], results[1][0])
    np.testing.assert_allclose(*results[0], atol=1e-10)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("channels", [1, 3, 6])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_rotation_in_float32_is_the_same_in_both_layouts(mode, channels):
    steppe.manual_seed(0)
    image = steppe.randn(1, channels, 70, 90)
    grid = F.affine_grid(steppe.tensor([[[0.94, 0.34, 0.0], [-0.34, 0.94, 0.0]]]), (1, 1, 75, 83))
    ours, theirs = both(
        lambda t, *x: t.nn.functional.grid_sample(*x, mode, "zeros", False),
        image.numpy(),
        grid.numpy(),
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    last = image.contiguous(memory_format=steppe.channels_last)
    np.testing.assert_array_equal(F.grid_sample(last, grid, mode).numpy(), ours)


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_wild_points_spoil_only_their_own_samples(mode, padding):
    wild = [np.nan, np.inf, -np.inf, 3e38, -1e20, 2.0**31]
    grid = steppe.tensor([[[[x, y] for x in wild for y in [0.0, *wild]] + [[0.0, 0.0]]]])
    image = steppe.ones(1, 2, 5, 5, requires_grad=True)
    y = F.grid_sample(image, grid, mode, padding)
    y.sum().backward()
    assert y[..., -1].flatten().tolist() == [1, 1]
    if padding == "zeros":
        assert y[..., :-1].nan_to_num().count_nonzero() == 0
        assert image.grad.sum() == 2


def test_a_cubic_sample_of_a_volume_is_that_of_each_axis():
    steppe.manual_seed(0)
    image, line = steppe.randn(1, 1, 5, 6).double(), steppe.randn(1, 1, 1, 4).double()
    grid = steppe.rand(1, 3, 3, 3).double() * 2.4 - 1.2
    depths = steppe.stack([grid[..., 2], steppe.zeros_like(grid[..., 2])], -1)
    wanted = F.grid_sample(image, grid[..., :2], "bicubic") * F.grid_sample(line, depths, "bicubic")
    found = F.grid_sample(line.view(1, 1, 4, 1, 1) * image, grid[:, None], "bicubic")
    assert_close(to_numpy(found[:, :, 0]), to_numpy(wanted), 1e-13)


def test_ctc_keeps_its_digits_over_a_long_input():
    rng = np.random.default_rng(0)
    logits, labels = 4 * rng.standard_normal((600, 2, 30)), rng.integers(1, 30, (2, 150))

    def gradient(t, logits, labels):
        x = logits.to(t.float32 if t is steppe else t.float64).requires_grad_()
        loss = t.nn.functional.ctc_loss(x.log_softmax(2), labels, (600, 500), (150, 77), 0, "sum")
        return t.autograd.grad(loss, x)[0]

    np.testing.assert_allclose(*both(gradient, logits, labels), atol=2e-5)


def test_ctc_refuses_a_bad_label_and_a_second_derivative():
    x = steppe.zeros(4, 1, 3, requires_grad=True)
    with pytest.raises(RuntimeError, match="labels from 0 to 2, but got 3"):
        F.ctc_loss(x, steppe.tensor([[3]]), (4,), (1,))
    loss = F.ctc_loss(x, steppe.tensor([[2]]), (4,), (1,))
    (first,) = steppe.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        first.square().sum().backward()


def test_a_bag_scales_each_rows_gradient_by_its_own_frequency():
    weight = steppe.zeros(4, 1, requires_grad=True)
    index = steppe.tensor([[3, 1, 3], [3, 0, 1]])
    F.embedding_bag(index, weight, mode="sum", scale_grad_by_freq=True).sum().backward()
    assert weight.grad.flatten().tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize("offsets", [[1, 2], [0, 3, 2], [0, 5]])
def test_a_bag_refuses_offsets_that_do_not_divide_the_input(offsets):
    with pytest.raises(RuntimeError, match="offsets"):
        F.embedding_bag(steppe.arange(4), steppe.ones(4, 2), steppe.tensor(offsets))


@pytest.mark.parametrize("pool", [F.avg_pool2d, lambda x, *a, **k: F.lp_pool2d(x, 4, *a, **k)])
def test_dilated_pooling_has_second_derivatives(pool):
    steppe.manual_seed(0)
    x = steppe.randn(1, 2, 7, 8, dtype=steppe.float64, requires_grad=True)

    def pooled(x):
        return pool(x, 3, 2, padding=1, ceil_mode=True, dilation=(2, 3))

    assert gradcheck(pooled, x, fast_mode=True)
    assert gradgradcheck(pooled, x, fast_mode=True)


def test_random_layers_draw_from_their_distributions():
    steppe.manual_seed(0)
    slopes = -steppe.nn.RReLU(0.1, 0.3)(steppe.full((20_000,), -1.0))
    assert 0.0999 < slopes.min() < 0.101
    assert 0.299 < slopes.max() < 0.3001
    chances = steppe.tensor([0.1, 0.2, 0.7])
    draws = F.gumbel_softmax(chances.log().expand(20_000, 3), hard=True)
    assert draws.unique().tolist() == [0, 1]
    assert (draws.mean(0) - chances).abs().max() < 0.015
    ramp = steppe.arange(100.0).view(10, 10).expand(50, 10, 10)
    maxima = steppe.nn.FractionalMaxPool2d(2, output_ratio=0.7)(ramp)
    assert len(maxima.unique(dim=0)) > 1
    assert maxima[:, -1, -1].unique().tolist() == [99]
    matrix = steppe.nn.init.sparse_(steppe.empty(10, 50), 0.25)
    assert (matrix == 0).sum(0).unique().tolist() == [3]


RNG = np.random.default_rng(0)
IMAGES, ROWS = RNG.standard_normal((2, 6, 5, 5)), RNG.standard_normal((9, 16))
LAYERS = [
    ("Unfold", (2, 2, 1, 3), [IMAGES]),
    ("Fold", (4, 3, 1, 1), [ROWS]),
    ("ChannelShuffle", (3,), [IMAGES]),
    ("Softmax2d", (), [IMAGES]),
    ("RReLU", (0.1, 0.4), [IMAGES]),
    ("LocalResponseNorm", (4, 0.5), [IMAGES]),
    ("Bilinear", (16, 3, 4), [ROWS, ROWS[:, :3]]),
    ("EmbeddingBag", (7, 3), [np.arange(7), np.array([0, 2, 2])]),
    ("CTCLoss", (1, "sum"), [ROWS, np.array([2, 2, 5]), np.array(9), np.array(3)]),
    ("MultiMarginLoss", (2, 0.5), [ROWS, np.arange(9)]),
    ("MultiLabelMarginLoss", (), [ROWS, RNG.integers(-1, 4, (9, 16))]),
    ("MultiLabelSoftMarginLoss", (), [ROWS, ROWS.clip(0, 1)]),
    ("TripletMarginWithDistanceLoss", (), [ROWS, ROWS * 2, ROWS.round()]),
    ("LinearCrossEntropyLoss", (16, 9), [ROWS, np.arange(9)]),
    ("AdaptiveLogSoftmaxWithLoss", (16, 9, [2, 5], 2.0), [ROWS, np.arange(9)]),
]


@pytest.mark.parametrize(("name", "settings", "inputs"), LAYERS, ids=[each[0] for each in LAYERS])
def test_a_layer_takes_pytorchs_state_and_gives_its_results(name, settings, inputs):
    torch.manual_seed(0)
    state = getattr(torch.nn, name)(*settings).state_dict()

    def outcome(t, *tensors):
        layer = getattr(t.nn, name)(*settings).double().eval()
        layer.load_state_dict({key: t.from_numpy(x.numpy()) for key, x in state.items()})
        result = layer(*tensors)
        if isinstance(result, tuple):
            more = layer.log_prob(tensors[0]), layer.predict(tensors[0]).double()
            return t.cat([x.flatten() for x in (*result, *more)])
        return result

    assert_close(*both(outcome, *inputs), 1e-12)


@pytest.mark.parametrize("name", ["BatchNorm2d", "InstanceNorm2d", "GroupNorm"])
def test_a_norm_may_have_a_weight_and_no_bias(name):
    sizes = (2, 6) if name == "GroupNorm" else (6,)

    def outcome(t, x):
        layer = getattr(t.nn, name)(*sizes, affine=True, bias=False).double()
        assert [key for key, _ in layer.named_parameters()] == ["weight"]
        return layer(x)

    assert_close(*both(outcome, IMAGES), 1e-12)


def test_the_two_modules_named_utils_stay_apart():
    assert steppe.nn.utils.__name__ == "steppe.nn.utils"
    assert steppe.nn.modules.utils._pair(3) == (3, 3)
    state = {"module.weight": 1, "modules": 2}
    steppe.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    assert state == {"weight": 1, "modules": 2}
