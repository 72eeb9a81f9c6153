"""Whole PyTorch programs give the same numbers under `steppe run`."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parent / "programs"


@pytest.mark.parametrize("program", sorted(FOLDER.glob("[a-z]*.py")), ids=lambda path: path.stem)
def test_same_numbers(program, capsys, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    runpy.run_path(str(program))
    del sys.modules["_common"]  # it holds the random state
    theirs = json.loads(capsys.readouterr().out)
    ours = json.loads(subprocess.check_output([sys.executable, "-m", "steppe", "run", program]))
    assert (ours["library"], theirs["library"]) == ("steppe", "torch")
    np.testing.assert_allclose(ours["result"], theirs["result"], rtol=1e-4)
