"""`steppe check`. In these sources, a line that must be reported ends with `# !` and the name."""

import codecs
import re
import sys
import textwrap
from pathlib import Path

import pytest

from steppe.__main__ import main
from steppe._compat.check import check

PROGRAMS = {
    "imports": """
        import torch.absent  # ! torch.absent
        import torch.nn.absent as gone  # ! torch.nn.absent
        from torch.nn import (
            Linear,
            Absent,  # ! torch.nn.Absent
        )
        from torch.nn.utils.weight_norm import weight_norm
        from torch.gone import *  # ! torch.gone
        import importlib, steppe
        importlib.import_module("torch.lost")  # ! torch.lost
        steppe.absent  # ! steppe.absent
        Absent(gone.thing)
    """,
    "chains and aliases": """
        import torch as t, torch.nn.functional as F
        from torch import nn
        from torch.nn import *
        G = nn.functional
        F.relu(G.absent(t.ones(1)))  # ! torch.nn.functional.absent
        functional.absent  # ! torch.nn.functional.absent
        print(f"{t.linalg.absent}", t.__version__.split("."))  # ! torch.linalg.absent
        getattr(t, "absent")  # ! torch.absent
        t.version.cuda.split("."), t.ops.mine.defined_at_run_time()
        t.backends.cudnn.benchmark = True
        t.backends.absent.flag = True  # ! torch.backends.absent
        class Net(nn.Absent):  # ! torch.nn.Absent
            async def forward(self, x: t.Absent):  # ! torch.Absent
                y: t.Unevaluated = x
                return [later.absent for _ in x]  # ! torch.fft.absent
        from torch import fft as later
    """,
    "variables that hide a module": """
        import torch.nn.functional as F
        from torch import nn, optim
        def f(F, *nn): return F.shape, nn.count
        def g(x):
            B, F = x.shape
            return F.bit_length(), [nn.upper() for nn in "ab"], lambda optim: optim.step()
        class C:
            nn = 3
            def method(self): return nn.absent  # ! torch.nn.absent
        optim = optim.SGD([])
        optim.step()
    """,
    "methods": """
        import torch
        x = torch.ones(2).to_sparse_csr()  # ! Tensor.to_sparse_csr
        x.to_mkldnn()  # ! Tensor.to_mkldnn
        torch.Tensor.absent  # ! torch.Tensor.absent
        print(options.int_repr, x.sum(), x.dequantize())
        class Mine:
            def dequantize(self): ...
    """,
    "placeholders": """
        import torch
        from torch.jit import freeze, RecursiveScriptModule
        Graph = torch.fx.GraphModule
        isinstance(x, (RecursiveScriptModule, Graph)) or x.dtype == torch.float8_e5m2
        def f(x: Graph): ...
        freeze(f)  # ! torch.jit.freeze
        Graph(f)  # ! torch.fx.GraphModule
        x.to(torch.float8_e5m2)  # ! torch.float8_e5m2
        try:
            freeze(f)
        except RuntimeError:
            pass
        torch.jit.unused(torch.xpu.is_available)
    """,
    "handlers": """
        import contextlib, sys
        try:
            import torch, torch.absent
            from torch.nn import Absent
            torch.absent.start()
            torch.other  # ! torch.other
            def later():
                import torch.late  # ! torch.late
        except (OSError, ImportError):
            torch = Absent = None
        if Absent:
            torch.absent.go(Absent.make())
        try:
            torch.first
        except Exception:
            torch.second  # ! torch.second
        with contextlib.suppress(AttributeError):
            torch.third
        try:
            import torch.needed  # ! torch.needed
        except ImportError:
            sys.exit("install it")
    """,
    "probes": """
        import torch
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from torch import Absent
        if hasattr(torch, "absent") and torch.absent.is_on():
            torch.absent.go()
        else:
            torch.fallback  # ! torch.fallback
        torch.absent  # ! torch.absent
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.unheard_of()  # ! torch.distributed.unheard_of
        on_xpu = torch.xpu.is_available()
        torch.xpu.absent() if on_xpu else None
        getattr(torch, "optional", None)
        if not hasattr(torch, "added"):
            torch.added = 1
        torch.added
        class Net:
            def __init__(self): self.fast = hasattr(torch, "fast")
            def forward(self):
                if self.fast: torch.fast()
                if self.other: torch.slow()  # ! torch.slow
        def report():
            if not torch.xpu.is_available():
                return
            torch.xpu.synchronize()
    """,
    "lazy annotations": """
        from __future__ import annotations
        import torch
        def f(x: torch.Absent = torch.default) -> torch.Absent: ...  # ! torch.default
    """,
    "long chains": "import torch\nif a: pass\n"
    + "elif a: pass\n" * 500
    + "else: torch.absent"
    + " + 1" * 500
    + "  # ! torch.absent",
    "no torch": "frame.coalesce(1)",
}


def assert_reports_the_marked(folder, sources):
    expected = []
    for name, source in sources.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        for line, text in enumerate(source.splitlines(), 1):
            expected += [(path, line, name) for name in re.findall(r"# ! (\S+)", text)]
    result = check([folder / "main.py"])
    assert not result.errors
    assert [(x.path, x.line, x.message.split()[0]) for x in result.missing] == sorted(expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_script(name, tmp_path):
    assert_reports_the_marked(tmp_path, {"main.py": PROGRAMS[name]})


def test_its_own_modules_are_read_and_none_is_run(tmp_path):
    sources = {
        "main.py": """
            import json, not_installed, net.layers
            from common import *
            from plain_folder import tool
            F.absent  # ! torch.nn.functional.absent
            net.layers.nn.Absent  # ! torch.nn.Absent
            try:
                import optional
            except ImportError:
                pass
            def later():
                import late
        """,
        "common.py": """
            import main, torch, torch.nn.functional as F
            raise SystemExit("it ran")
            if __name__ == "__main__":
                torch.absent
        """,
        "net/__init__.py": "from . import sibling",
        "net/sibling.py": "from torch import absent  # ! torch.absent",
        "net/layers.py": "from .deep.inner import nn",
        "net/deep/inner.py": "from .. import layers\nfrom torch import nn, gone  # ! torch.gone",
        "plain_folder/tool.py": "import torch.absent  # ! torch.absent",
        "optional.py": "import torch.absent",
        "late.py": "import torch.absent  # ! torch.absent",
        "unused.py": "import torch.absent",
    }
    assert_reports_the_marked(tmp_path, sources)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def command(content, name="job.py"):
        Path(name).write_bytes(content)
        monkeypatch.setattr(sys, "argv", ["steppe", "check", name])
        return main(), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return command


SOURCE = "import torch\ntorch.sparse_absent('é\\d')\n"


@pytest.mark.parametrize(
    "content",
    [
        f"\n{SOURCE}".encode(),
        codecs.BOM_UTF8 + f"\n{SOURCE}".encode(),
        f"\n{SOURCE}".replace("\n", "\r\n").encode(),
        f"\n{SOURCE}".replace("\n", "\r").encode(),
        f"# coding: latin-1\n{SOURCE}".encode("latin-1"),
    ],
)
def test_the_report_of_a_file_however_it_was_saved(command, content):
    status, output, errors = command(content)
    assert (status, errors) == (1, "")
    assert output.startswith("job.py:3: torch.sparse_absent is missing. Sparse tensors")
    assert Path(output.splitlines()[-1].removeprefix("See ")).is_file()


@pytest.mark.parametrize(
    "content", [b"def (", SOURCE.encode("utf-16"), SOURCE.encode("latin-1"), b"# coding: none\n"]
)
def test_a_file_that_python_refuses_is_an_error(command, content):
    status, output, errors = command(content)
    assert (status, output) == (2, "") and re.fullmatch(r"job\.py:\d: .+\n", errors)


def test_a_clean_script_passes_and_a_notebook_is_refused(command):
    assert command(b"import torch") == (0, "Found nothing that steppe lacks, in 1 file read.\n", "")
    with pytest.raises(SystemExit, match="2"):
        command(b"{}", "job.ipynb")
