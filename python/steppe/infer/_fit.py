"""What a run of the sampler gives."""

from dataclasses import dataclass
from typing import Any

from steppe import Tensor


@dataclass(eq=False, repr=False)
class Fit:
    """The draws of `nuts`, and what the sampler saw while it made them."""

    #: Tensors of shape (chains, draws, ...), nested as `init` is.
    draws: Any
    #: Tensors of shape (chains, draws): log_density, energy, acceptance, tree_depth,
    #: leapfrog_steps, diverged (bool) and step_size.
    statistics: dict[str, Tensor]
    #: Of all chains, warm-up included.
    gradient_evaluations: int
    max_tree_depth: int
    target_accept: float = 0.8
    #: Whether Ctrl-C ended the run early.
    interrupted: bool = False

    @property
    def divergences(self) -> int:
        """The number of draws, after warm-up, whose trajectory diverged."""
        return int(self.statistics["diverged"].sum().item())

    def warnings(self) -> list[str]:
        """The reasons to distrust the draws, each with what to try. A healthy run has none."""
        total = self.statistics["diverged"].numel()
        return [f"{self.divergences} of {total} draws diverged."] if self.divergences else []
