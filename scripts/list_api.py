"""Writes docs/reference/names.md. Run it after adding a public name."""

import functools
import importlib
import textwrap
import types
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference" / "names.md"
INTRODUCTION = """\
# List of names

These are the public names of the Python API. They work as in PyTorch, apart from the differences
and additions in [Compatibility](compatibility.md). `scripts/list_api.py` generates this page.
"""

NAMESPACES = [
    "",
    "Tensor",
    "accelerator",
    "amp",
    "autograd",
    "autograd.functional",
    "autograd.graph",
    "autograd.profiler",
    "backends.cudnn",
    "backends.mps",
    "cuda",
    "distributions",
    "distributions.constraints",
    "doctor",
    "fft",
    "func",
    "linalg",
    "nn",
    "nn.Module",
    "nn.functional",
    "nn.init",
    "nn.utils",
    "nn.utils.parametrizations",
    "nn.utils.parametrize",
    "optim",
    "optim.lr_scheduler",
    "optim.swa_utils",
    "profiler",
    "safetensors",
    "serialization",
    "signal.windows",
    "special",
    "torch_backend",
    "utils.checkpoint",
    "utils.data",
    "utils.dlpack",
]


def is_ours(item: object) -> bool:
    """Tells a namespace's own names from those that it merely imports."""
    home = getattr(item, "__module__", None) or "steppe"
    return not isinstance(item, types.ModuleType) and home.partition(".")[0] == "steppe"


def public_names(path: str) -> list[str]:
    space = functools.reduce(
        getattr, filter(None, path.split(".")), importlib.import_module("steppe")
    )
    names = getattr(space, "__all__", dir(space))
    borrowed = {"TYPE_CHECKING"} | ({"Tensor"} if path else set())
    return sorted(
        name
        for name in set(names) - borrowed
        if not name.startswith("_") and hasattr(space, name) and is_ours(getattr(space, name))
    )


def section(path: str) -> str:
    names = textwrap.fill(", ".join(f"`{name}`" for name in public_names(path)), width=110)
    return f"\n## `{'.'.join(filter(None, ['steppe', path]))}`\n\n{names}\n"


def current_page() -> str:
    return INTRODUCTION + "".join(map(section, NAMESPACES))


if __name__ == "__main__":
    PAGE.write_text(current_page())
