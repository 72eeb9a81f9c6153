"""timm gives PyTorch's numbers."""

import numpy as np
import pytest
import timm
import timm.data
import timm.loss
import timm.optim
import timm.scheduler
import timm.utils
import torch
from PIL import Image

from packages.oracle import assert_agrees, normal, published, seeded

quick = pytest.mark.quick
SIZE = {"img_size": 64}
TOKENS = {**SIZE, "depth": 2}

# Each is cut down, where its builder allows that.
ARCHITECTURES = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_vit": TOKENS,
    "test_nfnet": {},
    "test_byobnet": {},
    "test_mambaout": {},
    "beit_base_patch16_224": {**TOKENS, "embed_dim": 48},
    "cait_xxs24_224": TOKENS,
    "coatnet_nano_rw_224": {**SIZE, "depths": (1, 1, 1, 1), "embed_dim": (32, 32, 64, 64)},
    "convnextv2_atto": {"depths": (1, 1, 1, 1)},
    "deit_tiny_distilled_patch16_224": TOKENS,
    "densenet121": {"block_config": (2, 2, 2, 2), "growth_rate": 8},
    "edgenext_xx_small": {},
    "efficientvit_b0": {},
    "eva02_tiny_patch14_224": {"img_size": 56, "depth": 2},
    "ghostnet_050": {},
    "levit_128s": {"img_size": 64, "depth": (1, 1, 1)},
    "maxvit_pico_rw_256": {**SIZE, "depths": (1, 1, 1, 1), "embed_dim": (32, 32, 64, 64)},
    "mixer_s32_224": SIZE,
    "mobilenetv3_small_050": {},
    "mobilenetv4_conv_small_050": {},
    "mobilevit_xxs": {},
    "poolformer_s12": {},
    "pvt_v2_b0": {"depths": (1, 1, 1, 1)},
    "regnety_002": {},
    "resnest14d": {},
    "swin_tiny_patch4_window7_224": {**SIZE, "window_size": 4, "embed_dim": 24, "depths": (2,) * 4},
    "swinv2_tiny_window8_256": {**SIZE, "window_size": 4, "embed_dim": 24, "depths": (2,) * 4},
    "tf_efficientnet_lite0": {},
    "xcit_nano_12_p16_224": TOKENS,
}
QUICK = {"test_resnet", "test_efficientnet", "test_convnext", "test_vit"}


def build(name, **options):
    return seeded(timm.create_model(name, **{**ARCHITECTURES.get(name, {}), **options}))


def images(name, count=2):
    side = ARCHITECTURES.get(name, {}).get("img_size", 64)
    return normal(count, 3, side, side)


def forward_and_backward(name):
    model = build(name, num_classes=5).eval()
    logits = model(images(name))
    torch.nn.functional.cross_entropy(logits, torch.tensor([1, 3])).backward()
    return logits, {key: parameter.grad for key, parameter in model.named_parameters()}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[quick] * (name in QUICK)) for name in ARCHITECTURES]
)
def test_architecture(name):
    assert_agrees(forward_and_backward, name, tolerance=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_trace_replays(name):
    model = build(name, num_classes=5).eval()
    traced = torch.jit.trace(model, images(name))
    torch.testing.assert_close(traced(-images(name)), model(-images(name)), rtol=1e-4, atol=1e-4)
    assert traced.explain().startswith("1 plans, 2 recordings, 2 replays")


def patches_of_mixed_shapes(grid_sample):
    model = build("naflexvit_base_patch16_gap", depth=1, embed_dim=24, num_classes=3).eval()
    model.embeds.pos_embed_use_grid_sample = grid_sample
    places = torch.tensor([[[0, 0], [0, 1], [1, 0], [1, 1]], [[0, 0], [0, 1], [0, 2], [0, 0]]])
    valid = torch.arange(4) < torch.tensor([[4], [3]])
    return model({"patches": normal(2, 4, 768), "patch_coord": places, "patch_valid": valid})


@pytest.mark.parametrize("grid_sample", [False, True])
def test_naflex(grid_sample):
    assert_agrees(patches_of_mixed_shapes, grid_sample)


def features(name):
    with torch.inference_mode():
        return build(name, features_only=True, out_indices=(0, 1)).eval()(images(name))


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
def test_features_only(name):
    assert_agrees(features, name)


def other_uses():
    model = build("test_vit", dynamic_img_size=True).eval()
    resized = model(normal(1, 3, 96, 48))
    model.set_grad_checkpointing()
    model(images("test_vit")).sum().backward()
    fused = timm.utils.reparameterize_model(build("mobileone_s0", num_classes=3).eval())
    last = build("test_resnet", num_classes=0).eval().to(memory_format=torch.channels_last)
    return resized, model.pos_embed.grad, fused(images("")), last(images(""))


def test_resized_positions_checkpointing_and_reparameterization():
    assert_agrees(other_uses)


def photo():
    return Image.fromarray((normal(90, 120, 3).sigmoid() * 255).byte().numpy())


def transformed():
    prepare = timm.data.create_transform(48, interpolation="bicubic", crop_pct=0.9)
    results = [prepare(photo()), prepare(normal(3, 90, 120).sigmoid())]
    augment = timm.data.create_transform(
        48, is_training=True, auto_augment="rand-m9-mstd0.5", re_prob=1.0, re_mode="pixel"
    )
    return results, [(tuple(x.shape), x.isfinite().all()) for x in map(augment, [photo()] * 8)]


@quick
def test_transforms():
    assert_agrees(transformed)


def mixed(mode):
    np.random.seed(0)  # Mixup draws from NumPy's global generator
    mixup = timm.data.Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, mode=mode, num_classes=5)
    x, targets = mixup(normal(6, 3, 8, 8), torch.arange(6) % 5)
    logits = normal(6, 5)
    return (
        x,
        targets,
        timm.loss.SoftTargetCrossEntropy()(logits, targets),
        timm.loss.BinaryCrossEntropy()(logits, targets),
        timm.loss.LabelSmoothingCrossEntropy()(logits, targets.argmax(1)),
        timm.utils.accuracy(logits, targets.argmax(1), topk=(1, 3)),
    )


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
def test_mixup_and_losses(mode):
    assert_agrees(mixed, mode)


def loaded():
    loader = timm.data.create_loader(
        timm.data.create_dataset("", "photos"),
        (3, 32, 32),
        batch_size=4,
        device=torch.device("cpu"),
        num_workers=1,
        collate_fn=timm.data.FastCollateMixup(prob=0, num_classes=2),
    )
    return list(loader)


def test_loader(tmp_path):
    for index in range(4):
        folder = tmp_path / "photos" / "ab"[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        photo().rotate(index * 20).save(folder / f"{index}.png")
    assert_agrees(loaded)


def optimized(name):
    layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(36, 40)]
    model = seeded(torch.nn.Sequential(*layers))
    optimizer = timm.optim.create_optimizer_v2(model, name, lr=0.01, weight_decay=0.05)
    for step in range(7):
        optimizer.zero_grad()
        model(normal(64, 3, 5, 5, seed=step)).square().mean().backward()
        optimizer.step()
    return model.state_dict()


# The rest need another package or draw random numbers.
OPTIMIZERS = timm.optim.list_optimizers(exclude_filters=["bnb*", "fused*", "adahessian", "kron*"])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name):
    # Muon orthogonalizes in bfloat16.
    assert_agrees(optimized, name, tolerance=1e-2 if "muon" in name else 1e-4)


def trained(schedule):
    model = build("test_resnet", num_classes=5)
    averages = [timm.utils.ModelEmaV2(model, 0.9), timm.utils.ModelEmaV3(model, 0.9)]
    optimizer = timm.optim.create_optimizer_v2(model, "sgd", lr=0.01, weight_decay=0.01)
    scheduler, epochs = timm.scheduler.create_scheduler_v2(
        optimizer, schedule, num_epochs=3, decay_epochs=1, warmup_epochs=1
    )
    for epoch in range(epochs):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images("", 4)), torch.arange(4))
        loss.backward()
        timm.utils.dispatch_clip_grad(model.parameters(), 0.5, ["norm", "value", "agc"][epoch])
        optimizer.step()
        scheduler.step(epoch + 1, loss.item())
        for average in averages:
            average.update(model)
    return loss, optimizer.param_groups[0]["lr"], [a.module.state_dict() for a in averages]


@pytest.mark.parametrize("schedule", [pytest.param("cosine", marks=quick), "step", "poly"])
def test_training_with_a_scheduler_and_averages(schedule):
    assert_agrees(trained, schedule, tolerance=1e-3)


def classified(name):
    model = timm.create_model(name.removeprefix("timm/"), pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        logits = model(prepare(photo())[None])
    return logits, logits.topk(5).indices


def test_published_model():
    assert_agrees(classified, published("timm/resnet18.a1_in1k"))
