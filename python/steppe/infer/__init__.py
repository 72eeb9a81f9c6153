"""Bayesian inference: draws from a posterior, and the means to judge them."""

from steppe.infer._diagnostics import ess, mcse, rhat
from steppe.infer._fit import Fit
from steppe.infer._nuts import nuts
from steppe.infer._summary import Summary

__all__ = ["Fit", "Summary", "ess", "mcse", "nuts", "rhat"]
