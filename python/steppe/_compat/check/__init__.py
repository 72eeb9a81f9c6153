"""`steppe check`: the names that a program uses and steppe lacks."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from steppe._compat import manual
from steppe._compat.check import names
from steppe._compat.check.uses import Reader, Use

_EVERYTHING = {"BaseException", "Exception"}


class Problem(NamedTuple):
    """Printed as compilers do, so that editors can jump to it."""

    path: Path
    line: int
    message: str

    def __str__(self) -> str:
        path = self.path.absolute()
        shown = path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path
        return f"{shown}:{self.line}: {self.message}"


class Result(NamedTuple):
    """`errors` are of the files that could not be read."""

    missing: list[Problem]
    errors: list[Problem]
    file_count: int

    @property
    def passes(self) -> bool:
        return not self.missing and not self.errors


def _prefixes(name: str) -> set[str]:
    parts = name.split(".")
    return {".".join(parts[: end + 1]) for end in range(len(parts))}


def _complaint(use: Use, reader: Reader) -> str | None:
    if names.look_up(use.name) is names.MISSING:
        shown = f"Tensor{use.name}" if use.name.startswith(".") else use.name
        complaint = f"{shown} is missing. {names.advice(use.name)}".strip()
        errors = {"ImportError", "ModuleNotFoundError"} if use.is_import else {"AttributeError"}
        # A name that the program tests for is taken to be used only where it was found.
        tested = _prefixes(use.name) & reader.probed
        is_tested = any(names.look_up(name) is names.MISSING for name in tested)
        if is_tested and use.is_conditional and not use.is_import:
            return None
    elif use.is_run and names.raises(use.name):
        complaint = f"{use.name} is a placeholder, which raises when it is used."
        errors = {"NotImplementedError", "RuntimeError"}
    else:
        return None
    is_handled = use.caught & (errors | _EVERYTHING) or _prefixes(use.name) & reader.defined
    return None if is_handled else complaint


def check(scripts: Iterable[str]) -> Result:
    """Reads the scripts and their own modules, and runs none of them."""
    reader, limit = Reader(), sys.getrecursionlimit()
    # The reader takes several frames for each level of the deepest source that Python compiles.
    sys.setrecursionlimit(max(limit, 50_000))
    try:
        for script in scripts:
            reader.read_script(Path(script).resolve())
    finally:
        sys.setrecursionlimit(limit)
    has_tensors = any(not use.name.startswith(".") for use in reader.uses)
    missing = {
        Problem(use.path, use.line, complaint)
        for use in reader.uses
        if has_tensors and (complaint := _complaint(use, reader))
    }
    errors = {Problem(*error) for error in reader.errors}
    return Result(sorted(missing), sorted(errors), len(reader.paths))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def main(scripts: list[str]) -> int:
    """Prints the result, and gives the exit status."""
    result = check(scripts)
    files = _count(result.file_count, "file")
    for problem in result.missing:
        print(problem)
    if result.missing:
        print(f"Found {_count(len(result.missing), 'use')} of what steppe lacks, in {files} read.")
        print(f"See {manual.page()}")
    for problem in result.errors:
        print(problem, file=sys.stderr)
    if result.passes:
        print(f"Found nothing that steppe lacks, in {files} read.")
    return 2 if result.errors else int(bool(result.missing))
