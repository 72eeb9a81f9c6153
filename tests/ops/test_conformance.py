"""PyTorch's own samples of ops, modules and optimizers give the same results in steppe.

An entry that steppe lacks is skipped, and the floors keep that from hiding a name that is lost.
"""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")

LEAST_PASSES = {
    ("ops", "float32"): 480,
    ("modules", "float32"): 81,
    ("optimizers", "float32"): 7,
}


@pytest.mark.parametrize(("database", "dtype"), LEAST_PASSES)
def test_every_entry_that_exists_passes(database, dtype):
    child = subprocess.run(
        [sys.executable, "-m", "support.databases", database, dtype],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    reports = [json.loads(line) for line in child.stdout.splitlines() if line.startswith("{")]
    assert child.returncode == 0, f"it stopped at {reports[-1:]}:\n{child.stderr[-2000:]}"
    failed = [f"{each['name']}{each['problems'][0]}" for each in reports if each.get("problems")]
    assert not failed, "\n".join(failed)
    assert sum(each.get("problems") == [] for each in reports) >= LEAST_PASSES[database, dtype]
