"""Installs a distribution named `torch` whose only module turns itself into steppe.

It is one file, `torch.py`. Python prefers a package to it, so a PyTorch that is forced in beside
the alias wins, and the two share no code file.
"""

import base64
import hashlib
import importlib.metadata
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from steppe import torch_version
from steppe._compat import metadata

# An alias is known by these, whichever release of steppe wrote it.
_FIRST_LINE = "# Written by `steppe alias`. Undo it with `steppe alias --remove`.\n"
_INSTALLER = metadata.FILES["INSTALLER"]

_MODULE = f"""{_FIRST_LINE}
try:
    __import__("steppe._compat.redirect")._compat.redirect.become_torch(__name__)
except ModuleNotFoundError as error:
    if error.name == "steppe":
        error.msg += ". `torch` is an alias of it: install steppe, or run `pip uninstall torch`."
    raise
"""
_WHEEL = "Wheel-Version: 1.0\nGenerator: steppe\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class AliasError(Exception):
    """The environment does not allow the change."""


def _starts_with(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes().startswith(text.encode())


def _is_alias_module(path: Path) -> bool:
    return _starts_with(path, _FIRST_LINE)


def _alias_records(site: Path) -> list[Path]:
    """PyTorch's folder may have the same name, but then its installer has rewritten these files."""
    return [
        folder
        for folder in site.glob("torch-*.dist-info")
        if _starts_with(folder / "INSTALLER", _INSTALLER)
        and metadata.SUMMARY.encode() in (folder / "METADATA").read_bytes()
    ]


def _other_torches() -> Iterator[str]:
    """Where any `torch` but an alias lies, even one that the alias would hide."""
    specs = [PathFinder.find_spec("torch", [entry]) for entry in sys.path]
    # An editable install may have a finder of its own.
    specs += [finder.find_spec("torch", None) for finder in sys.meta_path]
    for spec in specs:
        if spec and spec.origin and not _is_alias_module(Path(spec.origin)):
            yield spec.origin
    for distribution in importlib.metadata.distributions(name="torch"):
        if distribution.read_text("INSTALLER") != _INSTALLER:
            yield str(distribution.locate_file(""))


def _site() -> Path:
    return Path(sysconfig.get_path("purelib"))


def _require_writable(site: Path) -> None:
    if not os.access(site, os.W_OK):
        raise AliasError(
            f"cannot write to {site}. Install steppe in a virtual environment of your own "
            "(python -m venv), or use `steppe run`, which changes nothing."
        )


def _record_line(name: str, text: str) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
    return f"{name},sha256={digest.decode()},{len(text.encode())}\n"


def _delete(site: Path) -> bool:
    """Whether there was anything to delete. It reads no RECORD, since that may be PyTorch's."""
    records, module = _alias_records(site), site / "torch.py"
    files = [*site.glob("__pycache__/torch.*.pyc"), module] if _is_alias_module(module) else []
    if records or files:
        _require_writable(site)
    for folder in records:
        shutil.rmtree(folder)
    for file in files:
        file.unlink()
    return bool(records or files)


def install() -> str:
    """Gives what to tell the user."""
    if other := next(_other_torches(), None):
        raise AliasError(
            f"PyTorch is installed, at {other}. Use an environment without it, or use "
            "`steppe run`, which works beside it."
        )
    site, record = _site(), f"torch-{torch_version.__version__}.dist-info"
    _require_writable(site)
    described = {**metadata.FILES, "WHEEL": _WHEEL, "REQUESTED": ""}
    files = {"torch.py": _MODULE} | {f"{record}/{name}": text for name, text in described.items()}
    lines = [_record_line(name, text) for name, text in files.items()]
    files[f"{record}/RECORD"] = "".join(lines) + f"{record}/RECORD,,\n"
    # Half-written metadata would break pip, so each part is moved into place whole.
    with tempfile.TemporaryDirectory(dir=site, prefix=".steppe-") as draft:
        Path(draft, record).mkdir()
        for name, text in files.items():
            Path(draft, name).write_text(text, encoding="utf-8")
        _delete(site)
        for name in ("torch.py", record):
            Path(draft, name).rename(site / name)
    return (
        f"In {sys.prefix}, `import torch` now gives steppe, and installers see "
        f"torch {torch_version.__version__}.\nUndo this with `steppe alias --remove`."
    )


def remove() -> str:
    """Gives what to tell the user."""
    if _delete(_site()):
        return f"Removed the alias from {sys.prefix}."
    return f"There is no alias in {sys.prefix}."
