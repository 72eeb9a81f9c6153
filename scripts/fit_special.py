#!/usr/bin/env python3
"""Fits the polynomials of the special functions, and rewrites their headers.

Needs mpmath and clang-format. Each polynomial is the shortest that meets its tolerance.
"""

import functools
import itertools
import operator
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import mpmath as mp
from fit_polynomials import Format, Problem, Real, fit

FOLDER = Path(__file__).resolve().parents[1] / "src/steppe/backend/math"
FORMATS = Format("float", 24, 128, 4), Format("double", 53, 1024, 6)
ASYMPTOTIC_FROM = 4.5


def relative(name: str, meaning: str, f: Callable[[Real], Real], low: Real, high: Real) -> Problem:
    return Problem(name, meaning, f, lambda x: 1 / f(x), low, high, 1.0)


def asymptotic(name: str, meaning: str, f: Callable[[Real], Real], weight: float) -> Problem:
    """A polynomial in 1 / x^2 that is at most `weight` of the result."""
    high = 1 / mp.mpf(ASYMPTOTIC_FROM) ** 2
    return Problem(name, meaning, lambda z: f(1 / mp.sqrt(z)), lambda _: weight, 0, high, 0.5)


def erfinv_ratio(w: Real) -> Real:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def scaled_erfc(u: Real) -> Real:
    x = 3 * (1 + u) / (1 - u)
    return (x + 3) * mp.exp(x * x) * mp.erfc(x)


def problems(fmt: Format) -> Iterator[Problem]:
    near = -0.5, 0.5
    yield relative("lgamma_near_two", "lgamma(2 + t) / t", lambda t: mp.loggamma(2 + t) / t, *near)
    yield Problem(
        "digamma_near_two", "digamma(2 + t)", lambda t: mp.digamma(2 + t), lambda _: 1, *near, 0.5
    )
    yield relative("trigamma_near_two", "trigamma(2 + t)", lambda t: mp.psi(1, 2 + t), *near)
    yield asymptotic(
        "lgamma_far",
        "x (lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2), at t = 1 / x^2",
        lambda x: x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2),
        0.25,
    )
    yield asymptotic(
        "digamma_far",
        "x^2 (log(x) - 1 / (2 x) - digamma(x)), at t = 1 / x^2",
        lambda x: x**2 * (mp.log(x) - 1 / (2 * x) - mp.digamma(x)),
        0.05,
    )
    yield asymptotic(
        "trigamma_far",
        "x^3 (trigamma(x) - 1 / x - 1 / (2 x^2)), at t = 1 / x^2",
        lambda x: x**3 * (mp.psi(1, x) - 1 / x - 1 / (2 * x**2)),
        0.05,
    )
    yield relative(
        "erf_near_zero", "erf(x) / x, at t = x^2", lambda t: mp.erf(t**0.5) / t**0.5, 0, 0.25
    )
    last = 10.5 if fmt.name == "float" else 27.5
    yield relative(
        "erfc_scaled",
        "(x + 3) exp(x^2) erfc(x), at t = (x - 3) / (x + 3)",
        scaled_erfc,
        -2.5 / 3.5,
        (last - 3) / (last + 3),
    )
    yield relative(
        "erfinv_middle",
        "erfinv(x) / x, at t = -log(1 - x^2) - 2",
        lambda t: erfinv_ratio(t + 2),
        -2,
        2,
    )
    yield relative(
        "erfinv_tail",
        "erfinv(x) / x, at t = sqrt(-log(1 - x^2)) - 3.5",
        lambda t: erfinv_ratio((t + 3.5) ** 2),
        -1.5,
        mp.sqrt((fmt.digits - 1) * mp.ln2) - 3.5,
    )


def absolute(name: str, meaning: str, f: Callable[[Real], Real], low: Real, high: Real) -> Problem:
    """A function whose error counts against its typical size, as it may pass through zero."""
    size = max(abs(f(low + (high - low) * mp.mpf(i) / 8)) for i in (1, 4, 7))
    return Problem(name, meaning, functools.cache(f), lambda _: 1 / size, low, high, 1.25)


def far(name: str, meaning: str, f: Callable[[Real], Real], start: Real) -> Problem:
    """A function of x from `start` to infinity, in the variable that `far_variable` gives."""
    meaning += f", at t = far_variable(x, {start})"
    return absolute(name, meaning, lambda t: f(2 * (start + 2) / (1 - t) - 2), -1, 1)


def bessel_k(order: int, x: Any) -> Any:
    """Of an order just off the whole one, at which mpmath would take a slow limit."""
    if abs(x) > 30:  # the asymptotic series, cut where its terms are below 1e-26
        ratios = ((4 * order**2 - (2 * k - 1) ** 2) / (8 * k * x) for k in range(1, 60))
        series = 1 + sum(itertools.accumulate(ratios, operator.mul))
        return mp.sqrt(mp.pi / (2 * x)) * mp.exp(-x) * series
    near = order + mp.ldexp(1, -75)
    return mp.pi / 2 * (mp.besseli(-near, x) - mp.besseli(near, x)) / mp.sinpi(near)


def bessel_y(order: int, x: Real) -> Real:
    near = order + mp.ldexp(1, -75)
    return (mp.besselj(near, x) * mp.cospi(near) - mp.besselj(-near, x)) / mp.sinpi(near)


@functools.cache
def hankel_wave(order: Real, x: Real) -> Any:
    """The complex amplitude w in J(x) + i Y(x) = w exp(i x) / sqrt(x)."""
    turn = mp.expjpi(-(order + 1) / mp.mpf(2))
    return 2 / mp.pi * turn * bessel_k(order, -1j * x) * mp.sqrt(x) * mp.expj(-x)


@functools.cache
def airy_wave(z: Real) -> Any:
    """The complex amplitude w in Ai(-x) - i Bi(-x) = w exp(i z) / x^(1/4)."""
    x = (1.5 * z) ** (mp.mpf(2) / 3)
    return (mp.airyai(-x) - 1j * mp.airybi(-x)) * mp.root(x, 4) * mp.expj(-z)


def problems_of_order(n: int) -> Iterator[Problem]:
    sign, over, times = (-1) ** n, " / x" * n, "x " * n

    def near(f: Callable[[Real], Real]) -> Callable[[Real], Real]:
        return lambda t: f(mp.sqrt(t))

    def centred(f: Callable[[Real], Real]) -> Callable[[Real], Real]:
        return lambda t: f(mp.sqrt(8 * (t + 1)))

    yield relative(
        f"i{n}_near", f"I{n}(x){over}, at t = x^2", near(lambda x: mp.besseli(n, x) / x**n), 0, 64
    )
    yield far(
        f"i{n}_far",
        f"sqrt(x) exp(-x) I{n}(x)",
        lambda x: mp.sqrt(x) * mp.exp(-x) * mp.besseli(n, x),
        8,
    )
    yield absolute(
        f"k{n}_near",
        f"{times}(K{n}(x) {'+-'[n]} log(x) I{n}(x)), at t = x^2",
        near(lambda x: x**n * (bessel_k(n, x) + sign * mp.log(x) * mp.besseli(n, x))),
        0,
        1,
    )
    yield far(
        f"k{n}_far",
        f"sqrt(x) exp(x) K{n}(x)",
        lambda x: mp.sqrt(x) * mp.exp(x) * bessel_k(n, x),
        1,
    )
    yield absolute(
        f"j{n}_near",
        f"J{n}(x){over}, at t = x^2 / 8 - 1",
        centred(lambda x: mp.besselj(n, x) / x**n),
        -1,
        1,
    )
    yield absolute(
        f"y{n}_near",
        f"{times}(Y{n}(x) - 2 log(x) J{n}(x) / pi), at t = x^2 / 8 - 1",
        centred(lambda x: x**n * (bessel_y(n, x) - 2 / mp.pi * mp.log(x) * mp.besselj(n, x))),
        -1,
        1,
    )
    wave = f"(J{n}(x) + i Y{n}(x)) sqrt(x) exp(-i x)"
    yield far(f"wave{n}_real", f"Re {wave}", lambda x: hankel_wave(n, x).real, 4)
    yield far(f"wave{n}_imag", f"Im {wave}", lambda x: hankel_wave(n, x).imag, 4)


def bessel_problems() -> Iterator[Problem]:
    def decaying_airy(z: Real) -> Real:
        x = (1.5 * z) ** (mp.mpf(2) / 3)
        return mp.airyai(x) * mp.root(x, 4) * mp.exp(z)

    yield from problems_of_order(0)
    yield from problems_of_order(1)
    yield absolute("airy_near", "Ai(2 t)", lambda t: mp.airyai(2 * t), -1, 1)
    where = "with y = (3 x / 2)^(2/3)"
    yield far("airy_far", f"Ai(y) y^(1/4) exp(x) {where}", decaying_airy, 1.875)
    wave = f"(Ai(-y) - i Bi(-y)) y^(1/4) exp(-i x) {where}"
    yield far("airy_real", f"Re {wave}", lambda z: airy_wave(z).real, 1.875)
    yield far("airy_imag", f"Im {wave}", lambda z: airy_wave(z).imag, 1.875)


def function(single: Problem, double: Problem) -> str:
    calls = []
    for problem, fmt in zip((single, double), FORMATS, strict=True):
        parts = (float(term).hex().split("p") for term in fit(problem, fmt)[0])
        terms = (f"{mantissa.rstrip('0').rstrip('.')}p{exponent}" for mantissa, exponent in parts)
        calls.append(f"return power_series(t, {', '.join(terms)});")
    return (
        f"// {single.meaning}\ntemplate <class V>\nSTEPPE_FORMULA_INLINE V {single.name}(V t) {{\n"
        f"if constexpr (kIsSingle<V>) {{ {calls[0]} }} else {{ {calls[1]} }} }}\n"
    )


def write(name: str, singles: Iterable[Problem], doubles: Iterable[Problem]) -> None:
    lines = [
        "#pragma once\n",
        '#include "steppe/backend/math/value.h"\n',
        "// Written by scripts/fit_special.py, which gives the range of each polynomial.",
        "namespace steppe::detail::math {\n",
        *map(function, singles, doubles),
        "}  // namespace steppe::detail::math\n",
    ]
    (FOLDER / name).write_text("\n".join(lines))
    subprocess.run(["clang-format", "-i", FOLDER / name], check=True)


def main() -> None:
    mp.mp.prec = 240
    write("special_tables.h", *map(problems, FORMATS))
    write("bessel_tables.h", *itertools.tee(bessel_problems()))


if __name__ == "__main__":
    main()
