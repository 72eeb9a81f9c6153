"""The `steppe` command."""

import argparse
import os
import sys

import steppe
from steppe._compat.redirect import redirect_torch
from steppe._compat.script import NoSuchModuleError, run_module, run_script


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace, rest: list[str]) -> int:
    if options.module is None and not os.path.isfile(options.script):
        parser.error(f"there is no file {options.script!r}")
    redirect_torch()
    if options.module is None:
        return run_script(options.script, rest)
    try:
        return run_module(options.module, rest)
    except NoSuchModuleError as error:
        parser.error(str(error))


def main() -> int:
    """Runs the command in `sys.argv`, and gives its exit status."""
    arguments = sys.argv[1:]
    if arguments[:1] == ["doctor"]:
        from steppe.doctor import _command

        return _command.main(arguments[1:])
    parser = argparse.ArgumentParser(prog="steppe", description=steppe.__doc__)
    parser.add_argument("--version", action="version", version=f"steppe {steppe.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="explain why a model is slow")

    run = commands.add_parser(
        "run",
        help="run a PyTorch program on steppe",
        description="Runs a program unedited, with `torch` and its submodules resolving to steppe.",
        usage="steppe run (script.py | -m module) [args ...]",
    )
    program = run.add_mutually_exclusive_group(required=True)
    program.add_argument("script", nargs="?", help="a Python file; the rest is passed on unread")
    program.add_argument("-m", dest="module", help="a module to run, as with `python -m`")

    ours = len(arguments)
    if arguments[:1] == ["run"]:
        ours = 3 if arguments[1:2] == ["-m"] else 2
    options = parser.parse_args(arguments[:ours])
    return _run(run, options, arguments[ours:])


if __name__ == "__main__":
    sys.exit(main())
