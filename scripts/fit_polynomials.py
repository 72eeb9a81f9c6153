#!/usr/bin/env python3
"""Fits the polynomials and tables of the CPU's vector maths, and rewrites their header.

Needs mpmath and clang-format. Each polynomial is the shortest that meets its tolerance.
"""

import itertools
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp

Real = Any  # an mpmath number

HEADER = Path(__file__).resolve().parents[1] / "src/steppe/backend/cpu/kernels/simd/vec_tables.h"
NODES = 200
EXPONENTS_PER_ROW = 16


@dataclass(frozen=True)
class Format:
    name: str
    digits: int
    max_exponent: int
    erf_limit: int  # from here on, erf rounds to 1


@dataclass(frozen=True)
class Problem:
    """A function to fit. `weight` turns its error into the relative error of the final result."""

    name: str
    meaning: str
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: Real
    high: Real
    tolerance: float  # in units of 2^-digits


def problems(fmt: Format) -> Iterator[Problem]:
    # The margins cover the rounding of each range reduction.
    half_ln2, angle = mp.ln2 / 2 * 1.001, mp.pi / 4 * 1.06
    root2, sqrt = mp.sqrt(2) * 1.00001, mp.sqrt
    yield Problem(
        "kExp",
        "exp(r) = 1 + r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        -half_ln2,
        half_ln2,
        0.5,
    )
    yield Problem(
        "kLog",
        "log(1 + f) = f + f^2 P(f)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / mp.log1p(f),
        1 / root2 - 1,
        root2 - 1,
        0.8,
    )
    # pow multiplies this error by the logarithm of its result.
    yield Problem(
        "kAtanh",
        "atanh(s) = s + s^3 / 3 + s^5 P(s^2)",
        lambda z: (mp.atanh(sqrt(z)) / sqrt(z) - 1 - z / 3) / z**2,
        lambda z: z**2 * fmt.max_exponent * mp.ln2,
        0,
        ((root2 - 1) / (root2 + 1)) ** 2,
        0.2,
    )
    yield Problem(
        "kAtan",
        "atan(r) = r + r^3 P(r^2), up to 1",
        lambda z: (mp.atan(sqrt(z)) / sqrt(z) - 1) / z,
        lambda z: z * sqrt(z) / mp.atan(sqrt(z)),
        0,
        1,
        0.5,
    )
    yield Problem(
        "kAsin",
        "asin(r) = r + r^3 P(r^2), up to 1 / 2",
        lambda z: (mp.asin(sqrt(z)) / sqrt(z) - 1) / z,
        lambda z: z * sqrt(z) / mp.asin(sqrt(z)),
        0,
        0.25,
        0.3,
    )
    if fmt.name == "float":
        yield Problem(
            "kWideSin",
            "sin(r) = r + r^3 P(r^2), up to pi / 2",
            lambda z: (mp.sinc(sqrt(z)) - 1) / z,
            lambda z: z / mp.sinc(sqrt(z)),
            0,
            (mp.pi / 2 * 1.03) ** 2,
            0.5,
        )
    yield Problem(
        "kSin",
        "sin(r) = r + r^3 P(r^2)",
        lambda z: (mp.sinc(sqrt(z)) - 1) / z,
        lambda z: z / mp.sinc(sqrt(z)),
        0,
        angle**2,
        0.5,
    )
    yield Problem(
        "kCos",
        "cos(r) = 1 + r^2 P(r^2)",
        lambda z: (mp.cos(sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(sqrt(z)),
        0,
        angle**2,
        0.5,
    )
    yield Problem(
        "kErfNear",
        "erf(x) = x + x P(x^2), up to 1",
        lambda z: mp.erf(sqrt(z)) / sqrt(z) - 1,
        lambda z: sqrt(z) / mp.erf(sqrt(z)),
        0,
        1,
        0.8,
    )
    # The floor on the weight keeps the fit sane where erf no longer feels it.
    yield Problem(
        "kErfFar",
        "erf(x) = 1 - exp(P(x - 1)), from 1",
        lambda z: mp.log(mp.erfc(1 + z)),
        lambda z: mp.erfc(1 + z) + mp.ldexp(16, -fmt.digits),
        0,
        fmt.erf_limit - 1,
        0.5,
    )
    if fmt.name == "float":
        yield Problem(
            "kNormalTail",
            "ncdf(-x) = exp(-x^2 / 2) (1 / 2 + x P(x)), up to 6",
            lambda x: (mp.ncdf(-x) * mp.exp(x * x / 2) - 0.5) / x,
            lambda x: x * (mp.exp(-x * x / 2) + 1e-5),
            0,
            6,
            0.3,
        )


def rounded(value: Real, digits: int) -> Real:
    with mp.workprec(digits):
        return +value


def fit(problem: Problem, fmt: Format) -> tuple[list[Real], float]:
    """Weighted least squares on Chebyshev nodes, which comes close to the minimax polynomial."""
    middle, radius = mp.mpf(problem.high + problem.low) / 2, mp.mpf(problem.high - problem.low) / 2
    nodes = [middle + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * NODES)) for i in range(NODES)]
    samples = [(x, problem.function(x), problem.weight(x)) for x in nodes]
    moments: list[Real] = []
    targets: list[Real] = []
    for count in itertools.count(1):
        moments += [
            mp.fsum(w**2 * x**k for x, _, w in samples) for k in range(len(moments), 2 * count)
        ]
        targets.append(mp.fsum(w**2 * y * x ** (count - 1) for x, y, w in samples))
        # Rounding is slow, so it waits until the exact coefficients come close.
        exact = mp.lu_solve([moments[i : i + count] for i in range(count)], targets)
        highest_first = list(exact)[::-1]
        errors = (abs(w * (mp.polyval(highest_first, x) - y)) for x, y, w in samples)
        if any(mp.ldexp(error, fmt.digits) > 4 * problem.tolerance for error in errors):
            continue
        # Coefficients are rounded one at a time, so that the later ones make up for it.
        terms: list[Real] = []
        for first in range(count):
            free = range(first, count)
            matrix = [[moments[i + j] for j in free] for i in free]
            rest = [targets[i] - mp.fdot(terms, moments[i : i + first]) for i in free]
            terms.append(rounded(mp.lu_solve(matrix, rest)[0], fmt.digits))
        error = max(abs(w * (mp.polyval(terms[::-1], x) - y)) for x, y, w in samples)
        if mp.ldexp(error, fmt.digits) <= problem.tolerance:
            break
    return terms, float(mp.ldexp(error, fmt.digits))


def split(value: Real, digits: int, count: int) -> list[Real]:
    """Numbers of `digits` bits whose sum is ever closer to `value`."""
    parts: list[Real] = []
    for _ in range(count):
        parts.append(rounded(value - mp.fsum(parts), digits))
    return parts


def array(type_name: str, name: str, values: Iterable[Real]) -> str:
    def literal(value: Real) -> str:
        mantissa, exponent = float(value).hex().split("p")
        return f"{mantissa.rstrip('0').rstrip('.')}p{exponent}"

    return f"static constexpr {type_name} {name}[] = {{{', '.join(map(literal, values))}}};"


def quadrant_rows(fmt: Format) -> list[list[Real]]:
    """2 / pi for each run of exponents, less the leading bits that only add whole turns."""
    rows = []
    with mp.workprec(fmt.max_exponent + 400):
        for exponent in range(1, fmt.max_exponent, EXPONENTS_PER_ROW):
            spacing = mp.ldexp(1, exponent + 1 - fmt.digits)
            quadrants = spacing * 2 / mp.pi
            quadrants -= 4 * mp.nint(quadrants / 4)
            if fmt.name == "float":
                rows.append(split(quadrants / spacing, 53, 2))
            else:
                # A fixed point for the first part makes its products exact modulo 4.
                head = mp.ldexp(mp.nint(mp.ldexp(quadrants, 51)), -51)
                rows.append([head, *split(quadrants - head, 53, 3)])
    return rows


def tables(fmt: Format) -> Iterator[str]:
    yield f"template <>\nstruct Tables<{fmt.name}> {{"
    constants = {"kLn2": mp.ln2, "kLog2OfE": 1 / mp.ln2, "kLog10OfE": 1 / mp.ln10}
    constants |= {"kLog10Of2": mp.ln2 / mp.ln10, "kThird": mp.mpf(1) / 3}
    for name, value in constants.items():
        yield array(fmt.name, name, split(value, fmt.digits, 2))
    yield array(fmt.name, "kHalfPi", split(mp.pi / 2, fmt.digits, 3))
    for problem in problems(fmt):
        terms, error = fit(problem, fmt)
        yield f"// {problem.meaning}, within {error:.2f} * 2^-{fmt.digits}"
        yield array(fmt.name, problem.name, terms)
    rows = quadrant_rows(fmt)
    yield f"// The {len(rows[0])} parts of 2 / pi, each for {len(rows)} runs of exponents."
    yield array("double", "kQuadrants", itertools.chain(*zip(*rows, strict=True)))
    yield "};\n"


def main() -> None:
    mp.mp.prec = 400
    lines = [
        "#pragma once\n",
        "// Written by scripts/fit_polynomials.py. A constant is the sum of its parts, and a",
        "// polynomial starts from its constant term.",
        "namespace steppe::detail::cpu::STEPPE_SIMD {\n",
        "template <class T>\nstruct Tables;\n",
        *tables(Format("float", 24, 128, 4)),
        *tables(Format("double", 53, 1024, 6)),
        "}  // namespace steppe::detail::cpu::STEPPE_SIMD\n",
    ]
    HEADER.write_text("\n".join(lines))
    subprocess.run(["clang-format", "-i", HEADER], check=True)


if __name__ == "__main__":
    main()
