"""Times steppe beside its peers, in turn, and checks that their results agree.

Prints tables of time and peak memory. Writes bench.json, with the charts bench.svg for the networks
and bench-ops.svg for the rest. Exits with 1 if --against finds a regression.
"""

import argparse
import contextlib
import json
import platform
import re
import signal
import sys
from pathlib import Path

import numpy as np

import steppe
from benchmarks.limits import bandwidth, peak_flops

from . import engines, report
from .cases import CASES, Case
from .libraries import PEERS, Process, applies

ROUNDS = 5


def cpu_name() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else platform.machine()


def limit(case: Case, threads: int, peak: float) -> float:
    """The time that the arithmetic or the memory traffic alone would take, or 0."""
    if case.bytes_written is None:
        return case.flops / peak
    traffic = case.bytes_read + case.bytes_written
    return max(case.flops / peak, traffic / bandwidth(threads, traffic, case.bytes_written > 0))


def check_agreement(case: Case, results: dict[str, np.ndarray]) -> None:
    judge = "PyTorch" if "PyTorch" in results else next(iter(results))
    want = results[judge]
    allowed = (5e-2 if case.dtype == "bfloat16" else 1e-3) * np.abs(want).max()
    for peer, got in results.items():
        if got.shape != want.shape or not np.abs(got - want).max() <= allowed:
            raise SystemExit(f"bench: {peer} and {judge} disagree on {case.name!r}")


def add_case(run: report.Run, index: int, peers: list[str]) -> None:
    case, machine = CASES[index], run["machine"]
    peers = [peer for peer in peers if applies(peer, case)]
    if engines.ENGINES.keys() & peers:
        engines.export(index)
    with contextlib.ExitStack() as stack:
        processes = {}
        for peer in peers:
            process = Process(peer, index, machine["threads"])
            stack.callback(process.close)
            machine["versions"][PEERS[peer]] = process.version
            if process.result is not None:
                processes[peer] = process
        if not processes:
            return
        check_agreement(case, {peer: process.result for peer, process in processes.items()})
        rounds = [{peer: p.measure() for peer, p in processes.items()} for _ in range(ROUNDS)]
    run["cases"][case.name] = {peer: min(each[peer][0] for each in rounds) for peer in processes}
    run["megabytes"][case.name] = {peer: round(rounds[-1][peer][1], 1) for peer in processes}


def measure(chosen: list[int], peers: list[str]) -> report.Run:
    threads = steppe.get_num_threads()
    machine = {"cpu": cpu_name(), "threads": threads, "simd": steppe._C._simd_target()}
    run = {"machine": machine | {"versions": {}}, "cases": {}, "megabytes": {}}
    peak = 0.0
    for index in chosen:
        print(f"timing {CASES[index].name}", file=sys.stderr)
        add_case(run, index, peers)
        peak = max(peak, peak_flops(threads))
    for case in (CASES[index] for index in chosen):
        if case.name in run["cases"] and (least := limit(case, threads, peak)):
            run["cases"][case.name]["limit"] = least
    run["machine"]["GFLOP/s"] = round(peak / 1e9)
    run["machine"]["GB/s over 256 MB"] = round(bandwidth(threads, 256 << 20) / 1e9, 1)
    return run


def read_run(parser: argparse.ArgumentParser, path: Path) -> report.Run:
    try:
        run = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {path}: {error}")
    if not (isinstance(run, dict) and {"machine", "cases"} <= run.keys()):
        parser.error(f"{path} is not a file that this command wrote")
    return run


def main() -> int:
    spellings = {peer.lower().replace(" ", ""): peer for peer in PEERS}
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        default=[""],
        help="run the cases whose names contain one, or a group: networks, attention or ops",
    )
    parser.add_argument("--out", type=Path, default=Path("bench"), help="the files' common stem")
    parser.add_argument("--update", action="store_true", help="keep the files' other cases")
    parser.add_argument("--against", type=Path, metavar="OLD.json", help="name regressions")
    fewer = parser.add_mutually_exclusive_group()
    fewer.add_argument("--quick", action="store_true", help="leave out all peers but PyTorch")
    fewer.add_argument(
        "--libraries", metavar="A,B", help=f"run only some of {', '.join(spellings)}"
    )
    options = parser.parse_args()
    words = [word.lower() for word in options.words]
    chosen = [
        index
        for index, case in enumerate(CASES)
        if any(word in case.name.lower() or word == case.group for word in words)
    ]
    if not chosen:
        parser.error("no case has such a name")
    names = options.libraries.lower().split(",") if options.libraries else list(spellings)
    if unknown := set(names) - spellings.keys():
        parser.error(f"expected libraries from {', '.join(spellings)}, but got {min(unknown)!r}")
    peers = [peer for name, peer in spellings.items() if name in names]
    if not options.out.parent.is_dir():
        parser.error(f"{options.out.parent} is not a folder")
    old = read_run(parser, options.against) if options.against else None
    path = Path(f"{options.out}.json")
    kept = read_run(parser, path) if options.update else None
    if kept and kept["machine"]["cpu"] != cpu_name():
        parser.error(f"{path} is from another CPU, so it cannot be updated")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or paused processes would stay
    run = measure(chosen, [*report.OURS, "PyTorch"] if options.quick else peers)
    whole = report.merged(kept, run) if kept else run
    path.write_text(json.dumps(whole, indent=1) + "\n")
    print(json.dumps(whole["machine"]), *report.tables(whole), sep="\n\n")
    report.draw_chart(whole, ["networks"], Path(f"{options.out}.svg"))
    report.draw_chart(whole, ["attention", "ops"], Path(f"{options.out}-ops.svg"))
    if old is None:
        return 0
    found = report.regressions(old, run)
    print("", *(f"Regression: {line}" for line in found) if found else ["No regressions"], sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
