"""Maps between sets of values, with their inverses and Jacobians."""

import math
from collections.abc import Sequence

import steppe
from steppe import Size, Tensor
from steppe.distributions import constraints
from steppe.distributions._piecewise_transforms import CatTransform, StackTransform
from steppe.distributions._transform_base import (
    ComposeTransform,
    IndependentTransform,
    ReshapeTransform,
    Transform,
    _check_rank,
    _ComparedByValue,
    _widened,
    identity_transform,
)
from steppe.distributions._transform_base import _InverseTransform as _InverseTransform
from steppe.distributions.constraints import Constraint
from steppe.distributions.distribution import Distribution
from steppe.distributions.utils import (
    _broadcast_shapes,
    _sum_rightmost,
    _triangle_size,
    broadcast_all,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "CatTransform",
    "ComposeTransform",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "OrderedTransform",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]


class _Rising(_ComparedByValue):
    bijective = True
    domain: Constraint = constraints.real

    @property
    def sign(self) -> int:
        return 1


def _softplus(x: Tensor) -> Tensor:
    result: Tensor = steppe.nn.functional.softplus(x, 1.0, 40.0)  # float64 needs this threshold
    return result


def _inside_unit_interval(x: Tensor) -> Tensor:
    limits = steppe.finfo(x.dtype)
    return x.clamp(limits.tiny, 1 - limits.eps)


class ExpTransform(_Rising):
    """y = exp(x)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """y = 1 / (1 + exp(-x)), kept strictly between 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        inside = _inside_unit_interval(y)
        return inside.log() - (-inside).log1p()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.sub(_softplus(x), alpha=2)


class SoftplusTransform(_Rising):
    """y = log(1 + exp(x))."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return _softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -_softplus(-x)


class TanhTransform(_Rising):
    """y = tanh(x). It rounds to 1 early, so use `cache_size=1` to score samples."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return 0.5 * (y.log1p() - (-y).log1p())

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        twice = x + x
        return (twice + math.log(4)).sub(_softplus(twice), alpha=2)


class AbsTransform(_ComparedByValue):
    """y = |x|, which has no true inverse."""

    domain = constraints.real
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Broadcasting(_ComparedByValue):
    bijective = True

    def forward_shape(self, shape: Sequence[int]) -> Size:
        settings = (getattr(self, name) for name in self._settings)
        return _broadcast_shapes(shape, *(s.shape for s in settings if isinstance(s, Tensor)))

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    """y = x ** exponent."""

    domain = codomain = constraints.positive
    _settings = ("exponent",)

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Tensor:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** self.exponent.reciprocal()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        exponent = self.exponent.to(y.dtype)
        return exponent.abs().log() + steppe.xlogy(exponent - 1, x.abs())


class AffineTransform(_Broadcasting):
    """y = loc + scale * x, on events of `event_dim` dimensions."""

    _settings = ("loc", "scale", "event_dim")

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _widened(constraints.real, event_dim)

    @property
    def sign(self) -> Tensor | int:
        if isinstance(self.scale, Tensor):
            return self.scale.sign()
        return int(self.scale > 0) - int(self.scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        if isinstance(self.scale, Tensor):
            each = self.scale.abs().log().expand(_broadcast_shapes(x.shape, self.scale.shape))
        else:
            each = steppe.full_like(x, math.log(abs(self.scale)))
        return _sum_rightmost(each, self.domain.event_dim)


class SoftmaxTransform(_ComparedByValue):
    """Softmax along the last dimension. It is not one to one, so it has no Jacobian."""

    domain = constraints.real_vector
    codomain = constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def forward_shape(self, shape: Sequence[int]) -> Size:
        _check_rank("SoftmaxTransform", shape, 1)
        return Size(shape)

    inverse_shape = forward_shape


class OrderedTransform(_ComparedByValue):
    """To rising vectors: from the first element, and the logarithms of the gaps."""

    bijective = True
    domain = constraints.real_vector
    codomain = constraints.ordered_vector

    def _call(self, x: Tensor) -> Tensor:
        return steppe.cat([x[..., :1], x[..., 1:].exp()], -1).cumsum(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return steppe.cat([y[..., :1], (y[..., 1:] - y[..., :-1]).log()], -1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x[..., 1:].sum(-1)


def _log_pieces_to_come(x: Tensor) -> Tensor:
    return steppe.arange(x.size(-1), 0, -1, dtype=x.dtype, device=x.device).log()


class StickBreakingTransform(_ComparedByValue):
    """From n numbers to the simplex of n + 1: each breaks off a share of what is left.

    Zeros give equal pieces. It works in logarithms, so small pieces keep their digits.
    """

    bijective = True
    domain = constraints.real_vector
    codomain = constraints.simplex

    def _log_pieces(self, x: Tensor) -> Tensor:
        log_odds = x - _log_pieces_to_come(x)
        log_left = (-_softplus(log_odds)).cumsum(-1)
        pad = steppe.nn.functional.pad
        return pad(log_left, (1, 0)) - pad(_softplus(-log_odds), (0, 1))

    def _call(self, x: Tensor) -> Tensor:
        return self._simplex(self._log_pieces(x))

    def _simplex(self, log_pieces: Tensor) -> Tensor:
        return log_pieces.softmax(-1).clamp(min=steppe.finfo(log_pieces.dtype).tiny)

    def _call_with_log_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if type(self) is not StickBreakingTransform:
            return super()._call_with_log_jacobian(x)
        log_pieces = self._log_pieces(x)
        return self._simplex(log_pieces), log_pieces.sum(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        left_after = y[..., 1:].flip(-1).cumsum(-1).flip(-1).clamp(min=steppe.finfo(y.dtype).tiny)
        return y[..., :-1].log() - left_after.log() + _log_pieces_to_come(left_after)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_pieces(x).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        _check_rank("StickBreakingTransform", shape, 1)
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        _check_rank("StickBreakingTransform", shape, 1)
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(_ComparedByValue):
    """Keeps the lower triangle of a matrix, and takes the exponential of its diagonal."""

    domain = constraints.independent(constraints.real, 2)
    codomain = constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + steppe.diag_embed(x.diagonal(0, -2, -1).exp())

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + steppe.diag_embed(y.diagonal(0, -2, -1).log())


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """The matrix whose Cholesky factor LowerCholeskyTransform gives."""

    codomain = constraints.positive_definite  # type: ignore[assignment]

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.transpose(-1, -2)

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(steppe.linalg.cholesky(y))


class CorrCholeskyTransform(_ComparedByValue):
    """From n (n - 1) / 2 numbers to the Cholesky factor of a correlation matrix of size n.

    Along each row, the tanh of a number is the signed share that it takes of the length left.
    """

    bijective = True
    domain = constraints.real_vector
    codomain = constraints.corr_cholesky

    def _log_lengths(self, lower: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithms of the share that each element leaves, and of the length left for it."""
        shares = (lower + math.log(2) - _softplus(2 * lower)).tril(-1)
        return shares, steppe.nn.functional.pad(shares.cumsum(-1)[..., :-1], (1, 0))

    def _call(self, x: Tensor) -> Tensor:
        lower = vec_to_tril_matrix(x, -1)
        return self._factor(lower, self._log_lengths(lower)[1])

    def _factor(self, lower: Tensor, log_lengths: Tensor) -> Tensor:
        identity = steppe.eye(lower.size(-1), dtype=lower.dtype, device=lower.device)
        lengths = log_lengths.exp().clamp(min=steppe.finfo(lower.dtype).tiny)
        return (lower.tanh() + identity) * lengths

    def _log_jacobian(self, shares: Tensor, log_lengths: Tensor) -> Tensor:
        return log_lengths.tril(-1).add(shares, alpha=2).sum((-2, -1))

    def _call_with_log_jacobian(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if type(self) is not CorrCholeskyTransform:
            return super()._call_with_log_jacobian(x)
        lower = vec_to_tril_matrix(x, -1)
        shares, log_lengths = self._log_lengths(lower)
        return self._factor(lower, log_lengths), self._log_jacobian(shares, log_lengths)

    def _inverse(self, y: Tensor) -> Tensor:
        after = steppe.nn.functional.pad(y[..., 1:].square().flip(-1).cumsum(-1).flip(-1), (0, 1))
        return (tril_matrix_to_vec(y, -1) * tril_matrix_to_vec(after, -1).rsqrt()).asinh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_jacobian(*self._log_lengths(vec_to_tril_matrix(x, -1)))

    def forward_shape(self, shape: Sequence[int]) -> Size:
        _check_rank("CorrCholeskyTransform", shape, 1)
        size = _triangle_size(shape[-1], -1)
        return Size((*shape[:-1], size, size))

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"CorrCholeskyTransform: expected squares, but got {tuple(shape)}")
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))


class CumulativeDistributionTransform(Transform):
    """y = distribution.cdf(x), which makes that distribution's draws uniform."""

    bijective = True
    codomain = constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        support: Constraint = self.distribution.support
        return support

    @property
    def sign(self) -> int:
        return 1

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)
