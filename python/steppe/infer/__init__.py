"""Bayesian inference: draws from a posterior, and the means to judge them."""

from steppe.infer._fit import Fit
from steppe.infer._nuts import nuts

__all__ = ["Fit", "nuts"]
