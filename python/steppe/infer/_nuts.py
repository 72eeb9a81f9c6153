"""The no-U-turn sampler's front end."""

import numbers
import operator
import warnings
from collections.abc import Callable
from typing import Any, Literal

import steppe
from steppe import _C, Tensor
from steppe.infer._fit import Fit
from steppe.infer._parameters import Parameter, nested_as, parameters_of
from steppe.infer._progress import Progress


class _Unconstrained:
    """The user's density over the sampler's space."""

    def __init__(self, log_density: Callable[[Any], Any], init: Any, parameters: list[Parameter]):
        self._log_density, self._init, self._parameters = log_density, init, parameters
        self._is_checked = False

    def __call__(self, point: list[Tensor]) -> Tensor:
        values, terms = zip(*map(Parameter.with_log_jacobian, self._parameters, point))
        total = self._log_density(nested_as(self._init, values))
        if not isinstance(total, Tensor):
            raise TypeError(
                f"nuts: expected log_density to return a tensor, but got {type(total).__name__}"
            )
        if total.numel() != 1 or not total.is_floating_point():
            return total  # for the sampler to refuse
        if not self._is_checked:
            self._check_dependence(total, point)
        return sum((term for term in terms if term is not None), total)

    def _check_dependence(self, total: Tensor, point: list[Tensor]) -> None:
        """The sampler checks this too, but a Jacobian would hide from it an unused parameter."""
        self._is_checked = True
        needed = {
            parameter.name: free
            for parameter, free in zip(self._parameters, point)
            if parameter.transform is not None and not parameter.is_bounded
        }
        gradients: Any = [None] * len(needed)
        if needed and total.requires_grad:
            inputs = list(needed.values())
            gradients = steppe.autograd.grad(total, inputs, retain_graph=True, allow_unused=True)
        for name, gradient in zip(needed, gradients):
            if gradient is None:
                raise ValueError(
                    f"nuts: log_density does not depend on {name} through ops that have a gradient"
                )


def _integer(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"nuts: expected {name} to be an integer, but got {value!r}")
    if not least <= operator.index(value) <= most:
        raise ValueError(f"nuts: expected {name} to be from {least} to {most}, but got {value}")
    return operator.index(value)


def _warn_of_eager_sampling(message: str) -> None:
    # The line at fault is then none of the user's, and does not suggest the remedy.
    if "/pyro/util.py:" in message:
        message += ". Call nuts inside `with pyro.validation_enabled(False):`."
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def nuts(
    log_density: Callable[[Any], Tensor],
    init: Any,
    *,
    constraints: Any = None,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    seed: int = 0,
    target_accept: float = 0.8,
    max_tree_depth: int = 10,
    metric: Literal["auto", "diagonal", "low_rank"] = "auto",
    progress: bool = True,
) -> Fit:
    """Draws from a density with the no-U-turn sampler.

    `log_density` takes values that are nested as `init` is, and returns a scalar. It is recorded
    once and replayed without Python, so all else that it reads counts as constant.

    Args:
        log_density: The logarithm of the density, up to a constant.
        init: A tensor, a number or a dict of them, near which the chains start.
        constraints: The set of `init`, or of some of its keys, such as
            `{"scale": constraints.positive}`. `init`, the density's argument and the draws all lie
            in these sets. The sampler adds the Jacobians.
        chains: How many independent chains to run.
        warmup: The iterations of each chain that tune it, and are not kept.
        draws: The iterations of each chain that are kept.
        seed: The same seed gives the same draws, for any number of threads.
        target_accept: A higher one gives shorter steps, and fewer divergences.
        max_tree_depth: An iteration takes at most `2 ** max_tree_depth` steps.
        metric: The form of the metric that warm-up adapts.
        progress: Whether a long run shows a bar on stderr.
    """
    if not callable(log_density):
        raise TypeError(f"nuts: expected a function, but got {type(log_density).__name__}")
    if not isinstance(target_accept, numbers.Real):
        raise TypeError(f"nuts: expected target_accept to be a number, but got {target_accept!r}")
    options: dict[str, Any] = {
        "chains": _integer("chains", chains, 1),
        "warmup": _integer("warmup", warmup, 0),
        "draws": _integer("draws", draws, 1),
        "seed": _integer("seed", seed, -(2**63), 2**64 - 1) % 2**64,
        "max_tree_depth": _integer("max_tree_depth", max_tree_depth, 1),
        "target_accept": float(target_accept),
        "metric": str(metric),
    }
    parameters = parameters_of(init, constraints)
    with Progress(options["chains"] * (options["warmup"] + options["draws"]), progress) as monitor:
        free_draws, statistics, gradient_evaluations, interrupted = _C._nuts(
            _Unconstrained(log_density, init, parameters),
            [parameter.start for parameter in parameters],
            [parameter.name for parameter in parameters],
            progress=monitor,
            warn=_warn_of_eager_sampling,
            **options,
        )
    kept_chains, kept_draws = statistics["diverged"].shape
    # Either there is nothing to keep, or the sampler never saw the request.
    if monitor.stop_requested and (kept_draws == 0 or not interrupted):
        raise KeyboardInterrupt

    fit = Fit(
        draws=nested_as(init, map(Parameter.constrained, parameters, free_draws)),
        statistics=statistics,
        gradient_evaluations=gradient_evaluations,
        max_tree_depth=options["max_tree_depth"],
        target_accept=options["target_accept"],
        interrupted=interrupted,
    )
    if interrupted:
        message = f"nuts: interrupted, so the fit has {kept_chains} chains of {kept_draws} draws."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    for message in fit.warnings():
        warnings.warn(f"nuts: {message}", RuntimeWarning, stacklevel=2)
    return fit
