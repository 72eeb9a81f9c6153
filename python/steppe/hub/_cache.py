"""Where downloads are kept. It is PyTorch's folder, so the two share their weights."""

import os

_chosen: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"))


def get_dir() -> str:
    """The folder of downloads: that of `set_dir`, or `$TORCH_HOME/hub`, or `~/.cache/torch/hub`."""
    return os.path.join(_get_torch_home(), "hub") if _chosen is None else _chosen


def set_dir(d: str | os.PathLike[str]) -> None:
    """Chooses the folder of downloads."""
    global _chosen
    _chosen = os.path.expanduser(d)
