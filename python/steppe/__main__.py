"""The `steppe` command."""

import argparse
import os
import sys

import steppe
from steppe._compat.redirect import redirect_torch
from steppe._compat.script import run_script


def main() -> int:
    """Runs the command in `sys.argv`, and gives its exit status."""
    if sys.argv[1:2] == ["doctor"]:
        from steppe.doctor import _command

        return _command.main(sys.argv[2:])
    parser = argparse.ArgumentParser(prog="steppe", description=steppe.__doc__)
    parser.add_argument("--version", action="version", version=f"steppe {steppe.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="explain why a model is slow")
    run = commands.add_parser(
        "run",
        help="run a PyTorch script on steppe",
        description="Runs a script unedited, with `torch` and its submodules resolving to steppe.",
        usage="steppe run script.py [args ...]",
    )
    run.add_argument("script", help="a Python file; what follows it is passed on unread")
    script = parser.parse_args(sys.argv[1:3]).script
    if not os.path.isfile(script):
        run.error(f"there is no file {script!r}")
    redirect_torch()
    return run_script(script, sys.argv[3:])


if __name__ == "__main__":
    sys.exit(main())
