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
    if "PMI_RANK" in os.environ:
        import steppe.distributed._job

        steppe.distributed._job.enter()
        steppe.set_num_threads(1)
    redirect_torch()
    if options.module is None:
        status = run_script(options.script, rest)
        if status and "mpi4py.MPI" in sys.modules:
            sys.modules["mpi4py.MPI"].COMM_WORLD.Abort(status)
        return status
    try:
        return run_module(options.module, rest)
    except NoSuchModuleError as error:
        parser.error(str(error))


def _alias(options: argparse.Namespace) -> int:
    from steppe._compat import alias

    try:
        print(alias.remove() if options.remove else alias.install())
    except (alias.AliasError, OSError) as error:
        print(f"steppe alias: {error}", file=sys.stderr)
        return 1
    return 0


def _check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    from steppe._compat import check

    for script in options.scripts:
        if not os.path.isfile(script):
            parser.error(f"there is no file {script!r}")
        if script.endswith(".ipynb"):  # its JSON may well parse as Python
            parser.error(f"{script!r} is a notebook. Export it as a script first")
    return check.main(options.scripts)


def main() -> int:
    """Runs the command in `sys.argv`, and gives its exit status."""
    arguments = sys.argv[1:]
    if arguments[:2] == ["run", "--nproc-per-node"]:
        mpiexec = os.path.join(os.path.dirname(sys.executable), "mpiexec.gforker")
        rank = [sys.executable, "-u", "-P", "-m", "steppe", "run", *arguments[3:]]
        os.environ.update(UCX_TLS="self,sm", FI_PROVIDER="shm")
        os.execv(mpiexec, [mpiexec, "-n", arguments[2], *rank])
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

    alias = commands.add_parser(
        "alias",
        help="make `import torch` give steppe in this environment",
        description="Makes `import torch` give steppe in this environment, and tells installers "
        "that `torch` is installed. Refuses where PyTorch is.",
    )
    alias.add_argument("--remove", action="store_true", help="undo it")

    check = commands.add_parser(
        "check",
        help="list the names that a PyTorch script uses and steppe lacks",
        description="Lists the names that scripts and their own modules use and steppe lacks, "
        "without running them. Exits with 0 if there are none, 1 if there are, and 2 on an error.",
    )
    check.add_argument("scripts", nargs="+", metavar="script.py")

    ours = len(arguments)
    if arguments[:1] == ["run"]:
        ours = 3 if arguments[1:2] == ["-m"] else 2
    options = parser.parse_args(arguments[:ours])
    if options.command == "alias":
        return _alias(options)
    if options.command == "check":
        return _check(check, options)
    return _run(run, options, arguments[ours:])


if __name__ == "__main__":
    sys.exit(main())
