"""The VonMises family."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._scalar import ScalarFamily, density

_VON_MISES = density("VonMises")


class VonMises(ScalarFamily):
    """Angles in radians, with a density proportional to `exp(concentration * cos(x - loc))`."""

    arg_constraints: ClassVar[Any] = {
        "loc": constraints.real,
        "concentration": constraints.positive,
    }
    support = constraints.real

    def __init__(
        self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if validate_args is not None:
            self._validate_args = validate_args
        self.loc, self.concentration = self._density_parameters(
            _VON_MISES, self._validate_args, loc, concentration
        )
        self._batch_shape = self.loc.shape

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`."""
        return self._fused_log_prob(
            _VON_MISES, self._validate_args, value, self.loc, self.concentration
        )

    @property
    def mean(self) -> Tensor:
        """The mean."""
        return self.loc

    @property
    def mode(self) -> Tensor:
        """The most probable value."""
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular variance, which is the mean of `1 - cos(x - loc)`."""
        variance: Tensor = steppe._C._circular_variance(self.concentration)
        return variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws from -pi to pi, with no gradient."""
        shape = self._extended_shape(sample_shape)
        concentration = self.concentration.detach().double().expand(shape).reshape(-1)
        angles = steppe.empty_like(concentration)
        waiting = steppe.arange(angles.numel(), device=angles.device)
        while waiting.numel():
            angles[waiting], is_rejected = _propose(concentration[waiting])
            waiting = waiting[is_rejected]
        angles = angles.view(shape) + self.loc.detach()
        return ((angles + math.pi) % math.tau - math.pi).to(self.loc.dtype)


def _propose(concentration: Tensor) -> tuple[Tensor, Tensor]:
    """Best and Fisher's wrapped Cauchy draws around 0, and which of them to reject.

    It works with distances from 1, so that it holds for any concentration.
    """
    half = 0.5 / concentration.clamp(min=1e-100)
    slack = half + half.square() / (1 + (1 + half.square()).sqrt())
    turn = (steppe.rand_like(half) - 0.5) * math.pi
    share = slack / (slack + 2 * turn.cos().square())
    sine = turn.sin() * share.sqrt()  # of half the angle
    cost = (slack + 2 * sine.square()) / (2 * half)
    return 2 * sine.asin(), cost * (1 - cost).exp() < steppe.rand_like(half)
