"""Collation, and the table of types that programs extend."""

from steppe.utils.data._collate import *  # noqa: F403
