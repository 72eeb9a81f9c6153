"""`steppe run`, which runs a PyTorch script unedited."""

import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

import steppe


def command(*arguments):
    argv = [sys.executable, "-m", "steppe", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True)


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        return command("run", tmp_path / "script.py", *arguments)

    return run


def test_every_spelling_of_an_import_gives_steppes_own_module(run, tmp_path):
    (tmp_path / "neighbour.py").write_text("from torch.nn import Linear")
    done = run("""
        import torch, torch.nn as nn, torch.nn.functional as F, torch.backends.cudnn as cudnn
        from torch import optim
        from torch.nn.modules.conv import Conv2d
        from torch.func import grad
        import neighbour, steppe

        cudnn.benchmark = cudnn.enabled = True
        assert (torch, nn, F, optim) == (steppe, steppe.nn, steppe.nn.functional, steppe.optim)
        assert (Conv2d, neighbour.Linear) == (nn.Conv2d, nn.Linear)
        assert (nn.__name__, nn.__spec__.name) == ("steppe.nn", "steppe.nn")
        print(__name__, grad(torch.square)(torch.tensor(3.0)).item())
    """)
    assert (done.stdout, done.stderr, done.returncode) == ("__main__ 6.0\n", "", 0)


def test_arguments_and_the_exit_status_pass_through(run):
    done = run("import sys; print(sys.argv[1:]); sys.exit(7)", "--help", "--", "a b", "--version")
    assert (done.stdout, done.returncode) == ("['--help', '--', 'a b', '--version']\n", 7)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import torch.jit", "no counterpart of torch.jit"),
        ("import torch.nn.functional.nothing", "torch.nn.functional.nothing"),
        ("import torch; torch.jit.trace", "no attribute 'jit'"),
        ("from torch import nothing", "'nothing'"),
        ("from torchvision import datasets", "torchvision is built on PyTorch's internals"),
        ("def (", "SyntaxError"),
    ],
)
def test_what_is_missing_is_named(run, source, message):
    done = run(source)
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]
    assert "runpy" not in done.stderr


@pytest.mark.parametrize("arguments", [(), ("run",), ("run", "absent.py"), ("walk", "a.py")])
def test_misuse_gets_the_usage(arguments):
    done = command(*arguments)
    assert (done.returncode, done.stderr[:13]) == (2, "usage: steppe")


def test_the_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert steppe.__version__ == project["version"]
    assert command("--version").stdout == f"steppe {project['version']}\n"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_children_and_their_children_are_redirected(run, method):
    source = """
        import multiprocessing, sys
        from concurrent.futures import ProcessPoolExecutor
        import torch

        class Data(torch.utils.data.Dataset):
            __len__ = lambda self: 1
            __getitem__ = lambda self, i: torch.__name__

        def names(context):
            options = {"num_workers": 1, "multiprocessing_context": context}
            return torch.__name__, list(torch.utils.data.DataLoader(Data(), **options))

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            context.set_forkserver_preload(["torch"])
            with ProcessPoolExecutor(1, context) as pool:
                print(pool.submit(names, sys.argv[1]).result())
    """
    done = run(source, method)
    assert (done.stdout, done.stderr) == ("('steppe', [['steppe']])\n", "")
