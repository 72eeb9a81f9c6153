"""Bessel functions, and the other special functions of `steppe.special`, against mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest

import steppe
from steppe import special
from steppe.autograd import gradcheck, gradgradcheck

POSITIVE = np.concatenate([np.geomspace(1e-20, 0.1, 9), np.linspace(0.1, 12, 60), [20, 47.5, 80]])
BOTH = np.concatenate([-POSITIVE[::3], POSITIVE])
FAR = np.array([300, 1e4, 1e12])

# The exact function, its arguments, and the size that errors count against where it oscillates.
FUNCTIONS = {
    "i0": (lambda x: mp.besseli(0, x), BOTH, 0),
    "i1": (lambda x: mp.besseli(1, x), BOTH, 0),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [*BOTH, *FAR], 0),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [*BOTH, *FAR], 0),
    "modified_bessel_k0": (lambda x: mp.besselk(0, x), POSITIVE, 0),
    "modified_bessel_k1": (lambda x: mp.besselk(1, x), POSITIVE, 0),
    "scaled_modified_bessel_k0": (lambda x: mp.besselk(0, x) * mp.exp(x), [*POSITIVE, *FAR], 0),
    "scaled_modified_bessel_k1": (lambda x: mp.besselk(1, x) * mp.exp(x), [*POSITIVE, *FAR], 0),
    "bessel_j0": (lambda x: mp.besselj(0, x), [*BOTH, *FAR], 0.5),
    "bessel_j1": (lambda x: mp.besselj(1, x), [*BOTH, *FAR], 0.5),
    "bessel_y0": (lambda x: mp.bessely(0, x), [*POSITIVE, *FAR], 0.5),
    "bessel_y1": (lambda x: mp.bessely(1, x), [*POSITIVE, *FAR], 0.5),
    "spherical_bessel_j0": (mp.sinc, [0, *BOTH], 0),
    "sinc": (mp.sincpi, [0, *BOTH], 0),
    "airy_ai": (mp.airyai, np.linspace(-6, 8, 57), 0.5),
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [*BOTH[BOTH > -9], *FAR], 0),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), [*BOTH[BOTH < 3], *-FAR], 0),
}


@pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_are_within_a_few_roundings(name, dtype):
    exact, arguments, floor = FUNCTIONS[name]
    x = steppe.tensor(np.array(arguments), dtype=dtype)
    with mp.workdps(50 if name == "erfcx" else 25):
        want = np.array([float(exact(mp.mpf(each))) for each in x.tolist()])
    error = np.abs(getattr(special, name)(x).double().numpy() - want)
    assert np.all(error <= 8 * steppe.finfo(dtype).eps * np.maximum(np.abs(want), floor))


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"airy_ai"}))
def test_gradients_of_two_orders(name):
    points = [0.05, 0.3, 0.99, 1.01, 2.5, 4.5, 9.0, 12.0]
    if min(FUNCTIONS[name][1]) < 0:
        points += [-0.2, -1.5]
    x = steppe.tensor(points, dtype=steppe.float64, requires_grad=True)
    assert gradcheck(getattr(special, name), [x])
    assert gradgradcheck(getattr(special, name), [x])


@pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64])
def test_zeta(dtype):
    pairs = [(s, q) for s in (1.125, 2, 3.5, 9, 20) for q in (0.25, 1, 7.5, 50)]
    pairs += [(2, -0.5), (3, -7.25), (4, -20.5)]
    s, q = steppe.tensor(pairs, dtype=dtype).unbind(1)
    with mp.workdps(60):
        want = [float(mp.re(mp.zeta(*pair))) for pair in pairs]
    np.testing.assert_allclose(special.zeta(s, q).numpy(), want, rtol=16 * steppe.finfo(dtype).eps)
    s, q = steppe.tensor([(1, 2), (0.5, 2), (2, -3), (2.5, -0.5)], dtype=dtype).unbind(1)
    np.testing.assert_equal(special.zeta(s, q).numpy(), [math.inf, math.nan, math.inf, math.nan])
