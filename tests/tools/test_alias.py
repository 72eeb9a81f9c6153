"""`steppe alias`, in virtual environments that hold no PyTorch. Nothing is downloaded."""

import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
import venv
import zipfile
from pathlib import Path

import pytest

import steppe
from steppe.__main__ import main
from steppe._compat import alias

VERSION = steppe.version.__version__


class Environment:
    """It borrows steppe and what steppe needs from the one that runs the tests."""

    def __init__(self, folder):
        self.folder, borrowed = folder, folder / "borrowed"
        venv.create(folder / "venv", symlinks=True)
        (self.site,) = folder.glob("venv/lib/python*/site-packages")
        borrowed.mkdir()
        (borrowed / "steppe").symlink_to(Path(steppe.__file__).parent)
        for name in ("numpy", "pip"):
            for path in Path(importlib.util.find_spec(name).origin).parents[1].glob(f"{name}*"):
                if path.name in (name, f"{name}.libs"):
                    (borrowed / path.name).symlink_to(path)
        (self.site / "borrowed.pth").write_text(str(borrowed))

    def python(self, *arguments):
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PIP_"))}
        command = [self.folder / "venv/bin/python", *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True
        )

    def succeed(self, *arguments):
        done = self.python(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pip(self, *arguments):
        return self.succeed("-m", "pip", "--isolated", "--disable-pip-version-check", *arguments)

    def alias(self, *arguments):
        return self.succeed("-m", "steppe", "alias", *arguments)

    def install(self, name, version, *options, needs=None):
        """Installs an empty package."""
        wheel = self.folder / f"{name}-{version}-py3-none-any.whl"
        record = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(wheel, "w") as archive:
            header = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            archive.writestr(f"{name}/__init__.py", "is_real = True")
            archive.writestr(
                f"{record}/METADATA", header + f"Requires-Dist: {needs}\n" * bool(needs)
            )
            tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            archive.writestr(f"{record}/WHEEL", tags)
            archive.writestr(f"{record}/RECORD", "")
        self.pip("install", "--no-index", "--no-compile", *options, wheel)

    def files(self):
        return {path: path.read_bytes() for path in self.site.rglob("*") if path.is_file()}


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


def test_torch_is_steppe_in_every_process_until_the_alias_is_removed(environment):
    before = environment.files()
    environment.alias()
    once = environment.files()
    environment.alias()
    assert environment.files() == once
    source = """
        import sys
        assert "steppe" not in sys.modules
        import torch.nn.functional as F
        import importlib.metadata, importlib.util, multiprocessing, pickle, torch, steppe

        assert F is steppe.nn.functional and torch.__name__ == "torch"
        assert importlib.util.find_spec("torch.absent") is None
        assert pickle.loads(b"ctorch.nn.modules.linear\\nLinear\\n.") is steppe.nn.Linear
        if __name__ == "__main__":
            print(torch.__version__, importlib.metadata.version("torch"))
    """
    child = """
        if __name__ == "__main__":
            import multiprocessing
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(eval, ["__import__('torch').ones(3).sum().item()"]))
    """
    (environment.folder / "main.py").write_text(textwrap.dedent(source + child))
    assert environment.succeed("main.py") == f"{VERSION} {VERSION}\n3.0\n"
    assert "Removed" in environment.alias("--remove")
    assert environment.files() == before
    assert "no alias" in environment.alias("--remove")


def test_pip_sees_it_as_installed_and_can_uninstall_it(environment):
    environment.alias()
    environment.install("vision", "1.0", needs=f"torch=={VERSION}")
    assert "No broken requirements" in environment.pip("check")
    environment.succeed("-c", "import torch")
    environment.pip("uninstall", "--yes", "torch")
    assert not [path for path in environment.files() if path.name.startswith("torch")]
    assert not list(environment.site.glob("torch*"))


@pytest.mark.parametrize(
    ("version", "option"),
    [(VERSION, "--ignore-installed"), ("2.8.0", "--ignore-installed"), ("2.8.0", "--upgrade")],
)
def test_a_pytorch_installed_over_it_wins_and_is_never_touched(environment, version, option):
    environment.alias()
    environment.install("torch", version, option)
    environment.succeed("-B", "-c", "from torch import is_real")
    before = environment.files()
    refusal = environment.python("-m", "steppe", "alias")
    assert refusal.returncode == 1 and "PyTorch is installed" in refusal.stderr
    assert environment.files() == before
    environment.alias("--remove")
    theirs = ("torch", f"torch-{version}.dist-info")
    assert environment.files() == {
        path: content
        for path, content in before.items()
        if path.parent.name in theirs or path.suffix == ".pth"
    }


@pytest.mark.parametrize("place", ["venv/lib/*/site-packages", "borrowed"])
def test_it_refuses_where_a_torch_without_metadata_can_be_imported(environment, place):
    module = next(environment.folder.glob(place)) / "torch.py"
    module.write_text("mine = True")
    assert str(module) in environment.python("-m", "steppe", "alias").stderr
    assert "no alias" in environment.alias("--remove")
    assert module.read_text() == "mine = True"


def test_run_needs_neither_pytorch_nor_safetensors(environment):
    source = """
        from safetensors.torch import load, save
        import importlib.metadata, torch
        print(importlib.metadata.version("torch"), load(save({"x": torch.ones(2)}))["x"].tolist())
    """
    (environment.folder / "main.py").write_text(textwrap.dedent(source))
    assert environment.succeed("-m", "steppe", "run", "main.py") == f"{VERSION} [1.0, 1.0]\n"


def test_it_says_what_to_do_once_steppe_is_gone(environment):
    environment.alias()
    (environment.folder / "borrowed" / "steppe").unlink()
    assert "pip uninstall torch" in environment.python("-c", "import torch").stderr.splitlines()[-1]


def test_it_refuses_an_environment_that_cannot_be_written(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(alias, "_site", lambda: tmp_path)
    monkeypatch.setattr(alias, "_other_torches", lambda: iter(()))
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    monkeypatch.setattr(sys, "argv", ["steppe", "alias"])
    assert main() == 1
    assert f"cannot write to {tmp_path}" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("group", ["test", "bench"])
def test_setup_does_not_take_the_alias_for_pytorch(environment, group):
    environment.alias()
    clone = environment.folder
    (clone / ".venv").symlink_to(clone / "venv")
    (clone / "scripts").mkdir()
    setup = shutil.copy(Path(__file__).parents[2] / "scripts" / "setup", clone / "scripts")
    done = subprocess.run([setup, group], capture_output=True, text=True)
    assert done.returncode == 1
    assert "steppe alias --remove" in done.stderr
