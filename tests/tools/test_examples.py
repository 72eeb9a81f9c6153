"""The examples do what they say."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["train_digits", "text_cnn"])
def test_training_reaches_97_percent(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert float(re.search(r"test accuracy ([\d.]+)%", last_line)[1]) >= 97


@pytest.mark.parametrize("batch", [1, 3])
def test_resnet18_gives_pytorchs_logits(batch):
    example = runpy.run_path(str(EXAMPLES / "resnet18.py"))
    torch.manual_seed(0)
    model = example["make_model"](torch)
    images = torch.randn(batch, 3, 224, 224)
    with torch.no_grad():
        for _ in range(3):  # moves the running statistics off their first values
            model(torch.randn(2, 3, 64, 64))
    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    ours, theirs = (example["classifier"](t, weights)(images.numpy()) for t in ("steppe", "torch"))
    assert np.abs(theirs).max() > 0.1
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)


def test_hmc_agrees_with_the_reference_posterior(capsys):
    runpy.run_path(str(EXAMPLES / "hmc.py"), run_name="__main__")
    found = [float(number) for number in re.findall(r"\d+\.\d+", capsys.readouterr().out)]
    # Each side has a Monte Carlo error of about 0.03.
    np.testing.assert_allclose(found, [4.411, 3.309, 3.602, 3.198], rtol=0, atol=0.15)
