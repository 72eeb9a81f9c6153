"""Links to the copy of the manual that is installed with steppe."""

import os


def link(page: str) -> str:
    """The URL of a page such as "reference/compatibility.md"."""
    from pathlib import Path

    package = Path(os.path.realpath(__file__)).parents[1]
    installed = package / "_manual"
    return ((installed if installed.is_dir() else package.parents[1] / "docs") / page).as_uri()
