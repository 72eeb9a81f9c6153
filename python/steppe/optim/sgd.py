"""Stochastic gradient descent."""

from typing import Any

from steppe import _C, Tensor
from steppe.optim.optimizer import Closure, ParamsT, _BuiltIn, _evaluate, _refuse


class SGD(_BuiltIn):
    """Gradient descent, with optional momentum and weight decay.

    A step is always one fused kernel call for each group, whatever `foreach` and `fused` say.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        _refuse("SGD", differentiable=differentiable)
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        _C._check_sgd(defaults)
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else _evaluate(closure)
        _C._sgd_step(self.param_groups, self.state)
        return loss
