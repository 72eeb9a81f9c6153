"""torchvision gives PyTorch's numbers, with none of its compiled files."""

import copy
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torchvision import datasets, io, models, ops, transforms, tv_tensors, utils
from torchvision.transforms import InterpolationMode, v2

from packages.oracle import assert_agrees, normal, seeded

quick = pytest.mark.quick
BILINEAR = InterpolationMode.BILINEAR
HEIGHT, WIDTH = 37, 50


def pixels(seed=0):
    return torch.from_numpy(
        np.random.default_rng(seed).integers(0, 256, (3, HEIGHT, WIDTH), dtype="uint8")
    )


def photo(seed=0):
    return Image.fromarray(pixels(seed).permute(1, 2, 0).numpy())


def boxes(count, seed=0, spread=20):
    corners = normal(count, 2, seed=seed).abs() * spread
    return torch.cat([corners, corners + 1 + normal(count, 2, seed=seed + 1).abs() * 15], 1)


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@quick
def test_no_compiled_file_is_loaded():
    folder = str(Path(torchvision.__file__).parent)
    loaded = Path("/proc/self/maps").read_text()
    assert folder not in loaded and "libtorch" not in loaded


# Models

CLASSIFIERS = {
    "resnet18": lambda: models.resnet18(num_classes=5),
    "mobilenet_v2": lambda: models.mobilenet_v2(num_classes=5, width_mult=0.25),
    "mobilenet_v3": lambda: models.mobilenet_v3_small(num_classes=5),
    "efficientnet": lambda: models.efficientnet_b0(num_classes=5),
    "shufflenet": lambda: models.shufflenet_v2_x0_5(num_classes=5),
    "squeezenet": lambda: models.squeezenet1_1(num_classes=5),
    "densenet": lambda: models.DenseNet(8, (2, 2, 2), 16, num_classes=5),
    "regnet": lambda: models.regnet_y_400mf(num_classes=5),
    "convnext": lambda: models.ConvNeXt(
        [models.convnext.CNBlockConfig(16, None, 2)], num_classes=5
    ),
    "vit": lambda: models.VisionTransformer(64, 16, 2, 2, 32, 64, num_classes=5),
    "swin": lambda: models.SwinTransformer([4, 4], 16, [2, 2], [2, 2], [3, 3], num_classes=5),
}


def classified(name):
    model = seeded(CLASSIFIERS[name]()).eval()
    logits = model(normal(2, 3, 64, 64))
    torch.nn.functional.cross_entropy(logits, torch.tensor([1, 3])).backward()
    return logits, gradients(model)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[quick] * (name in ("shufflenet", "vit"))) for name in CLASSIFIERS],
)
def test_classifier(name):
    assert_agrees(classified, name, tolerance=1e-3)


def segmented(name):
    model = seeded(models.get_model(name, weights_backbone=None, num_classes=3)).eval()
    scores = model(normal(1, 3, 48, 64))["out"]
    torch.nn.functional.cross_entropy(scores, scores.new_ones(1, 48, 64).long()).backward()
    return scores, gradients(model.classifier)


@pytest.mark.parametrize("name", ["lraspp_mobilenet_v3_large", "deeplabv3_mobilenet_v3_large"])
def test_segmentation(name):
    assert_agrees(segmented, name, tolerance=1e-3)


def detector(name):
    """In float64, since rounding would reorder boxes whose scores are close."""
    detection, nn = models.detection, torch.nn
    backbone = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.Tanh())
    backbone.out_channels = 8
    anchors = detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1.0),))
    sizes = {"num_classes": 3, "min_size": 64, "max_size": 96}
    # With room for every sample, training draws no subset.
    two_stages = {
        "rpn_anchor_generator": anchors,
        "rpn_post_nms_top_n_train": 10,
        "rpn_batch_size_per_image": 4096,
        "box_detections_per_img": 5,
    }
    builders = {
        "faster_rcnn": lambda: detection.FasterRCNN(backbone, **sizes, **two_stages),
        "mask_rcnn": lambda: detection.MaskRCNN(backbone, **sizes, **two_stages),
        "keypoint_rcnn": lambda: detection.KeypointRCNN(
            backbone, **sizes, **two_stages, keypoint_head=nn.Conv2d(8, 512, 1), num_keypoints=2
        ),
        "retinanet": lambda: detection.RetinaNet(
            backbone, **sizes, anchor_generator=anchors, score_thresh=0.0
        ),
    }
    return seeded(builders[name]()).double()


def detected(name):
    model, images = detector(name), [pixels(seed).double() / 255 for seed in range(2)]
    with torch.no_grad():
        found = model.eval()(images)
    assert all(len(image["boxes"]) for image in found)
    target = {
        "boxes": torch.tensor([[2.0, 3, 20, 24], [21, 9, 45, 30]]).double(),
        "labels": torch.tensor([1, 2]),
        "masks": (pixels()[:2] > 99).byte(),
        "keypoints": torch.tensor([[[9.0, 9, 1], [15, 20, 1]], [[30, 12, 1], [0, 0, 0]]]),
    }
    losses = model.train()(images, [target, target])
    sum(losses.values()).backward()
    return found, losses, gradients(model.backbone)


@pytest.mark.parametrize(
    "name", [pytest.param("faster_rcnn", marks=quick), "mask_rcnn", "keypoint_rcnn", "retinanet"]
)
def test_detection(name):
    assert_agrees(detected, name)


# Ops


def suppressed(dtype):
    corners = boxes(1500, spread=60).to(getattr(torch, dtype))
    scores = normal(1500, seed=5).to(corners.dtype)
    tied, classes = scores.round(), torch.arange(1500) % 7
    odd = torch.tensor([[5, 5, 5, 5], [5, 5, 5, 5], [9, 9, 2, 2], [0, 0, torch.nan, 9]])
    odd = torch.cat([odd.to(corners.dtype), corners[:40].round()])
    odd_scores = tied[:44].index_fill(0, torch.tensor([7, 20]), torch.nan)
    return (
        [ops.nms(corners, s, limit) for s in (scores, tied) for limit in (-1, 0, 0.3, 0.7, 1)],
        [ops.nms(odd, odd_scores, limit) for limit in (-1, 0, 0.5)],
        [ops.batched_nms(corners[:n], scores[:n], classes[:n], 0.4) for n in (0, 1, 300, 1500)],
        ops.nms(corners[:0], scores[:0], 0.5),
        ops.nms(tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(9, 9)), scores, 0.5),
    )


@quick
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nms(dtype):
    assert_agrees(suppressed, dtype)


def pooled(name, options):
    x = normal(2, 5, 20, 30).requires_grad_()
    odd = torch.tensor([[9.0, 9, 9, 9], [30, 25, 4, 2], [-90, -90, -70, -70], [-9, -9, 99, 99]])
    result = getattr(ops, name)(x, [boxes(30) - 5, odd], (3, 4), 0.5, **options)
    result.backward(normal(*result.shape))
    return result, result.stride(), x.grad, getattr(ops, name)(x, torch.zeros(0, 5), 2)


@quick
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2])
def test_roi_align(ratio, aligned):
    assert_agrees(pooled, "roi_align", {"sampling_ratio": ratio, "aligned": aligned})


def test_roi_pool():
    assert_agrees(pooled, "roi_pool", {})


def measured():
    a, b = boxes(6), boxes(6, seed=3)
    overlaps = [ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou]
    losses = [ops.generalized_box_iou_loss, ops.distance_box_iou_loss, ops.complete_box_iou_loss]
    return (
        [function(a, b) for function in overlaps + losses],
        ops.box_convert(a, "xyxy", "cxcywh"),
        ops.clip_boxes_to_image(a, (20, 20)),
        ops.remove_small_boxes(a, 5),
        ops.masks_to_boxes(pixels() > 253),
        ops.sigmoid_focal_loss(a / 20, (b > 15).float()),
    )


def test_box_functions():
    assert_agrees(measured)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("deform_conv2d", lambda x: ops.deform_conv2d(x, x[:, :2], torch.ones(1, 4, 1, 1))),
        ("ps_roi_align", lambda x: ops.ps_roi_align(x, [boxes(1)], 2)),
        ("ps_roi_pool", lambda x: ops.ps_roi_pool(x, [boxes(1)], 2)),
        ("box_iou_rotated", lambda x: ops.box_iou(x[0, 0], x[0, 0], "cxcywhr")),
    ],
)
def test_a_missing_op_names_itself(name, call):
    with pytest.raises(NotImplementedError, match=name):
        call(torch.ones(1, 4, 5, 5))


# Transforms

CORNERS = [[0, 0], [49, 0], [49, 36], [0, 36]], [[3, 2], [45, 4], [47, 33], [1, 35]]
GEOMETRY = {
    "hflip": (),
    "vflip": (),
    "crop": (-2, 5, 20, 60),
    "center_crop": ([20, 21],),
    "resize": ([20],),
    "resized_crop": (3, 4, 20, 30, [41, 47]),
    "pad": ([1, 2, 3, 4],),
    "rotate": (17.0, BILINEAR, True),
    "affine": (11.0, [2, -3], 1.2, [5.0, 3.0], BILINEAR),
    "perspective": CORNERS,
}
COLOUR = {
    "adjust_brightness": (1.3,),
    "adjust_contrast": (0.7,),
    "adjust_saturation": (1.4,),
    "adjust_hue": (0.2,),
    "adjust_gamma": (0.8,),
    "adjust_sharpness": (1.7,),
    "autocontrast": (),
    "invert": (),
    "solarize": (0.5,),
    "rgb_to_grayscale": (),
    "gaussian_blur": ([5, 3], [1.5, 0.8]),
    "five_crop": ([9, 9],),
}
BYTES_ONLY = {"equalize": (), "posterize": (3,)}


def transformed(version, kind):
    functional = (transforms if version == 1 else v2).functional
    image = {"float": pixels() / 255, "uint8": pixels(), "PIL": photo()}[kind]
    calls = GEOMETRY | COLOUR | ({} if kind == "float" else BYTES_ONLY)
    results = {name: getattr(functional, name)(image, *args) for name, args in calls.items()}
    for mode in ("edge", "reflect", "symmetric"):
        results[mode] = functional.pad(image, [3, 5], padding_mode=mode)
    for mode in (InterpolationMode.NEAREST, InterpolationMode.BICUBIC):
        results[mode.value] = functional.resize(image, [23, 61], mode)
    results["five_crop"] = results["five_crop"][3]
    if kind == "PIL":
        return {name: transforms.ToTensor()(result) for name, result in results.items()}
    # A byte whose exact value is near a half may round either way, so bytes compare as floats.
    return {name: (x.dtype == image.dtype, x.float()) for name, x in results.items()}


@quick
@pytest.mark.parametrize("kind", ["float", "uint8", "PIL"])
@pytest.mark.parametrize("version", [1, 2])
def test_functional_transforms(version, kind):
    assert_agrees(transformed, version, kind, tolerance=1e-3 if kind == "uint8" else 1e-4)


def sample():
    canvas = {"canvas_size": (HEIGHT, WIDTH)}
    corners = torch.tensor([[10.0, 8, 30, 25], [22, 12, 41, 33]])
    return {
        "image": tv_tensors.Image(pixels() / 255),
        "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", **canvas),
        "points": tv_tensors.KeyPoints(corners.view(4, 2), **canvas),
        "masks": tv_tensors.Mask((pixels()[:2] > 128).byte()),
        "video": tv_tensors.Video(torch.stack([pixels(1), pixels(2)]) / 255),
    }


def described(x):
    return type(x).__name__, getattr(x, "canvas_size", None), x


def moved(name):
    function = getattr(v2.functional, name)
    return {key: described(function(x, *GEOMETRY[name])) for key, x in sample().items()}


@quick
@pytest.mark.parametrize("name", GEOMETRY)
def test_tv_tensors_move_together(name):
    assert_agrees(moved, name)


def subclass_rules():
    corners = sample()["boxes"]
    results = [corners + 1, corners[0], corners.clone(), corners.to(torch.float64)]
    results += [copy.deepcopy(corners), tv_tensors.wrap(corners * 2, like=corners)]
    with tv_tensors.set_return_type("TVTensor"):
        results.append(corners + 1)
    results.append(corners.add_(1))
    return [described(x) for x in results], repr(corners)


@quick
def test_tv_tensors_keep_their_class_where_they_should():
    assert_agrees(subclass_rules)


def augmented(version):
    """The libraries draw different numbers, so this gives only what does not depend on them."""
    t = transforms if version == 1 else v2
    steps = [
        t.RandomAffine(10, (0.1, 0.1), (0.9, 1.1), 5),
        t.RandomPerspective(p=1),
        t.ElasticTransform(sigma=2.0),
        t.ColorJitter(0.2, 0.2, 0.2, 0.1),
        t.RandomChoice([t.RandomHorizontalFlip(), t.RandomGrayscale()]),
        t.AutoAugment(),
        t.RandAugment(),
        t.TrivialAugmentWide(),
        t.AugMix(),
        t.RandomCrop(32, padding=4),
        t.RandomResizedCrop(24),
        t.ConvertImageDtype(torch.float32),
        t.Normalize([0.5] * 3, [0.2] * 3),
        t.RandomErasing(p=1, value="random"),
    ]
    torch.manual_seed(0)
    batch = torch.stack([t.Compose(steps)(pixels(seed)) for seed in range(12)])
    mixed = [mix(num_classes=3)(batch, torch.arange(12) % 3) for mix in (v2.MixUp, v2.CutMix)]
    return [(tuple(x.shape), x.isfinite().all(), y.sum(1)) for x, y in mixed]


@pytest.mark.parametrize("version", [1, 2])
def test_random_transforms(version):
    assert_agrees(augmented, version)


def test_random_transforms_for_detection():
    steps = [v2.RandomPhotometricDistort(p=1), v2.RandomZoomOut(), v2.RandomIoUCrop()]
    augment = v2.Compose([*steps, v2.Resize((32, 32)), v2.SanitizeBoundingBoxes()])
    torch.manual_seed(0)
    for _ in range(5):
        parts = {key: sample()[key] for key in ("image", "boxes", "masks")}
        result = augment({**parts, "labels": torch.arange(2)})
        assert result["boxes"].canvas_size == result["image"].shape[1:] == (32, 32)
        assert len(result["boxes"]) == len(result["masks"]) == len(result["labels"]) > 0


# Files


def loaded(workers):
    prepare = v2.Compose([v2.ToImage(), v2.CenterCrop(16), v2.ToDtype(torch.float32, scale=True)])
    digits = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1, 0.3)])
    sets = datasets.ImageFolder("photos", prepare), datasets.MNIST(".", transform=digits)
    loaders = [torch.utils.data.DataLoader(data, 4, num_workers=workers) for data in sets]
    return [[(type(x).__name__, x, y) for x, y in loader] for loader in loaders]


@pytest.mark.parametrize("workers", [pytest.param(0, marks=quick), 2])
def test_datasets(workers):
    for seed in range(6):
        folder = Path("photos", "ab"[seed % 2])
        folder.mkdir(parents=True, exist_ok=True)
        photo(seed).save(folder / f"{seed}.png")
    raw = Path("MNIST/raw")
    raw.mkdir(parents=True)
    digits = pixels()[:, :28, :28].numpy().tobytes()
    for part in ("train", "t10k"):
        header = struct.pack(">4i", 0x803, 3, 28, 28)
        (raw / f"{part}-images-idx3-ubyte").write_bytes(header + digits)
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i3b", 0x801, 3, 7, 0, 9))
    assert_agrees(loaded, workers)


def drawn():
    batch = normal(5, 3, 8, 8)
    utils.save_image(batch.sigmoid(), "grid.png", nrow=3)
    return (
        np.array(Image.open("grid.png")),
        utils.make_grid(batch, 2, normalize=True, scale_each=True),
        utils.draw_bounding_boxes(pixels(), boxes(2), ["a", "b"], fill=True),
        utils.draw_segmentation_masks(pixels() / 255, pixels(1) > 200),
        utils.draw_keypoints(pixels(), boxes(2).view(1, 4, 2), [(0, 1)], "red"),
        utils.flow_to_image(batch[:, :2]).float(),
    )


@quick
def test_drawing():
    assert_agrees(drawn)


def decoded(name, modes):
    return [io.decode_image(name, mode, turns) for mode in modes for turns in (False, True)]


@pytest.mark.filterwarnings("ignore:The image decoding")
@pytest.mark.parametrize(
    ("name", "stored", "modes"),
    [
        ("a.png", "RGB", ["UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA"]),
        ("a.png", "RGBA", ["UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA"]),
        ("a.png", "L", ["UNCHANGED", "RGB"]),
        ("a.png", "1", ["UNCHANGED", "RGB"]),
        ("a.png", "P", ["UNCHANGED", "RGB"]),
        ("a.png", "I;16", ["UNCHANGED"]),
        ("a.jpg", "RGB", ["UNCHANGED", "GRAY", "RGB"]),
        ("a.jpg", "L", ["UNCHANGED", "RGB"]),
        ("a.webp", "RGB", ["UNCHANGED", "RGB", "RGB_ALPHA"]),
        ("a.gif", "P", ["UNCHANGED"]),
    ],
)
def test_decoding(name, stored, modes):
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation
    photo().convert("L" if stored == "I;16" else stored).convert(stored).save(name, exif=exif)
    assert_agrees(decoded, name, modes)


def encoded():
    io.write_png(pixels(), "b.png")
    io.write_jpeg(pixels(), "b.jpg", quality=90)
    grey = io.decode_png(io.encode_png(pixels()[:1]))
    return io.read_image("b.png"), io.decode_jpeg(io.read_file("b.jpg")), grey


@pytest.mark.filterwarnings("ignore:The image decoding")
def test_encoding():
    assert_agrees(encoded)
    with pytest.raises(RuntimeError, match="decode_png"):
        io.decode_png(io.read_file("b.jpg"))
