"""What a run of the sampler gives."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import steppe
from steppe import _C, Tensor
from steppe.infer._summary import Summary, entry_names, named_parts

_ARVIZ_NAMES = {
    "log_density": "lp",
    "acceptance": "acceptance_rate",
    "leapfrog_steps": "n_steps",
    "diverged": "diverging",
}
# A rare trajectory that is cut short costs nothing.
_TOLERATED_ROUNDING = 2
_TOLERATED_SATURATION = 0.01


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

    def __repr__(self) -> str:
        chains, draws = self.statistics["diverged"].shape
        return (
            f"Fit(chains={chains}, draws={draws}, divergences={self.divergences}, "
            f"gradient_evaluations={self.gradient_evaluations}, interrupted={self.interrupted})"
        )

    def summary(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> Summary:
        """Each entry's mean, sd, quantiles, Monte Carlo errors, effective sizes and R-hat."""
        return Summary(self.draws, quantiles)

    def to_arviz(self) -> Any:
        """The posterior and sample_stats: a `DataTree`, or before ArviZ 1, an `InferenceData`."""
        try:
            import arviz
        except ImportError as error:
            raise ImportError(
                "to_arviz needs ArviZ; install it with `pip install arviz`", name="arviz"
            ) from error
        posterior = {}
        for name, part in named_parts(self.draws):
            if name in posterior or name in ("chain", "draw"):
                raise ValueError(f"to_arviz: the name {name!r} is taken; rename that parameter")
            posterior[name] = part.numpy(force=True)
        statistics = {**self.statistics, "reached_max_treedepth": self._saturated()}
        sample_stats = {
            _ARVIZ_NAMES.get(name, name): values.numpy(force=True)
            for name, values in statistics.items()
        }
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior, sample_stats=sample_stats)
        return arviz.from_dict({"posterior": posterior, "sample_stats": sample_stats})

    def warnings(self) -> list[str]:
        """The reasons to distrust the draws, each with what to try. A healthy run has none."""
        found = (
            self._rounding_warning(),
            self._divergence_warning(),
            self._depth_warning(),
            self._mixing_warning(),
        )
        return [message for message in found if message]

    def _saturated(self) -> Tensor:
        return self.statistics["tree_depth"] >= self.max_tree_depth

    def _rounding_warning(self) -> str | None:
        is_single = any(part.dtype == steppe.float32 for _, part in named_parts(self.draws))
        dtype = steppe.float32 if is_single else steppe.float64
        values = self.statistics.get("log_density")
        if values is None or values.numel() == 0:
            return None
        size = values.abs().max().item()
        if not size * steppe.finfo(dtype).eps > _TOLERATED_ROUNDING:
            return None
        return (
            f"The log density reaches a size of {size:.1e}, which {dtype} rounds too coarsely for "
            "the sampler. "
            + (
                "Use float64 for init and the data."
                if is_single
                else "Start nearer, or rescale the data."
            )
        )

    def _divergence_warning(self) -> str | None:
        if not self.divergences:
            return None
        higher = next((rate for rate in (0.95, 0.99) if rate > self.target_accept), None)
        return (
            f"{self.divergences} of {self.statistics['diverged'].numel()} draws diverged, so the "
            "chains may have missed part of the posterior. "
            + (f"Try target_accept={higher}. If that is not enough, write" if higher else "Write")
            + " hierarchical parameters in non-centred form, and give each bounded parameter an "
            "entry in `constraints`."
        )

    def _depth_warning(self) -> str | None:
        saturated = self._saturated()
        count = int(saturated.sum().item())
        if count <= _TOLERATED_SATURATION * saturated.numel():
            return None
        return (
            f"{count} of {saturated.numel()} draws reached the maximum tree depth of "
            f"{self.max_tree_depth}, so the chains move slowly. Try a longer warmup or "
            f"max_tree_depth={self.max_tree_depth + 2}, and check that the data or a prior "
            "determines every parameter."
        )

    def _mixing_warning(self) -> str | None:
        chains, draws = self.statistics["diverged"].shape
        if draws < 4:
            return f"Mixing cannot be checked with {draws} draws in a chain. Take more draws."
        parts = list(named_parts(self.draws))
        found = [steppe.stack(_C._mixing(part)).reshape(3, part[0, 0].numel()) for _, part in parts]
        r_hat, bulk, tail = steppe.cat(found, 1).unbind()
        if r_hat.numel() == 0:
            return None

        def name_of(entry: Tensor) -> str:
            names = (each for name, part in parts for each in entry_names(name, part.shape[2:]))
            return next(itertools.islice(names, int(entry), None))

        # The largest of many R-hats is high by chance, so the limit grows with their number.
        r_hat_limit = 1 + 0.01 * max(1, math.log10(r_hat.numel()))
        ess_limit = 100 * min(chains, 4)
        # A constant has no R-hat, and draws that are NaN are worth nothing.
        r_hat, ess = r_hat.nan_to_num(1.0, math.inf), bulk.minimum(tail).nan_to_num(0.0)
        faults = []
        if (worst := r_hat.max().item()) > r_hat_limit:
            faults.append(
                f"R-hat is {worst:.3f} for {name_of(r_hat.argmax())}, and should be at most "
                f"{r_hat_limit:.3f}."
            )
        if (least := ess.min().item()) < ess_limit:
            faults.append(
                f"The effective sample size is {math.floor(least)} for {name_of(ess.argmin())}, "
                f"and should be at least {ess_limit}."
            )
        if not faults:
            return None
        return (
            f"The chains have not mixed well. {' '.join(faults)} Try more warmup and draws. If "
            "that does not help, look for several modes or for parameters that are not identified."
        )
