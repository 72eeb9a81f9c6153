"""Published weights, and the models that a repository lists in its `hubconf.py`."""

from urllib.parse import urlparse as urlparse

from steppe.hub._cache import _get_torch_home as _get_torch_home
from steppe.hub._cache import get_dir, set_dir
from steppe.hub._download import HASH_REGEX as HASH_REGEX
from steppe.hub._download import download_url_to_file, load_state_dict_from_url
from steppe.hub._progress import tqdm as tqdm
from steppe.hub._repositories import help, list, load

__all__ = [
    "download_url_to_file",
    "get_dir",
    "help",
    "list",
    "load",
    "load_state_dict_from_url",
    "set_dir",
]
