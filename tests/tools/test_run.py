"""`steppe run`, which runs a PyTorch script unedited."""

import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

import steppe


def command(*arguments, **options):
    argv = [sys.executable, "-m", "steppe", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, **options)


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
        assert (nn, F, optim) == (steppe.nn, steppe.nn.functional, steppe.optim)
        assert (Conv2d, neighbour.Linear) == (nn.Conv2d, nn.Linear)
        assert (nn.__name__, nn.__spec__.name) == ("steppe.nn", "steppe.nn")
        print(__name__, grad(torch.square)(torch.tensor(3.0)).item())
    """)
    assert (done.stdout, done.stderr, done.returncode) == ("__main__ 6.0\n", "", 0)


def test_types_print_under_pytorchs_names_and_are_still_saved(run):
    done = run("""
        import io, steppe, torch

        x, file = torch.ones(1, dtype=torch.half), io.BytesIO()
        torch.save([x, x.dtype], file)
        file.seek(0)
        steppe.safetensors.save_file({"x": x}, __file__ + ".weights")
        weights = steppe.safetensors.safe_open(__file__ + ".weights")
        assert weights.get_slice("x").get_dtype() == "F16"
        print(x.type(), *torch.load(file), x.shape)
    """)
    assert (
        done.stdout
        == "torch.HalfTensor tensor([1.], dtype=torch.float16) torch.float16 torch.Size([1])\n"
    )


def test_placeholder_dtypes_print_under_pytorchs_names_too(run):
    done = run("import torch; print(torch.qint8, torch.float8_e5m2)")
    assert done.stdout == "torch.qint8 torch.float8_e5m2\n"


def test_torch_has_pytorchs_identity_and_loads_nothing_of_pytorchs(run):
    done = run("""
        import importlib.metadata, pickle, sys, types
        from importlib.util import find_spec

        assert find_spec("torch").name == "torch"
        import torch, steppe

        assert type(torch) is types.ModuleType and torch.__name__ == torch.__spec__.name == "torch"
        assert torch.__version__ > (2, 9) and steppe.__version__ < "2"
        assert importlib.metadata.version("torch") == torch.__version__ == torch.version.__version__
        for absent in "torch.absent torch.fft.absent torch._numpy functorch torchgen".split():
            assert find_spec(absent) is None, absent
        assert {"add", "load", "linalg"} <= set(dir(torch))
        from torch import *
        assert (load, Tensor) == (steppe.load, steppe.Tensor) and "random" not in dir()
        torch.answer = 42
        from torch import answer
        assert pickle.loads(b"ctorch.nn.modules.linear\\nLinear\\n.") is steppe.nn.Linear
        assert "libtorch" not in open("/proc/self/maps").read()
    """)
    assert (done.stderr, done.returncode) == ("", 0)


def test_the_compiler_and_the_doctor_take_torch_for_steppe(run):
    done = run("""
        import torch, steppe

        @torch.compile(fullgraph=True)
        def step(x):
            return getattr(torch, name)(torch.linalg.vector_norm(torch.abs(x)))

        name = "neg"
        print([step(torch.ones(4)).item() for _ in range(3)])
        torch.abs = torch.zeros_like
        print(step(torch.ones(4)).item())
        with steppe.doctor.watch(show=False) as watch:
            torch.exp(torch.ones(2))
        print([call["op"] for call in watch.report.figures["calls"]], torch.exp is steppe.exp)
    """)
    assert (done.stdout, done.stderr) == ("[-2.0, -2.0, -2.0]\n-0.0\n['exp'] True\n", "")


def test_no_import_overwrites_a_name_of_its_package(run):
    done = run("""
        import importlib, pkgutil, sys, torch, steppe

        for package in ("nn", "optim", "autograd", "distributions", "utils"):
            path = getattr(steppe, package).__path__
            for found in pkgutil.walk_packages(path, f"steppe.{package}."):
                parent, _, name = found.name.rpartition(".")
                if name in vars(sys.modules[parent]):
                    before = getattr(sys.modules[parent], name)
                    importlib.import_module(found.name.replace("steppe", "torch", 1))
                    assert getattr(sys.modules[parent], name) is before, found.name
    """)
    assert (done.stderr, done.returncode) == ("", 0)


@pytest.mark.parametrize("name", ["tool", "tool.__main__"])
def test_a_module_runs_as_under_python(tmp_path, name):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "__init__.py").write_text("import sys; seen = sys.argv[:]")
    (tmp_path / "tool" / "__main__.py").write_text(
        "import sys; from . import seen\n"
        "print(__name__, __spec__.name, __file__, seen, sys.argv, sys.path[0]); sys.exit(3)"
    )
    arguments = ["-m", name, "-m", "--help"]
    ours = command("run", *arguments, cwd=tmp_path)
    theirs = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True)
    assert (ours.stdout, ours.stderr, ours.returncode) == (theirs.stdout.decode(), "", 3)


def test_arguments_and_the_exit_status_pass_through(run):
    done = run("import sys; print(sys.argv[1:]); sys.exit(7)", "--help", "--", "a b", "--version")
    assert (done.stdout, done.returncode) == ("['--help', '--', 'a b', '--version']\n", 7)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import torch.absent", "no counterpart of torch.absent"),
        ("import torch.nn.functional.nothing", "torch.nn.functional.nothing"),
        ("import torch; torch.absent.trace", "no attribute 'absent'"),
        ("from torch import nothing", "'nothing'"),
        ("import torch; torch.nn.functional.nothing", "'nothing'"),
        ("import torch; torch.ones(1).nothing", "'nothing'"),
        ("def (", "SyntaxError"),
    ],
)
def test_what_is_missing_is_named(run, source, message):
    done = run(source)
    assert done.returncode == 1
    error, _, page = done.stderr.partition("See ")
    assert message in error.splitlines()[-1]
    assert Path(page.partition(". Did you mean")[0].strip()).is_file() == ("torch" in source)
    assert "runpy" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    ["", "run", "run absent.py", "walk a.py", "run -m", "run -m absent.child", "run -m email"],
)
def test_misuse_gets_the_usage(arguments):
    done = command(*arguments.split())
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
            __getitem__ = lambda self, i: torch.nn.__name__

        def names(context):
            options = {"num_workers": 1, "multiprocessing_context": context}
            return torch.nn.__name__, list(torch.utils.data.DataLoader(Data(), **options))

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            context.set_forkserver_preload(["torch"])
            with ProcessPoolExecutor(1, context) as pool:
                print(pool.submit(names, sys.argv[1]).result())
    """
    done = run(source, method)
    assert (done.stdout, done.stderr) == ("('steppe.nn', [['steppe.nn']])\n", "")
