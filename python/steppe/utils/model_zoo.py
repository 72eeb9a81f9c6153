"""Older names for parts of `steppe.hub`."""

from steppe.hub import load_state_dict_from_url as load_url
from steppe.hub import tqdm

__all__ = ["load_url", "tqdm"]
