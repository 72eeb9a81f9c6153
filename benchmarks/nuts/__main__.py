"""Times steppe's NUTS beside NumPyro's, and its gradients beside JAX's and Stan's.

Stan takes part if the variable CMDSTAN names a CmdStan folder. Its programs are kept in .cache.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path

import numpyro

import steppe
import steppe.infer  # so that importing is not timed

from . import gradients, models, samplers, stan


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def print_table(header: str, rows: list[list[str]]) -> None:
    print(f"\n| {header} |\n|---|" + "--:|" * header.count("|"))
    for row in rows:
        print(f"| {' | '.join(row)} |")


def print_rates(rates: dict[str, list[float]]) -> None:
    rows, gains = [], []
    for title, (ours, *theirs) in rates.items():
        gains.append([ours / rate for rate in theirs])
        rows.append([title, *map(figure, [ours, *theirs]), *(f"{g:.1f}x" for g in gains[-1])])
    means = [f"**{statistics.geometric_mean(column):.1f}x**" for column in zip(*gains)]
    print_table(
        "Effective draws a second | steppe, with compiling | NumPyro, without | NumPyro, with | "
        "Against NumPyro without | Against NumPyro with",
        [*rows, ["Geometric mean", "", "", "", *means]],
    )


def print_times(times: dict[str, list[float]], peers: list[str]) -> None:
    rows = [
        [title, *(figure(1e6 * taken) for taken in each), f"{each[0] / min(each[1:]):.2f}"]
        for title, each in times.items()
    ]
    print_table(
        f"Microseconds per gradient | steppe | {' | '.join(peers)} | Times the best other's time",
        rows,
    )


def compare(chosen: Iterable[models.Model]) -> None:
    """`chosen` must make its models lazily, since JAX is set up here."""
    numpyro.set_host_device_count(samplers.CHAINS)
    numpyro.enable_x64()
    numpyro.enable_validation(False)
    steppe.set_default_dtype(steppe.float64)
    home = os.environ.get("CMDSTAN")
    if not home:
        print("Stan is left out. Set CMDSTAN to a CmdStan folder to include it.")
    elif not Path(home, "makefile").is_file():
        raise SystemExit(f"CMDSTAN is {home!r}, which does not hold CmdStan's makefile")
    rates, times = {}, {}
    for model in chosen:
        print(f"timing {model.title}", file=sys.stderr)
        gradients.check_agreement(model, with_stan=bool(home))
        rates[model.title] = samplers.rates(model)
        times[model.title] = [gradients.steppe_seconds(model), gradients.jax_seconds(model)]
        if home:
            times[model.title].append(stan.gradient_seconds(model.in_stan, model.data))
    print_rates(rates)
    print_times(times, ["JAX", "Stan"] if home else ["JAX"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nuts", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"run only some of {', '.join(models.MODELS)}")
    names = parser.parse_args().names or list(models.MODELS)
    if unknown := set(names) - models.MODELS.keys():
        parser.error(f"expected models from {', '.join(models.MODELS)}, but got {min(unknown)!r}")
    compare(map(models.load, names))


if __name__ == "__main__":
    main()
