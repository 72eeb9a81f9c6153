"""Adamax, NAdam and RAdam. A step is always one fused kernel call for each group."""

from typing import Any

from steppe import _C, Tensor
from steppe.optim.optimizer import Closure, ParamsT, _BuiltIn, _evaluate, _refuse


class Adamax(_BuiltIn):
    """Adam that divides by a fading maximum of the gradient's size."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        _refuse("Adamax", capturable=capturable, differentiable=differentiable)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        _C._check_adamax(defaults)
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else _evaluate(closure)
        _C._adamax_step(self.param_groups, self.state)
        return loss


class NAdam(_BuiltIn):
    """Adam with Nesterov's momentum, which warms up at the rate `momentum_decay`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        _refuse("NAdam", capturable=capturable, differentiable=differentiable)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        _C._check_nadam(defaults)
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else _evaluate(closure)
        _C._nadam_step(self.param_groups, self.state)
        return loss


class RAdam(_BuiltIn):
    """Adam that holds back its steps while the running squares rest on few gradients."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        _refuse("RAdam", capturable=capturable, differentiable=differentiable)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        _C._check_radam(defaults)
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else _evaluate(closure)
        _C._radam_step(self.param_groups, self.state)
        return loss
