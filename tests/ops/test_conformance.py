"""PyTorch's own samples of ops, modules and optimizers give the same results in steppe.

An entry that steppe lacks is skipped, as is a call that it refuses for being complex. The floors
keep that from hiding a name that is lost.
"""

import json
import os
import re
import subprocess
import sys

import pytest

pytest.importorskip("torch")

LEAST_PASSES = {
    ("ops", "float32"): 604,
    ("ops", "complex64"): 283,
    ("modules", "float32"): 114,
    ("optimizers", "float32"): 14,
}
REFUSES_COMPLEX = re.compile(r": refused with (NotImplemented|Runtime)Error\(.*complex")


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
    failed = [
        f"{each['name']}{problem}"
        for each in reports
        for problem in each.get("problems") or ()
        if not (dtype == "complex64" and REFUSES_COMPLEX.search(problem))
    ]
    assert not failed, "\n".join(failed)
    assert sum(each.get("problems") == [] for each in reports) >= LEAST_PASSES[database, dtype]
