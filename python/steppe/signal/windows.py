"""Windows of M points, with SciPy's names. They are symmetric unless `sym` is False.

Each also takes `dtype`, which is float32 or float64, `device` and `requires_grad`.
"""

from collections.abc import Iterable as _Iterable
from typing import Any as _Any

import steppe as _steppe
from steppe import _C
from steppe import Tensor as _Tensor


def _checked(options: dict[str, _Any]) -> dict[str, _Any]:
    dtype = options.get("dtype") or _steppe.get_default_dtype()
    if dtype not in (_steppe.float32, _steppe.float64):
        raise ValueError(f"signal.windows: expected float32 or float64, but got {dtype}")
    return options


def bartlett(M: int, *, sym: bool = True, **options: _Any) -> _Tensor:
    """A triangle that starts at 0."""
    return _steppe.bartlett_window(M, not sym, **_checked(options))


def blackman(M: int, *, sym: bool = True, **options: _Any) -> _Tensor:
    """`general_cosine` with the weights 0.42, 0.5 and 0.08."""
    return _steppe.blackman_window(M, not sym, **_checked(options))


def cosine(M: int, *, sym: bool = True, **options: _Any) -> _Tensor:
    """Half a period of a sine."""
    return _C._cosine_window(M, not sym, **_checked(options))


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: _Any
) -> _Tensor:
    """`exp(-abs(k - center) / tau)`, by default around the middle."""
    return _C._exponential_window(M, not sym, center, tau, **_checked(options))


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: _Any) -> _Tensor:
    """A bell of height 1, whose standard deviation is `std` points."""
    return _C._gaussian_window(M, not sym, std, **_checked(options))


def general_cosine(M: int, *, a: _Iterable[float], sym: bool = True, **options: _Any) -> _Tensor:
    """The sum over k of `a[k] * cos(k * x)`, for x from -pi to pi."""
    return _C._general_cosine_window(
        M, not sym, [float(weight) for weight in a], **_checked(options)
    )


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: _Any) -> _Tensor:
    """`general_cosine` with the weights `alpha` and `1 - alpha`."""
    return _steppe.hamming_window(M, not sym, alpha, 1 - alpha, **_checked(options))


def hamming(M: int, *, sym: bool = True, **options: _Any) -> _Tensor:
    """`general_cosine` with the weights 0.54 and 0.46."""
    return _steppe.hamming_window(M, not sym, **_checked(options))


def hann(M: int, *, sym: bool = True, **options: _Any) -> _Tensor:
    """One period of a cosine, raised to start at 0."""
    return _steppe.hann_window(M, not sym, **_checked(options))


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: _Any) -> _Tensor:
    """`I0(beta * sqrt(1 - x * x)) / I0(beta)`, for x from -1 to 1."""
    if beta < 0:
        raise ValueError(f"kaiser: expected a beta that is not negative, but got {beta}")
    return _steppe.kaiser_window(M, not sym, beta, **_checked(options))


def nuttall(M: int, *, sym: bool = True, **options: _Any) -> _Tensor:
    """Nuttall's four cosines with the lowest side lobes."""
    return general_cosine(M, a=(0.3635819, 0.4891775, 0.1365995, 0.0106411), sym=sym, **options)
