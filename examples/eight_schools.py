"""Samples a hierarchical model with NUTS, prints the summary, and draws the posterior.

The data are the effects of coaching on test scores in eight schools, from Rubin (1981), "Estimation
in parallel randomized experiments". posteriordb's reference posterior has mu 4.411 (sd 3.309) and
tau 3.602 (sd 3.198).
"""

import time

import steppe
from steppe import Tensor
from steppe.distributions import HalfCauchy, Normal, constraints

EFFECT = steppe.tensor([28, 8, -3, 7, -1, 1, 18, 12], dtype=steppe.float64)
ERROR = steppe.tensor([15, 10, 16, 11, 9, 11, 10, 18], dtype=steppe.float64)
BARS = " ▁▂▃▄▅▆▇█"
LOW, HIGH, BINS = -10, 25, 70


def school_effects(parameters: dict[str, Tensor]) -> Tensor:
    """Of one point or of all draws. Sampling z in their place avoids a funnel at small tau."""
    return parameters["mu"][..., None] + parameters["tau"][..., None] * parameters["z"]


def log_density(parameters: dict[str, Tensor]) -> Tensor:
    return (
        Normal(0.0, 5.0).log_prob(parameters["mu"])
        + HalfCauchy(5.0).log_prob(parameters["tau"])
        + Normal(0.0, 1.0).log_prob(parameters["z"]).sum()
        + Normal(school_effects(parameters), ERROR).log_prob(EFFECT).sum()
    )


def print_histograms(draws: dict[str, Tensor], height: int = 2) -> None:
    """One above the other, on a common axis."""
    steps = len(BARS) - 1
    for name, values in draws.items():
        counts = values.histc(BINS, LOW, HIGH)
        levels = (counts / counts.max() * height * steps).round().long()
        for row in reversed(range(height)):
            bars = "".join(BARS[level] for level in (levels - row * steps).clamp(0, steps).tolist())
            print(f"{'' if row else name:10}{bars}".rstrip())
    ticks = range(LOW, HIGH + 1, 5)
    spacing = BINS // (len(ticks) - 1)
    print(" " * 10 + ("─" * (spacing - 1)).join("┬" * len(ticks)))
    print("".join(f"{tick:{spacing}}" for tick in ticks).rjust(11 + BINS))


def main() -> None:
    init = {"mu": EFFECT.new_zeros(()), "tau": EFFECT.new_ones(()), "z": EFFECT.new_zeros(8)}
    start = time.perf_counter()
    fit = steppe.infer.nuts(
        log_density, init, constraints={"tau": constraints.positive}, target_accept=0.95, seed=0
    )
    seconds = time.perf_counter() - start
    print(f"{fit.gradient_evaluations:,} gradients in {seconds:.2f} s, compiling included\n")
    print(fit.summary(), end="\n\n")
    schools = zip("ABCDEFGH", school_effects(fit.draws).unbind(-1))
    shared = {name: fit.draws[name] for name in ("mu", "tau")}
    print_histograms(shared | {f"school {letter}": effect for letter, effect in schools})


if __name__ == "__main__":
    main()
