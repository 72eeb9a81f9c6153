"""The ops behind torchvision's, against their definitions. tests/packages has the real thing."""

import numpy as np
import pytest
import torch

import steppe
from steppe._C._functions import _nms, _roi_align, _roi_pool


def random_boxes(count, spread, dtype="float64"):
    rng = np.random.default_rng(count)
    corners = rng.integers(0, spread, (count, 2))
    return np.hstack([corners, corners + rng.integers(1, 9, (count, 2))]).astype(dtype)


def greedy(boxes, scores, threshold):
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        low, high = np.maximum(boxes[kept], boxes[i]), np.minimum(boxes[kept], boxes[i])
        common = (high[:, 2:] - low[:, :2]).clip(0).prod(1)
        if not (common / (areas[kept] + areas[i] - common) > np.float64(threshold)).any():
            kept.append(i)
    return kept


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("threshold", [-1, 0, 0.25, 0.5, 1])
@pytest.mark.parametrize("count", [0, 1, 33, 300])
def test_nms_is_greedy_and_keeps_the_first_of_a_tie(count, threshold, dtype):
    boxes = random_boxes(count, 30, dtype)
    scores = np.random.default_rng(0).integers(0, 20, count).astype(dtype)
    kept = _nms(steppe.from_numpy(np.asfortranarray(boxes)), steppe.from_numpy(scores), threshold)
    assert kept.dtype == steppe.int64
    assert kept.tolist() == greedy(boxes, scores, threshold)


@pytest.mark.filterwarnings("ignore:.*runs eagerly")
def test_compiled_code_reads_the_boxes_anew():
    def kept_scores(boxes, scores):
        return scores[_nms(boxes * 2, scores + 1, 0.3)]

    compiled = steppe.compile(kept_scores)
    for spread in (3, 30, 300, 3):
        args = steppe.from_numpy(random_boxes(20, spread)), steppe.arange(20.0).double()
        assert compiled(*args).tolist() == kept_scores(*args).tolist()


def features_and_regions(count):
    rng = np.random.default_rng(1)
    regions = np.hstack([rng.integers(0, 2, (count, 1)), random_boxes(count, 8)])
    return rng.standard_normal((2, 3, 17, 18)), regions


# 3000 regions take several rounds.
@pytest.mark.parametrize("count", [5, 3000])
def test_roi_align_is_the_mean_of_bilinear_samples(count):
    x, regions = features_and_regions(count)
    theirs, ours = torch.tensor(x, requires_grad=True), steppe.tensor(x, requires_grad=True)
    image, x1, y1, x2, y2 = torch.tensor(regions).T[..., None, None]
    across, down = (torch.arange(8.0).double() + 0.5) / 8, (torch.arange(6.0).double() + 0.5) / 6
    places = torch.broadcast_tensors(x1 + (x2 - x1) * across, y1 + (y2 - y1) * down[:, None])
    grid = torch.stack(places, -1) / torch.tensor([9, 8.5]) - 1
    samples = torch.nn.functional.grid_sample(
        theirs[image.flatten().long()], grid, padding_mode="border", align_corners=False
    )
    expected = torch.nn.functional.avg_pool2d(samples, 2)
    result = _roi_align(ours, steppe.tensor(regions), 1.0, 3, 4, 2, True)
    expected.square().sum().backward()
    result.square().sum().backward()
    np.testing.assert_allclose(result.detach().numpy(), expected.detach(), atol=1e-12)
    np.testing.assert_allclose(ours.grad.numpy(), theirs.grad, atol=1e-10)


def test_roi_pool_is_adaptive_max_pooling_of_a_crop():
    x, regions = features_and_regions(9)
    result = _roi_pool(steppe.tensor(x), steppe.tensor(regions), 1.0, 2, 4)
    for actual, (image, x1, y1, x2, y2) in zip(result, regions.astype(int), strict=True):
        crop = torch.tensor(x[image, :, y1 : y2 + 1, x1 : x2 + 1])
        assert actual.tolist() == torch.nn.functional.adaptive_max_pool2d(crop, (2, 4)).tolist()


@pytest.mark.parametrize(
    ("shape", "regions", "size"),
    [((1, 2, 4, 4), 0, 2), ((1, 0, 4, 4), 1, 2), ((1, 2, 0, 4), 1, 2), ((1, 2, 4, 4), 1, 0)],
)
def test_empty_operands(shape, regions, size):
    args = steppe.ones(shape), steppe.zeros(regions, 5), 1.0, size, size
    for result in (_roi_pool(*args), _roi_align(*args, -1, False)):
        assert result.equal(steppe.zeros(regions, shape[1], size, size))


@pytest.mark.parametrize(
    ("boxes", "scores", "message"),
    [
        (steppe.ones(4), steppe.ones(4), "boxes .N, 4."),
        (steppe.ones(3, 4), steppe.ones(2), "boxes .N, 4."),
        (steppe.ones(3, 4).long(), steppe.ones(3), "int64"),
        (steppe.ones(3, 4), steppe.ones(3).double(), "float64"),
    ],
)
def test_bad_boxes(boxes, scores, message):
    with pytest.raises(RuntimeError, match=f"nms: .*{message}"):
        _nms(boxes, scores, 0.5)


@pytest.mark.parametrize(
    ("region", "size", "message"),
    [
        ([0, 0, 1, 1], 2, "regions .K, 5."),
        ([1, 0, 0, 1, 1], 2, "image 1 of 1"),
        ([0, 0, 0, np.nan, 1], 2, "finite"),
        ([0, 0, 0, 1e30, 1], 2, "finite"),
        ([0, 0, 0, 1, 1], -1, "bins"),
    ],
)
def test_bad_regions(region, size, message):
    args = steppe.ones(1, 1, 4, 4), steppe.tensor([region]).float(), 1.0, size, size
    with pytest.raises((RuntimeError, IndexError), match=f"roi_align: .*{message}"):
        _roi_align(*args, -1, False)
    with pytest.raises((RuntimeError, IndexError), match=f"roi_pool: .*{message}"):
        _roi_pool(*args)
