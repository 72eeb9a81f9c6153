"""The diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), arXiv 1903.08008.

`draws` has the shape (chains, draws, ...), and a result is float64 with the remaining sizes. It is
NaN for an entry that has a NaN, and for chains of fewer than four draws.
"""

from typing import Literal

from steppe import _C, Tensor


def _checked(function: str, draws: object) -> Tensor:
    if not isinstance(draws, Tensor):
        raise TypeError(
            f"{function}: expected a tensor of shape (chains, draws, ...), but got "
            f"{type(draws).__name__}; pass one parameter's draws, or use Fit.summary() for all"
        )
    return draws


def rhat(draws: Tensor) -> Tensor:
    """The rank-normalised split R-hat of (chains, draws, ...), which is near 1 if chains agree.

    It compares both their locations and their scales. It is NaN for one chain, and for a constant.
    """
    return _C._rhat(_checked("rhat", draws))


def ess(draws: Tensor, method: Literal["bulk", "tail", "mean", "sd"] = "bulk") -> Tensor:
    """How many independent draws (chains, draws, ...) are worth.

    "bulk" is for their ranks, and "tail" for the worse of the 5% and 95% quantiles.
    """
    return _C._ess(_checked("ess", draws), method)


def mcse(draws: Tensor, method: Literal["mean", "sd"] = "mean") -> Tensor:
    """The Monte Carlo standard error of the mean, or of the sd, of (chains, draws, ...)."""
    return _C._mcse(_checked("mcse", draws), method)
