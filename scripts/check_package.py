"""Checks what a wheel holds, and runs the demo on it and on an install from git.

usage: .venv/bin/python scripts/check_package.py WHEEL

The install from git sees only what is committed.
"""

import email
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MAX_WHEEL_BYTES = 10_000_000
MIN_ACCURACY = 97.0

IMPORT_CHECK = """
import pathlib, sys, steppe
assert pathlib.Path(steppe.__file__).is_relative_to(sys.prefix), steppe.__file__
assert not {"rich", "torch"} & sys.modules.keys(), "import steppe loads rich or torch"
assert (steppe.ones(3) * 2).sum().item() == 6
assert steppe.linalg.matrix_rank(steppe.eye(3)) == 3
assert "libscipy_openblas.so" in open("/proc/self/maps").read(), "it took another LAPACK"
try:
    steppe.absent
except AttributeError as error:
    page = pathlib.Path(str(error).partition("See ")[2])
assert page.is_relative_to(pathlib.Path(sys.prefix).resolve()) and page.is_file(), page
"""


def require(condition, message):
    if not condition:
        sys.exit(f"check_package: {message}")


class Sandbox:
    """A new virtual environment, in a folder outside the checkout."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", with_pip=True)

    def python(self, *args):
        command = [self.folder / "venv" / "bin" / "python", *args]
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        run = subprocess.run(command, cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True)
        require(run.returncode == 0, f"{run.stdout}\nfailed: python {' '.join(map(str, args))}")
        return run.stdout

    def pip(self, *args):
        self.python("-m", "pip", "--quiet", "--disable-pip-version-check", *args)

    def run_demo(self, source):
        example = shutil.copy(ROOT / "examples" / "train_digits.py", self.folder)
        last_line = self.python(example).splitlines()[-1]
        print(f"{source}: {last_line}", flush=True)
        match = re.search(r"test accuracy ([\d.]+)%", last_line)
        require(match and float(match[1]) >= MIN_ACCURACY, f"expected {MIN_ACCURACY}% or more")


def check_contents(wheel):
    size = wheel.stat().st_size
    print(f"{wheel.name}: {size / 1e6:.1f} MB", flush=True)
    require(size < MAX_WHEEL_BYTES, "the wheel is too large")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        require("steppe/py.typed" in names, "the wheel has no py.typed")
        require(any(re.match(r"steppe/_C\b.*\.pyi", name) for name in names), "it has no stubs")
        strays = [name for name in names if not re.match(r"steppe(/|-.*\.dist-info/)", name)]
        require(not strays, f"the wheel has files outside the package: {strays}")
        for library in (name for name in names if name.endswith(".so")):
            require(b"libhwy" not in archive.read(library), f"{library} needs Highway to run")
        (metadata,) = (name for name in names if name.endswith(".dist-info/METADATA"))
        requirements = email.message_from_bytes(archive.read(metadata)).get_all("Requires-Dist")
    needs = {re.match(r"[\w-]+", line)[0] for line in requirements if "extra ==" not in line}
    expected = {"numpy", "rich", "scipy-openblas32"}
    require(needs == expected, f"expected it to need {expected}, but it needs {needs}")


def main():
    require(len(sys.argv) == 2, f"expected one wheel\n{__doc__}")
    wheel = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        sandbox = Sandbox(Path(folder))
        check_contents(wheel)

        sandbox.pip("install", "--no-compile", wheel)
        sandbox.python("-c", IMPORT_CHECK)
        sandbox.python("-m", "steppe", "alias")
        sandbox.pip("install", "--no-index", "torch")
        sandbox.python("-c", "import torch, steppe; assert torch.Tensor is steppe.Tensor")
        sandbox.python("-m", "steppe", "alias", "--remove")
        sandbox.pip("install", "--no-compile", "scikit-learn")
        sandbox.run_demo("wheel")

        sandbox.pip("uninstall", "--yes", "steppe")
        sandbox.pip("install", f"git+{ROOT.as_uri()}")
        sandbox.python("-c", IMPORT_CHECK)
        sandbox.run_demo("git")


if __name__ == "__main__":
    main()
