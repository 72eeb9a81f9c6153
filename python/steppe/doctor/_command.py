"""`steppe doctor`."""

import argparse
import contextlib
import os
import sys
from typing import IO

from steppe._compat.script import run_script
from steppe._paths import replacing
from steppe.doctor._report import Report, printable
from steppe.doctor._watch import Watch
from steppe.doctor._weights import examine_weights

_ERROR = 2


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--json", action="store_true", help="print the report as JSON")
    common.add_argument("--html", metavar="PAGE", help="also write it as one web page")
    parser = argparse.ArgumentParser(prog="steppe doctor", description="Explains a slow model.")
    commands = parser.add_subparsers(dest="command", required=True)
    weights = commands.add_parser(
        "weights",
        parents=[common],
        help="count the values in a file that slow a model down or spoil it",
        description="Counts subnormal, tiny, NaN and infinite values in a safetensors, torch.save, "
        ".npy or .npz file. Exits with 0 if it is clean, 1 on findings, and 2 on an error.",
    )
    weights.add_argument("file", metavar="FILE")
    weights.add_argument("--fix", metavar="OUT", help="write a copy with subnormals set to zero")
    run = commands.add_parser(
        "run",
        parents=[common],
        help="profile a PyTorch or a steppe script, and try what could speed it up",
        description="Runs a script, then experiments on its costliest calls. Exits as it does.",
    )
    run.add_argument("file", metavar="script.py")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on unread")
    return parser


def _check_paths(source: str, outputs: list[str]) -> None:
    if not os.path.isfile(source):
        raise ValueError("there is no such file")
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise ValueError("--fix and --html name one file")
    for output in outputs:
        if os.path.exists(output) and os.path.samefile(source, output):
            raise ValueError("the file itself is never written to, so name another for the output")
        if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output)):
            raise ValueError(f"{output} is a folder, or lies in none")


def _publish(report: Report, as_json: bool, page: str | None, output: IO[str]) -> None:
    if as_json:
        print(report.to_json(), file=output)
    else:
        report.show(output)
    output.flush()
    if page:
        with replacing(page) as stream:
            stream.write(report.to_html().encode())


def _run(options: argparse.Namespace, arguments: list[str], page: str | None) -> int:
    # The script may close or replace its streams, so the report has one of its own.
    output = open(os.dup(1 if options.json else 2), "w", errors="backslashreplace")  # noqa: SIM115
    if options.json:
        os.dup2(2, 1)  # for good, as the script's threads and exit handlers may still print
    watch = Watch(options.file, shows=False, scripts=[options.file])
    try:
        with watch:
            return run_script(options.file, arguments)
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        try:
            with output:
                if watch.report:
                    _publish(watch.report, options.json, page, output)
        except OSError as error:
            print(f"steppe doctor: {error}", file=sys.stderr)


def main(arguments: list[str]) -> int:
    """Gives the exit status."""
    options = _parser().parse_args(arguments)
    # The script may change the working directory.
    page, copy = (
        None if path is None else os.path.abspath(path)
        for path in (options.html, getattr(options, "fix", None))
    )
    try:
        _check_paths(options.file, [path for path in (page, copy) if path])
        if options.command == "weights":
            report = examine_weights(options.file, copy)
            _publish(report, options.json, page, sys.stdout)
            return int(bool(report.findings))
    except Exception as error:  # a damaged file can make its readers raise anything
        reason = str(error) or type(error).__name__
        print(printable(f"steppe doctor: {options.file}: {reason}"), file=sys.stderr)
        return _ERROR
    # The parser drops a "--" that follows the script, where Python passes it on.
    start = len(arguments) - len(options.arguments)
    if arguments[start - 1] == "--":
        start -= 1
    return _run(options, arguments[start:], page)
