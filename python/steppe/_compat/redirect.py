"""Makes `import torch`, and the import of any of its submodules, give steppe's.

A child process runs this file by its path, so it imports nothing of steppe's. Otherwise a fork
server would load steppe, and all of its children would draw the same random numbers.
"""

import importlib
import importlib.abc
import importlib.util
import multiprocessing.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_REPLACEMENTS = {"torch": "steppe", "safetensors.torch": "steppe.safetensors"}
_NEED_PYTORCH = {
    "gpytorch",
    "lightning",
    "pyro",
    "pytorch_lightning",
    "torch_geometric",
    "torchaudio",
    "torchtext",
    "torchvision",
}


def _replacement(name: str) -> str | None:
    for theirs, ours in _REPLACEMENTS.items():
        if name == theirs or name.startswith(f"{theirs}."):
            return ours + name.removeprefix(theirs)
    return None


def _exists(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # its parent is not a package
        return False


class _Redirect(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _NEED_PYTORCH:
            raise ModuleNotFoundError(
                f"{name} is built on PyTorch's internals, so it cannot run on steppe. "
                "Run this script with PyTorch itself.",
                name=name,
            )
        ours = _replacement(name)
        if ours is None:
            return None
        if not _exists(ours):
            message = f"steppe has no counterpart of {name}. See docs/reference/compatibility.md."
            raise ModuleNotFoundError(message, name=name)
        return ModuleSpec(name, self, loader_state=ours)

    def exec_module(self, module: ModuleType) -> None:
        # The import gives whatever is under its name afterwards, so steppe's module stays as it is.
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def _redirect_children() -> None:
    """`multiprocessing` starts each new interpreter through one function, as `python -c CODE`."""
    start = multiprocessing.util.spawnv_passfds
    prelude = (
        "from importlib.machinery import SourceFileLoader as Loader; "
        f"scope = {{'__name__': 'steppe._compat.redirect', '__file__': {__file__!a}}}; "
        "exec(Loader('', scope['__file__']).get_code(''), scope); scope['redirect_torch'](); "
    )

    def start_redirected(path: Any, args: Sequence[Any], passfds: Sequence[int]) -> int:
        args = list(args)
        if "-c" in args:
            code = args.index("-c") + 1
            args[code] = prelude + args[code]
        return start(path, args, passfds)

    multiprocessing.util.spawnv_passfds = start_redirected


def redirect_torch() -> None:
    """Holds for the rest of the process, for its forks, and for what `multiprocessing` starts."""
    if "torch" in sys.modules:
        raise RuntimeError("PyTorch has already been imported, so steppe cannot take its place")
    sys.meta_path.insert(0, _Redirect())
    _redirect_children()
