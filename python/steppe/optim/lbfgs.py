"""Limited-memory BFGS."""

import math
from typing import Any

import steppe
from steppe import Tensor
from steppe.optim._line_search import Point, strong_wolfe
from steppe.optim.optimizer import Closure, ParamsT, _BuiltIn, _evaluate, _widened

# A pair with less curvature than this would spoil the estimate of the Hessian.
_LEAST_CURVATURE = 1e-10


def _largest(vector: Tensor) -> float:
    return float(vector.norm(math.inf))


def _remember(state: dict[str, Any], grad: Tensor, history_size: int) -> None:
    """Adds the last move, and the change in the gradient that came with it, to the history."""
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = float(change.dot(move))
    if curvature > _LEAST_CURVATURE:
        for key, value in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[key] = [*state[key], value][-history_size:]
        state["H_diag"] = curvature / float(change.dot(change))


def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """Minus the inverse Hessian's estimate times the gradient, by the two-loop recursion."""
    history = list(zip(state["old_dirs"], state["old_stps"], map(float, state["ro"])))
    direction, weights = -grad, []
    for change, move, inverse_curvature in reversed(history):
        weights.append(float(move.dot(direction)) * inverse_curvature)
        direction.add_(change, alpha=-weights[-1])
    direction *= state["H_diag"]
    for change, move, inverse_curvature in history:
        direction.add_(move, alpha=weights.pop() - float(change.dot(direction)) * inverse_curvature)
    return direction


def _parts(tensor: Tensor) -> Tensor:
    return steppe.view_as_real(tensor) if tensor.is_complex() else tensor


class _Objective:
    """A closure, seen as a function of one vector that holds all the parameters."""

    def __init__(self, parameters: list[Tensor], closure: Closure, maximize: bool) -> None:
        self.parameters, self.closure, self.maximize = parameters, closure, maximize
        self.sizes = [_parts(parameter).numel() for parameter in parameters]
        self.evaluations = 0
        self.first_result: Any = None

    def evaluate(self) -> tuple[float, Tensor]:
        result = _evaluate(self.closure)
        if self.evaluations == 0:
            self.first_result = result
        self.evaluations += 1
        grads = [steppe.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        grad = _widened(steppe.cat([_parts(part).reshape(-1) for part in grads]))
        return (-float(result), -grad) if self.maximize else (float(result), grad)

    def move(self, direction: Tensor, step: float) -> None:
        for parameter, part in zip(map(_parts, self.parameters), direction.split(self.sizes)):
            parameter.add_(part.view_as(parameter), alpha=step)

    def search(self, start: Point, direction: Tensor, step: float, retries: int) -> Point:
        origin = [parameter.clone() for parameter in self.parameters]

        def evaluate_at(trial: float) -> Point:
            self.move(direction, trial)
            try:
                loss, grad = self.evaluate()
            finally:
                for parameter, value in zip(self.parameters, origin):
                    parameter.copy_(value)
            return Point(trial, loss, float(grad.dot(direction)), grad)

        return strong_wolfe(evaluate_at, start, step, _largest(direction), retries)


class LBFGS(_BuiltIn):
    """A quasi-Newton method for one group of parameters. `step` needs a closure.

    Each `step` runs up to `max_iter` iterations and about `max_eval` evaluations, and ends early
    once the gradient is within `tolerance_grad` or the progress within `tolerance_change`.
    `line_search_fn` is None, for steps of `lr`, or "strong_wolfe".
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        if not lr >= 0:
            raise ValueError(f"LBFGS: expected lr of 0 or more, but got {lr}")
        if history_size < 1:
            raise ValueError(f"LBFGS: expected history_size of 1 or more, but got {history_size}")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
            "maximize": maximize,
        }
        super().__init__(params, defaults)
        self._only_group()

    def _only_group(self) -> dict[str, Any]:
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS: expected one parameter group, got {len(self.param_groups)}")
        return self.param_groups[0]

    def step(self, closure: Closure | None = None) -> Any:
        """Minimises the closure's loss, and returns the loss that it started from."""
        group = self._only_group()
        if closure is None:
            raise TypeError("LBFGS: step needs a closure that computes the loss and its gradient")
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: expected line search 'strong_wolfe', but got {search!r}")
        state = self.state[group["params"][0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        objective = _Objective(group["params"], closure, group["maximize"])
        with steppe.no_grad():
            _minimise(objective, group, state)
        state["func_evals"] += objective.evaluations
        return objective.first_result


def _minimise(objective: _Objective, options: dict[str, Any], state: dict[str, Any]) -> None:
    loss, grad = objective.evaluate()
    tolerance = options["tolerance_change"]
    for iteration in range(1, options["max_iter"] + 1):
        if _largest(grad) <= options["tolerance_grad"]:
            return
        step = float(options["lr"])
        if state["n_iter"] == 0:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
            step /= max(1.0, float(grad.norm(1)))
        else:
            _remember(state, grad, options["history_size"])
        direction = _direction(state, grad)
        state.update(n_iter=state["n_iter"] + 1, d=direction, t=step)
        state.update(prev_flat_grad=grad, prev_loss=loss)
        slope = float(grad.dot(direction))
        if slope > -tolerance:
            return

        if options["line_search_fn"] is None:
            objective.move(direction, step)
            if iteration < options["max_iter"]:
                loss, grad = objective.evaluate()
        else:
            retries = options["max_eval"] - objective.evaluations
            step, loss, _, grad = objective.search(
                Point(0.0, loss, slope, grad), direction, step, retries
            )
            objective.move(direction, step)
            state["t"] = step
        if (
            objective.evaluations >= options["max_eval"]
            or _largest(direction) * abs(step) <= tolerance
            or abs(loss - state["prev_loss"]) < tolerance
        ):
            return
