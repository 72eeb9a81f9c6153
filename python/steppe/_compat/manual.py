"""Finds the copy of the manual that is installed with steppe."""

import functools
import os


@functools.cache
def page(name: str = "reference/compatibility.md") -> str:
    """The absolute path of a page, by default the one on what steppe lacks."""
    package = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    installed = os.path.join(package, "_manual")
    folder = installed if os.path.isdir(installed) else os.path.join(package, "..", "..", "docs")
    return os.path.normpath(os.path.join(folder, name))
