"""Runs clang-tidy on the library, the bindings and the tests, or on the named files' folders.

With --cuda it takes the CUDA back end and its emulation instead, which scripts/cuda-check builds.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
FOR_CUDA = sys.argv[1:] == ["--cuda"]
BUILD = ROOT / ("build-cuda" if FOR_CUDA else "build")
GCC_ONLY = re.compile(r" (-include \S+/cmake_pch\.hxx|-fpch-preprocess|-fno-gnu-unique)\b")


class Unit(NamedTuple):
    """The files that the build compiles together."""

    files: tuple[Path, ...]
    flags: list[str]


def is_ours(file: Path) -> bool:
    return any(file.is_relative_to(ROOT / folder) for folder in ("src", "python", "tests"))


def units() -> list[Unit]:
    """Each unit once: a kernel is analysed for one SIMD target only."""
    found: dict[tuple[Path, ...], Unit] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        names = [source]
        if source.parent.name == "Unity":
            names = re.findall(r'#include "(.*)"', source.read_text())
        elif source.parent.name == "emulated":  # a kernel's source, as C++
            names = [ROOT / "src" / name for name in re.findall(r'"(.*)"', source.read_text())]
        files = tuple(Path(name).resolve() for name in names)
        if source.suffix != ".cu" and all(map(is_ours, files)):
            arguments = shlex.split(GCC_ONLY.sub("", entry["command"]))
            found.setdefault(files, Unit(files, arguments[1 : arguments.index("-o")]))
    return list(found.values())


def analyse(unit: Unit) -> subprocess.CompletedProcess[str]:
    # The static analyzer follows included sources only from a file with this name.
    with tempfile.NamedTemporaryFile("w", prefix="UnifiedSource", suffix=".cpp") as source:
        source.writelines(f'#include "{file}"\n' for file in unit.files)
        source.flush()
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        command = ["clang-tidy", *options, source.name, "--", *unit.flags, "-w"]
        return subprocess.run(command, cwd=BUILD, capture_output=True, text=True)


def main() -> None:
    chosen = units()
    if FOR_CUDA:
        chosen = [unit for unit in chosen if "cuda" in unit.files[0].relative_to(ROOT).parts]
    elif named := {Path(name).resolve() for name in sys.argv[1:]}:
        if unknown := named.difference(*(unit.files for unit in chosen)):
            sys.exit(f"tidy: not a source file of this build: {', '.join(map(str, unknown))}")
        chosen = [unit for unit in chosen if named.intersection(unit.files)]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = [run for run in pool.map(analyse, chosen) if run.returncode]
    for run in failures:
        print(run.stdout or run.stderr)
    print(f"{len(chosen) - len(failures)} of {len(chosen)} units are clean")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
