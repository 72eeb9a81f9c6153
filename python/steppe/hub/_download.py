"""Downloads that arrive whole or not at all."""

import hashlib
import os
import re
import shutil
import sys
import warnings
import zipfile
from typing import Any
from urllib.parse import urlparse

import steppe
from steppe._paths import replacing
from steppe.hub._cache import get_dir
from steppe.hub._progress import tqdm

#: The start of a file's SHA-256, as in `resnet18-f37072fd.pth`.
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_CHUNK_BYTES = 1 << 20
_SILENCE_SECONDS = 120


def open_url(url: str, headers: dict[str, str] | None = None) -> Any:
    from urllib.request import Request, urlopen

    request = Request(url, headers={"User-Agent": "steppe.hub"})
    for name, value in (headers or {}).items():
        request.add_unredirected_header(name, value)
    return urlopen(request, timeout=_SILENCE_SECONDS)


def plain_name(name: str, what: str) -> str:
    """`name`, if joining it to a folder gives an entry of that folder."""
    if name in ("", ".", "..") or any(mark in name for mark in "/\\\0"):
        raise ValueError(f"hub: expected a name without folders as {what}, but got {name!r}")
    return name


def _check_hash(digest: str, prefix: str | None, source: str) -> None:
    if prefix is not None and not digest.startswith(prefix.lower()):
        raise RuntimeError(
            f"hub: invalid hash value for {source}: expected {prefix}..., but got {digest}"
        )


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Downloads to `dst`, which is left as it was unless the file has the length that the server
    announced, and a SHA-256 that starts with `hash_prefix`."""
    digest, received = hashlib.sha256(), 0
    with replacing(os.path.expanduser(dst)) as file, open_url(url) as response:
        announced = response.headers.get("Content-Length", "")
        length = int(announced) if announced.isdecimal() else None
        with tqdm(total=length, disable=not progress, unit="B", unit_scale=True) as bar:
            while chunk := response.read(_CHUNK_BYTES):
                file.write(chunk)
                digest.update(chunk)
                received += len(chunk)
                bar.update(len(chunk))
        if length not in (None, received):
            raise RuntimeError(f"hub: {url} ended after {received} of its {length} bytes")
        _check_hash(digest.hexdigest(), hash_prefix, url)


def _unwrapped(path: str) -> str:
    """Some old weights are published as an archive of one file, which is then kept beside it."""
    if not zipfile.is_zipfile(path):
        return path
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) != 1 or members[0].is_dir():
            return path
        inner = f"{path}.unzipped"
        if not os.path.exists(inner) or os.path.getmtime(inner) < os.path.getmtime(path):
            with replacing(inner) as file, archive.open(members[0]) as source:
                shutil.copyfileobj(source, file)
    return inner


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Loads the file at `url`, which is downloaded to `model_dir` unless it is there already.

    With `check_hash`, the file's name holds the start of its SHA-256, as `HASH_REGEX` finds it.
    `weights_only=False` lets the file run code, as in `load`.
    """
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    name = os.path.basename(urlparse(url).path) if file_name is None else file_name
    path = os.path.join(os.path.expanduser(folder), plain_name(name, "the file's name"))
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        print(f'Downloading: "{url}" to {path}', file=sys.stderr)
        match = HASH_REGEX.search(name) if check_hash else None
        prefix = match[1] if match else None
        if check_hash and not prefix:
            warnings.warn(f"hub: the name {name!r} holds no hash to check", stacklevel=2)
        download_url_to_file(url, path, prefix, progress)
    return steppe.load(_unwrapped(path), map_location=map_location, weights_only=weights_only)
