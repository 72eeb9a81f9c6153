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


@pytest.mark.filterwarnings("error")
def test_eight_schools_agrees_with_the_reference_posterior(capsys):
    runpy.run_path(str(EXAMPLES / "eight_schools.py"), run_name="__main__")
    _, table, picture = capsys.readouterr().out.split("\n\n")
    rows = {name: cells for name, *cells in map(str.split, table.splitlines()[1:])}
    for name, reference in {"mu": (4.411, 3.309), "tau": (3.602, 3.198)}.items():
        values = np.array(rows[name], float)
        # The reference has an error of its own, of about 0.03.
        assert (np.abs(values[:2] - reference) < 4 * np.hypot(values[5:7], 0.03)).all()
    *bars, axis, labels = picture.splitlines()
    zero = labels.index(" 0 ") + 1
    assert axis[zero] == "┬"
    assert next(line for line in bars if line.startswith("tau")).index("█") == zero
