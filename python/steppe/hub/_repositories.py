"""Models from the `hubconf.py` of a folder, or of a repository on GitHub."""

import builtins
import contextlib
import importlib.util
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias
from urllib.error import HTTPError, URLError
from urllib.parse import quote

from steppe.hub._cache import get_dir
from steppe.hub._download import download_url_to_file, open_url

_SITE = "https://github.com"
_API = "https://api.github.com"
_TRUSTED_OWNERS = ("facebookresearch", "facebookincubator", "pytorch", "fairinternal")
_REPOSITORY = re.compile(r"(\w[\w-]*)/(\w[\w.-]*)(?::([^\s:\\\0]+))?", re.ASCII)

_Trust: TypeAlias = bool | str | None


def _folder(owner: str, name: str, ref: str) -> Path:
    return Path(get_dir(), f"{owner}_{name}_{ref.replace('/', '_')}")


def _default_branch(owner: str, name: str) -> str:
    for ref in ("main", "master"):
        if _folder(owner, name, ref).is_dir():
            return ref
    try:
        open_url(f"{_SITE}/{owner}/{name}/tree/main/").close()
    except HTTPError as error:
        if error.code != 404:
            raise
        return "master"
    except URLError as error:
        raise RuntimeError(
            f"hub: {owner}/{name} is not in {get_dir()}, and GitHub cannot be reached"
        ) from error
    return "main"


def _expect_trust(owner: str, name: str, trust: _Trust) -> None:
    """Asks about a repository that is new, unless `trust` is True. The answer is remembered."""
    record, entry = Path(get_dir(), "trusted_list"), f"{owner}_{name}"
    listed = record.exists() and entry in record.read_text().split()
    known = listed or owner in _TRUSTED_OWNERS
    if trust is not True and (trust is False or not known):
        try:
            answer = input(f"Download {owner}/{name}, and run its code now and in future? [y/N] ")
        except EOFError:
            answer = ""
        if answer.strip().lower() not in ("y", "yes"):
            raise RuntimeError(
                f"hub: {owner}/{name} is untrusted. Pass trust_repo=True to run its code."
            )
    if not known:
        record.parent.mkdir(parents=True, exist_ok=True)
        with record.open("a") as file:
            print(entry, file=file)


def _expect_own_ref(owner: str, name: str, ref: str) -> None:
    """GitHub serves the commits of any fork under the original's name too."""
    token = os.environ.get("GITHUB_TOKEN")
    headers = {"Authorization": f"token {token}"} if token else None
    for kind in ("branches", "tags"):
        for page in itertools.count(1):
            url = f"{_API}/repos/{owner}/{name}/{kind}?per_page=100&page={page}"
            with open_url(url, headers) as response:
                entries = json.load(response)
            if not entries:
                break
            if any(
                ref == each["name"] or each["commit"]["sha"].startswith(ref) for each in entries
            ):
                return
    raise ValueError(
        f"hub: {ref} is no branch or tag of {owner}/{name}, so it may be a fork's. "
        "Name the fork, or pass skip_validation=True."
    )


def _unpack(archive: Path, into: Path) -> Path:
    """The one folder that the archive holds."""
    with zipfile.ZipFile(archive) as opened:
        for member in opened.namelist():
            if not (into / member).resolve().is_relative_to(into.resolve()):
                raise ValueError(f"hub: the archive's member {member!r} lies outside its folder")
        opened.extractall(into)
    found = [*into.iterdir()] if into.is_dir() else []
    if len(found) != 1 or not found[0].is_dir():
        raise ValueError("hub: expected an archive of one folder")
    return found[0]


def _fetch(github: str, reload: bool, trust: _Trust, verbose: bool, skip_validation: bool) -> Path:
    match = _REPOSITORY.fullmatch(github)
    if not match or ".." in (match[3] or ""):
        raise ValueError(f"hub: expected 'owner/name' or 'owner/name:ref', but got {github!r}")
    if not isinstance(trust, bool) and trust not in (None, "check"):
        raise ValueError(f"hub: expected True, False or 'check' as trust_repo, but got {trust!r}")
    owner, name, ref = match.groups()
    ref = ref or _default_branch(owner, name)
    folder = _folder(owner, name, ref)
    if trust is False or trust is True or not folder.is_dir():
        _expect_trust(owner, name, trust)
    if folder.is_dir() and not reload:
        if verbose:
            print(f"Using cache found in {folder}", file=sys.stderr)
        return folder
    if not skip_validation:
        _expect_own_ref(owner, name, ref)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        url, archive = f"{_SITE}/{owner}/{name}/zipball/{quote(ref)}", Path(scratch, "archive")
        print(f'Downloading: "{url}" to {folder}', file=sys.stderr)
        download_url_to_file(url, archive, progress=False)
        unpacked = _unpack(archive, Path(scratch, "unpacked"))
        shutil.rmtree(folder, ignore_errors=True)
        unpacked.rename(folder)
    return folder


@contextlib.contextmanager
def _configuration(folder: Path) -> Iterator[ModuleType]:
    """The folder's `hubconf.py`. Its neighbours can be imported while the block runs."""
    spec: Any = importlib.util.spec_from_file_location("hubconf", folder / "hubconf.py")
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module)
        yield module
    finally:
        sys.path.remove(str(folder))


def _entry_point(module: ModuleType, model: str) -> Callable[..., Any]:
    if not isinstance(model, str):
        raise ValueError(f"hub: expected a function's name, but got {type(model).__name__}")
    needed = getattr(module, "dependencies", None) or ()
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        raise RuntimeError(f"hub: missing dependencies: {', '.join(missing)}")
    function: Callable[..., Any] | None = getattr(module, model, None)
    if not callable(function):
        raise RuntimeError(f"hub: {module.__file__} has no function {model!r}")
    return function


def list(
    github: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: _Trust = "check",
    verbose: bool = True,
) -> builtins.list[str]:
    """The names that `load` takes for the repository `owner/name[:ref]`."""
    with _configuration(_fetch(github, force_reload, trust_repo, verbose, skip_validation)) as hub:
        return sorted(key for key, value in vars(hub).items() if key[0] != "_" and callable(value))


def help(
    github: str,
    model: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: _Trust = "check",
) -> str | None:
    """The docstring of one of the repository's models."""
    with _configuration(_fetch(github, force_reload, trust_repo, True, skip_validation)) as hub:
        return _entry_point(hub, model).__doc__


def load(
    repo_or_dir: str | os.PathLike[str],
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: _Trust = "check",
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """Calls the function `model` of a repository's `hubconf.py`, or of a "local" folder's."""
    if source.lower() == "github":
        folder = _fetch(os.fspath(repo_or_dir), force_reload, trust_repo, verbose, skip_validation)
    elif source.lower() == "local":
        folder = Path(repo_or_dir)
    else:
        raise ValueError(f"hub: expected 'github' or 'local' as source, but got {source!r}")
    with _configuration(folder) as hub:
        return _entry_point(hub, model)(*args, **kwargs)
