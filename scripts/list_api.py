"""Writes docs/reference/names.md. Run it after adding a public name."""

import pkgutil
import textwrap
import types
from pathlib import Path

from steppe._compat.placeholders.table import MODULES

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference" / "names.md"
INTRODUCTION = """\
# List of names

These are the public names of the Python API. They work as in PyTorch, apart from the differences
and additions in [Compatibility](compatibility.md). `scripts/list_api.py` generates this page.
"""

PLACEHOLDERS = """
## Placeholders

These exist so that packages can be imported. [Compatibility](compatibility.md#placeholders)
explains the kinds. Private modules and names are left out.

| Module | Answer | Do nothing | Raise | Work |
|---|---|---|---|---|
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
    "backends.cuda",
    "backends.cudnn",
    "backends.mps",
    "compiler",
    "cpu",
    "cuda",
    "distributed",
    "distributed.nn.functional",
    "distributions",
    "distributions.constraints",
    "doctor",
    "fft",
    "func",
    "hub",
    "infer",
    "jit",
    "linalg",
    "masked",
    "multiprocessing",
    "nn",
    "nn.Module",
    "nn.attention",
    "nn.functional",
    "nn.init",
    "nn.parallel",
    "nn.utils",
    "nn.utils.parametrizations",
    "nn.utils.parametrize",
    "nn.utils.prune",
    "nn.utils.rnn",
    "optim",
    "optim.lr_scheduler",
    "optim.swa_utils",
    "overrides",
    "profiler",
    "safetensors",
    "serialization",
    "signal.windows",
    "sparse",
    "special",
    "testing",
    "torch_backend",
    "utils.checkpoint",
    "utils.data",
    "utils.dlpack",
    "utils.flop_counter",
    "utils.tensorboard",
]


def is_ours(item: object) -> bool:
    """Tells a namespace's own names from those that it merely imports."""
    home = getattr(item, "__module__", None) or "steppe"
    return not isinstance(item, types.ModuleType) and home.partition(".")[0] == "steppe"


def public_names(path: str) -> list[str]:
    space = pkgutil.resolve_name(f"steppe.{path}".rstrip("."))
    names = getattr(space, "__all__", dir(space))
    left_out = {"TYPE_CHECKING", "PackedSequence_"} | ({"Tensor"} if path else set())
    left_out.update(MODULES.get(f"steppe.{path}".rstrip("."), ()))
    return sorted(
        name
        for name in set(names) - left_out
        if not name.startswith("_") and hasattr(space, name) and is_ours(getattr(space, name))
    )


def section(path: str) -> str:
    names = textwrap.fill(", ".join(f"`{name}`" for name in public_names(path)), width=110)
    return f"\n## `{'.'.join(filter(None, ['steppe', path]))}`\n\n{names}\n"


def kind_of(module: str, name: str) -> str:
    row = MODULES.get(module, {}).get(name)
    if row and row.target:
        return kind_of(*row.target.rsplit(".", 1))
    return row.kind if row else "works"


def placeholders(module: str) -> str:
    names = sorted(name for name in MODULES[module] if not name.startswith("_"))
    cells = [
        ", ".join(f"`{name}`" for name in names if kind_of(module, name) == kind)
        for kind in ("answers", "does nothing", "raises", "works")
    ]
    return f"| `{module}` | {' | '.join(cells)} |\n" if names else ""


def current_page() -> str:
    public = sorted(module for module in MODULES if "._" not in module)
    table = PLACEHOLDERS + "".join(map(placeholders, public))
    return INTRODUCTION + "".join(map(section, NAMESPACES)) + table


if __name__ == "__main__":
    PAGE.write_text(current_page())
