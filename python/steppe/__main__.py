"""The `steppe` command."""

import argparse
import json
import os
import sys

import steppe
from steppe._compat.redirect import redirect_torch
from steppe._compat.script import NoSuchModuleError, run_module, run_script

# The options of `run` that are followed by a value.
_COUNTS = ("--nproc-per-node", "--nproc_per_node", "--nnodes")


def _count(text: str) -> int:
    if text in ("auto", "cpu"):
        return steppe.get_num_threads()
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer or 'cpu', but got {text!r}")
    return int(text)


def _split(parser: argparse.ArgumentParser, arguments: list[str]) -> tuple[list[str], list[str]]:
    """The options of `run`, and the program's command line, which starts with a script or -m."""
    end = 0
    while end < len(arguments) and arguments[end].startswith("-"):
        name, has_value, _ = arguments[end].partition("=")
        if name in ("-m", "--module"):
            break
        if name not in (*_COUNTS, "--standalone", "-h", "--help"):
            parser.error(
                f"{name} is not supported. Of torchrun's options there are --nproc-per-node, "
                "--standalone, --nnodes 1 and -m. To span hosts, use mpiexec or srun"
            )
        end += 2 if name in _COUNTS and not has_value else 1
    return arguments[:end], arguments[end:]


def _run_here(parser: argparse.ArgumentParser, options: argparse.Namespace, rest: list[str]) -> int:
    redirect_torch()
    if options.module is None:
        return run_script(options.script, rest)
    try:
        return run_module(options.module, rest)
    except NoSuchModuleError as error:
        parser.error(str(error))


def _run(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    handed_down = os.environ.pop("STEPPE_PROGRAM", None)  # by --nproc-per-node, to its ranks
    ours, program = _split(parser, json.loads(handed_down) if handed_down else arguments)
    name_length = 2 if program[:1] in (["-m"], ["--module"]) else 1
    options = parser.parse_args(ours + program[:name_length])
    if options.module is None and not os.path.isfile(options.script):
        parser.error(f"there is no file {options.script!r}")
    if options.nnodes not in (None, "1", "1:1"):
        parser.error("--nnodes must be 1. To span hosts, use mpiexec or srun")
    rest = program[name_length:]
    if not ours and not any(name.startswith(("PMI_", "OMPI_", "SLURM_")) for name in os.environ):
        return _run_here(parser, options, rest)  # and spare it the import below
    from steppe.distributed import _job

    try:
        if ours:
            if (outer := _job.launch()) and outer[1] > 1:
                parser.error(
                    f"a launcher has already started {outer[1]} processes ({outer[0]}), so leave "
                    f"out {ours[0].partition('=')[0]}"
                )
            if options.nproc_per_node > 1:
                from steppe.distributed import _launcher

                return _launcher.launch(options.nproc_per_node, program)
            _job.describe(0, [0])
        return _job.run(lambda: _run_here(parser, options, rest), handed_down is not None)
    except _job.LaunchError as error:
        print(f"steppe run: {error}", file=sys.stderr)
        return 1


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
        usage="steppe run [--nproc-per-node N] (script.py | -m module) [args ...]",
    )
    run.add_argument(
        "--nproc-per-node",
        "--nproc_per_node",
        type=_count,
        default=1,
        metavar="N",
        help="run N ranks on this machine, as torchrun does; `cpu` is one for each core",
    )
    run.add_argument("--standalone", action="store_true", help="as for torchrun: one machine")
    run.add_argument("--nnodes", metavar="1", help="as for torchrun; mpiexec or srun spans hosts")
    program = run.add_mutually_exclusive_group(required=True)
    program.add_argument("script", nargs="?", help="a Python file; the rest is passed on unread")
    program.add_argument("-m", "--module", help="a module to run, as with `python -m`")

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

    if arguments[:1] == ["run"]:
        return _run(run, arguments[1:])
    options = parser.parse_args(arguments)
    return _alias(options) if options.command == "alias" else _check(check, options)


if __name__ == "__main__":
    sys.exit(main())
