"""The distribution named `torch` that steppe presents to `importlib.metadata` and to installers."""

import os
from importlib.metadata import Distribution
from pathlib import Path

from steppe.torch_version import __version__

SUMMARY = "An alias of steppe, which stands in for PyTorch"

#: The files that describe it, as they are named in a `.dist-info` folder.
FILES = {
    "METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {__version__}\nSummary: {SUMMARY}\n",
    "INSTALLER": "steppe\n",
    "top_level.txt": "torch\n",
}


class StandIn(Distribution):
    """The distribution where none is installed."""

    def read_text(self, filename: str) -> str | None:
        return FILES.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parents[2] / path
