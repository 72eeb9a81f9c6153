"""The ContinuousBernoulli family."""

from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._expectations import rounded
from steppe.distributions._scalar import TrialFamily, density
from steppe.distributions.distribution import Distribution
from steppe.distributions.exp_family import ExponentialFamily
from steppe.distributions.utils import broadcast_all

_CONTINUOUS_BERNOULLI = density("ContinuousBernoulliOfLogits")
# Logits below this give a density that is a straight line, even in float64.
_FLAT = 1e-8


class ContinuousBernoulli(TrialFamily, ExponentialFamily):
    """From 0 to 1, with a density proportional to `exp(logits * x)`.

    The formulas hold around `probs` of one half too, so `lims` changes no result.
    """

    arg_constraints: ClassVar[Any] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    support = constraints.unit_interval
    has_rsample = True
    has_enumerate_support = False
    _mean_carrier_measure = 0

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._keep(*broadcast_all(self._choose(probs, logits)))
        Distribution.__init__(self, self._batch_shape, validate_args=validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(_CONTINUOUS_BERNOULLI, self._validate_args, value, self.logits)

    @property
    def mean(self) -> Tensor:
        """The mean."""
        mean: Tensor = steppe._C._tilted_mean(self.logits)
        return mean

    @property
    def variance(self) -> Tensor:
        """The variance."""
        tilt = self.logits.double()
        is_near, square = tilt.abs() < 0.1, tilt.square()
        near = 1 / 12 - square * (1 / 240 - square * (1 / 6048 - square / 172800))
        fall = steppe.where(is_near, -1, -tilt.abs())
        far = 1 / fall.square() - fall.exp() / fall.expm1().square()
        return rounded(steppe.where(is_near, near, far), self.logits)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self.icdf(self._standard_uniform(sample_shape, self._param))

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        self._check(value)
        x, tilt = value.clamp(0, 1), self.logits
        is_flat = tilt.abs() < _FLAT
        fall = steppe.where(is_flat, -1, -tilt.abs())
        curved = (fall * x).expm1() / fall.expm1() * (tilt.relu() * (x - 1)).exp()
        return steppe.where(is_flat, x + tilt * x * (x - 1) / 2, curved)

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        u, tilt = value.double(), self.logits.double()
        is_flat = tilt.abs() < _FLAT
        # Steeper than this, the density only shifts and exp would overflow.
        held = steppe.where(is_flat, 1, tilt.clamp(max=700))
        curved = ((u * held.expm1()).log1p() + (tilt - 700).relu()) / steppe.where(is_flat, 1, tilt)
        x = steppe.where(is_flat, u + tilt * u * (1 - u) / 2, curved)
        return rounded(x.clamp(0, 1), value, self.logits)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return -self._mean_log_prob(self.mean)

    def _mean_log_prob(self, mean: Tensor) -> Tensor:
        """Over any distribution with this mean, since the log density is a straight line."""
        return self._fused_log_prob(_CONTINUOUS_BERNOULLI, False, mean, self.logits)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, *natural: Tensor) -> Tensor:
        return -self._fused_log_prob(
            _CONTINUOUS_BERNOULLI, False, natural[0].new_zeros(()), *natural
        )
