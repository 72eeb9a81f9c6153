"""Times third-party packages on steppe and on PyTorch, and prints the table of the guide.

usage: .venv/bin/python benchmarks/packages.py [PACKAGE...]   after scripts/package-check

Both sides use the packages of build-packages, each in processes of its own and in turn.
"""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 2
Work = Callable[[], Any]


def transformers() -> Work:
    """Embeds 16 sentences with all-MiniLM-L6-v2"""
    import torch
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    texts = ["Grass covers the plain as far as the hills. " * (1 + i % 3) for i in range(16)]
    return torch.no_grad()(lambda: model(**tokenizer(texts, padding=True, return_tensors="pt")))


def timm() -> Work:
    """Trains EfficientNet-B0 on 8 images of 128 x 128"""
    import timm.optim
    import torch

    model = timm.create_model("efficientnet_b0", num_classes=10)
    optimizer = timm.optim.create_optimizer_v2(model, "adamw")
    images, labels = torch.randn(8, 3, 128, 128), torch.arange(8)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def torchvision() -> Work:
    """Crops 8 byte images, and classifies them with ResNet-18"""
    import torch
    from torchvision import models
    from torchvision.transforms import v2

    steps = [v2.Resize(256), v2.CenterCrop(224), v2.ToDtype(torch.float32, scale=True)]
    prepare, model = v2.Compose(steps), models.resnet18().eval()
    images = torch.randint(256, (8, 3, 360, 480), dtype=torch.uint8)
    return torch.no_grad()(lambda: model(torch.stack([prepare(image) for image in images])))


def lightning() -> Work:
    """Fits a small CNN for 32 batches, with torchmetrics"""
    import lightning
    import torch
    import torchmetrics
    from torch import nn

    class Model(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            features = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
            self.layers = nn.Sequential(*features, nn.Linear(16 * 13 * 13, 10))
            self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=10)

        def training_step(self, batch: list[Any]) -> Any:
            logits = self.layers(batch[0])
            self.log("accuracy", self.accuracy(logits, batch[1]))
            return nn.functional.cross_entropy(logits, batch[1])

        def configure_optimizers(self) -> Any:
            return torch.optim.Adam(self.parameters())

    rows = torch.utils.data.TensorDataset(torch.randn(2048, 1, 28, 28), torch.arange(2048) % 10)
    options = {"max_epochs": 1, "logger": False, "enable_progress_bar": False}
    return lambda: lightning.Trainer(**options).fit(Model(), torch.utils.data.DataLoader(rows, 64))


def pyro() -> Work:
    """Takes a step of SVI on a regression"""
    import torch

    vars(torch.jit).setdefault("script", lambda function: function)  # PyTorch 2.16 has none
    import pyro
    from pyro import distributions, infer

    x, y = torch.randn(200, 5), torch.randn(200)

    def model() -> None:
        weights = pyro.sample("weights", distributions.Normal(torch.zeros(5), 1.0).to_event(1))
        noise = pyro.sample("noise", distributions.HalfNormal(1.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("y", distributions.Normal(x @ weights, noise), obs=y)

    guide = infer.autoguide.AutoNormal(model)
    step: Work = infer.SVI(model, guide, pyro.optim.Adam({}), infer.Trace_ELBO()).step
    return step


def stable_baselines3() -> Work:
    """Runs PPO for 512 steps of CartPole"""
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", "CartPole-v1", n_steps=512)
    return lambda: agent.learn(512)


PROGRAMS = [transformers, timm, torchvision, lightning, pyro, stable_baselines3]
DISTRIBUTIONS = {"pyro": "pyro-ppl"}


def installed_bytes(names: list[str]) -> int:
    """Of these distributions and all that they require, without bytecode."""
    from packaging.requirements import Requirement

    files: set[Path] = set()
    waiting, seen = [Requirement(name) for name in names], set()
    while waiting:
        wanted = waiting.pop()
        if str(wanted) in seen:
            continue
        seen.add(str(wanted))
        found = importlib.metadata.distribution(wanted.name)
        files |= {Path(file.locate()) for file in found.files or () if file.suffix != ".pyc"}
        for each in map(Requirement, found.requires or ()):
            extras = wanted.extras or {""}
            if not each.marker or any(each.marker.evaluate({"extra": name}) for name in extras):
                waiting.append(each)
    return sum(file.stat().st_size for file in files if file.is_file())


def measure(name: str) -> dict[str, float]:
    from timing import best_seconds

    start = time.perf_counter()
    work = globals()[name]()
    work()
    ready = time.perf_counter() - start
    seconds = best_seconds({name: work}, rounds=20, burst=0.1, most=2)[name]
    names, own = [DISTRIBUTIONS.get(name, name), "torch"], 0
    if "steppe" in sys.modules:
        names += tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        files = (ROOT / "python/steppe").rglob("*")
        own = sum(file.stat().st_size for file in files if file.suffix in (".py", ".pyi", ".so"))
    return {"ready": ready, "seconds": seconds, "bytes": own + installed_bytes(names)}


def in_process(name: str, path: str) -> dict[str, float]:
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    command = [str(ROOT / "build-packages/bin/python"), __file__, "--measure", name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return figures


def main(chosen: list[str]) -> None:
    names = [program.__name__ for program in PROGRAMS]
    if unknown := [name for name in chosen if name not in names]:
        sys.exit(f"expected names among {', '.join(names)}, but got {', '.join(unknown)}")
    spec = importlib.util.find_spec("torch")
    assert spec and spec.origin
    paths = "", str(Path(spec.origin).parents[1])  # PyTorch's folder hides the alias
    print("| Package | Program | Speed | To the first result | Installed |\n|---|---|---|---|---|")
    for program in PROGRAMS:
        name = program.__name__
        if chosen and name not in chosen:
            continue
        rounds = [[in_process(name, path) for path in paths] for _ in range(ROUNDS)]
        ours, theirs = ({k: min(run[k] for run in side) for k in side[0]} for side in zip(*rounds))
        print(
            f"| {name} | {program.__doc__} | {theirs['seconds'] / ours['seconds']:.1f}x "
            f"| {ours['ready']:.1f} s ({theirs['ready']:.1f}) "
            f"| {ours['bytes'] / 1e6:,.0f} MB ({theirs['bytes'] / 1e6:,.0f}) |",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        main(sys.argv[1:])
