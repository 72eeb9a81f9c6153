"""Ways to fill a parameter. Each writes in place, outside autograd, and returns the tensor."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import steppe
from steppe import Tensor
from steppe._tensor.overriding import overridable as _overridable

if TYPE_CHECKING:
    from steppe import Generator

_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
_GAINS |= {f"conv{kind}{rank}d": 1.0 for kind in ("", "_transpose") for rank in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's variance through an activation. `param` is a leaky slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: expected a number as the slope, but got {slope!r}")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unsupported nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.dim() < 2:
        raise ValueError(
            f"init: fan-in and fan-out need 2 or more dimensions, but got {tuple(tensor.shape)}"
        )
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


@_overridable
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws evenly from `a` to `b`."""
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


@_overridable
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws from a normal distribution."""
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


@_overridable
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fills with `val`."""
    tensor.detach().fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fills with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fills with ones."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Makes a matrix the identity."""
    if tensor.dim() != 2:
        raise ValueError(f"eye_: expected a matrix, but got shape {tuple(tensor.shape)}")
    tensor.detach().copy_(steppe.eye(tensor.size(0), tensor.size(1), device=tensor.device))
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws evenly, with variance 2 * gain^2 / (fan_in + fan_out)."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draws normally, with variance 2 * gain^2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor)))
    if mode.lower() not in fans:
        raise ValueError(f"init: expected mode 'fan_in' or 'fan_out', but got {mode!r}")
    return fans[mode.lower()]


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


@_overridable
def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draws evenly, with variance gain^2 / fan. `a` is the slope of a leaky ReLU."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draws normally, with variance gain^2 / fan. `a` is the slope of a leaky ReLU."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def _standard_normal_between(
    like: Tensor, low: float, high: float, generator: Generator | None
) -> Tensor:
    """Rejection sampling, from whichever proposal keeps a good share of its draws (Robert 1995)."""
    if high < 0:
        return -_standard_normal_between(like, -high, -low, generator)
    mode = max(low, 0.0)
    rate = (mode + math.hypot(mode, 2)) / 2

    def propose() -> tuple[Tensor, Tensor]:
        x = steppe.empty_like(like)
        if low <= 0 and math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2)) > 0.6:
            x.normal_(generator=generator)
            return x, (x >= low) & (x <= high)
        if low > 0 and (high - low) * rate > 1:
            x = low - (-x.uniform_(generator=generator)).log1p() / rate
            log_chance = -0.5 * (x - rate) ** 2
        else:
            x.uniform_(low, high, generator=generator)
            log_chance = -0.5 * (x - mode) * (x + mode)
        luck = steppe.empty_like(like).uniform_(generator=generator)
        return x, (luck.log() <= log_chance) & (x <= high)

    result, done = propose()
    while not done.all():
        draws, accepted = propose()
        result, done = steppe.where(done, result, draws), done | accepted
    return result


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draws from the part of a normal distribution that lies from `a` to `b`."""
    if not (0 < std < math.inf and math.isfinite(mean) and a <= b):
        raise ValueError(
            "trunc_normal_: expected a finite mean, a positive std and a <= b, "
            f"but got mean {mean}, std {std}, a {a} and b {b}"
        )
    if not tensor.is_floating_point():
        raise RuntimeError(f"trunc_normal_: expected a floating tensor, but got {tensor.dtype}")
    if a == b or tensor.is_meta:
        return constant_(tensor, a)
    low, high = (a - mean) / std, (b - mean) / std
    # Far in a tail, float32 could not tell the draws from the bound.
    is_central = low < 4 and high > -4 and tensor.dtype != steppe.float64
    like = steppe.empty_like(tensor, dtype=steppe.float32 if is_central else steppe.float64)
    draws = _standard_normal_between(like, low, high, generator)
    tensor.detach().copy_(draws.mul_(std).add_(mean).clamp_(a, b))
    return tensor


def _orthonormal_columns(matrix: Tensor) -> Tensor | None:
    """Q of the QR whose R has a positive diagonal, or None if the columns are nearly dependent.

    Cholesky QR squares the condition number in its error, so it runs in float64, and again until
    that error is below the precision of the matrix.
    """
    q = matrix.to("cpu", steppe.float64)
    identity = steppe.eye(q.size(1), dtype=q.dtype, device=q.device)
    gram = q.mT @ q
    for _ in range(2):
        factor, info = steppe.linalg.cholesky_ex(gram)
        if info:
            return None
        q = steppe.linalg.solve_triangular(factor, q.mT, upper=False).mT
        gram = q.mT @ q
        if (gram - identity).norm(math.inf) < (1e-15 if matrix.dtype == q.dtype else 1e-8):
            break
    return q


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draws a matrix of orthonormal rows, or columns if it is tall, and scales it by `gain`.

    The dimensions after the first count as one.
    """
    if tensor.dim() < 2:
        raise ValueError(f"orthogonal_: expected 2 or more dimensions, got {tuple(tensor.shape)}")
    if tensor.numel() == 0 or tensor.is_meta:
        return tensor
    rows, columns = tensor.size(0), tensor.numel() // tensor.size(0)
    q = None
    while q is None:
        draws = tensor.new_empty((rows, columns)).normal_(generator=generator)
        q = _orthonormal_columns(draws.mT if rows < columns else draws)
    tensor.detach().copy_((q.mT if rows < columns else q).mul_(gain).reshape(tensor.shape))
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Makes a convolution's weight pass on as many channels of each group as it can, unchanged."""
    if tensor.dim() not in (3, 4, 5) or groups < 1 or tensor.size(0) % groups:
        raise ValueError(
            f"dirac_: expected 3 to 5 dimensions, the first a multiple of {groups} groups, "
            f"but got shape {tuple(tensor.shape)}"
        )
    centre = tuple(size // 2 for size in tensor.shape[2:])
    for group in zeros_(tensor).detach().chunk(groups):
        eye_(group[(..., *centre)])
    return tensor


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Draws a normal matrix, and zeroes a random share `sparsity` of each column, rounded up."""
    if tensor.dim() != 2 or not 0 <= sparsity <= 1:
        raise ValueError(
            "sparse_: expected a matrix and a sparsity from 0 to 1, "
            f"but got shape {tuple(tensor.shape)} and {sparsity}"
        )
    order = steppe.rand(tensor.shape, device=tensor.device, generator=generator).argsort(0)
    zeroed = order[: math.ceil(sparsity * tensor.size(0))]
    tensor.detach().normal_(0, std, generator=generator).scatter_(0, zeroed, 0)
    return tensor


# The older names, which write in place too.
uniform, normal, constant, eye, dirac = uniform_, normal_, constant_, eye_, dirac_
xavier_uniform, xavier_normal, orthogonal = xavier_uniform_, xavier_normal_, orthogonal_
kaiming_uniform, kaiming_normal, sparse = kaiming_uniform_, kaiming_normal_, sparse_
