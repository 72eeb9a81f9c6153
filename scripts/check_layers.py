"""Checks that each C++ folder includes only itself and the layers beneath it."""

import re
import sys
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "src" / "steppe"
# From the bottom up. Folders that share a layer may not include each other.
LAYERS = [
    ["core"],
    ["backend"],
    ["backend/cpu", "backend/cuda", "backend/meta"],
    ["dispatch"],
    ["graph"],
    ["ops"],
    ["autograd"],
    ["optim", "io", "compile"],
    ["infer"],
    ["steppe.h"],
]
HEIGHTS = {folder: height for height, layer in enumerate(LAYERS) for folder in layer}
# Compiled once for each SIMD target, so nothing outside may include it.
KERNELS = "backend/cpu/kernels"


def folder_of(path):
    """The most specific entry of LAYERS that holds the path."""
    return max((folder for folder in HEIGHTS if path.is_relative_to(folder)), key=len, default=None)


def may_include(path, header):
    if header.is_relative_to(KERNELS) and not path.is_relative_to(KERNELS):
        return False
    user, used = folder_of(path), folder_of(header)
    return used is not None and (user == used or HEIGHTS[used] < HEIGHTS[user])


def faults(sources):
    for file in sorted(sources.rglob("*")):
        if file.suffix not in (".h", ".cpp", ".cu", ".cuh"):
            continue
        path = file.relative_to(sources)
        if folder_of(path) is None:
            yield f"{file}: is in no layer"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if match := re.match(r'\s*#\s*include\s*[<"]steppe/(.*?)[>"]', line):
                if not may_include(path, Path(match[1])):
                    yield f"{file}:{number}: {path.parent} may not include {match[1]}"
            elif re.match(r'\s*#\s*include\s*"\.\.', line):
                yield f'{file}:{number}: name the header from the root, as "steppe/..."'


if __name__ == "__main__":
    sys.exit("\n".join(faults(SOURCES)) or None)
