"""Optimizers that divide each step by the root of past squared gradients.

A step is always one fused kernel call for each group, whatever `foreach` and `fused` say.
"""

from itertools import filterfalse
from typing import Any

import steppe
from steppe import _C, Tensor
from steppe.nn.parameter import is_lazy
from steppe.optim.optimizer import Closure, ParamsT, _BuiltIn, _evaluate, _refuse, _state_dtype


class RMSprop(_BuiltIn):
    """Divides by the gradient's running root mean square, or if `centered` its deviation."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        _refuse("RMSprop", capturable=capturable, differentiable=differentiable)
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        _C._check_rmsprop(defaults)
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else _evaluate(closure)
        _C._rmsprop_step(self.param_groups, self.state)
        return loss


class Adadelta(_BuiltIn):
    """Scales the gradient by the running root mean square of past steps over that of its own."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        _refuse("Adadelta", capturable=capturable, differentiable=differentiable)
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        _C._check_adadelta(defaults)
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else _evaluate(closure)
        _C._adadelta_step(self.param_groups, self.state)
        return loss


class Adagrad(_BuiltIn):
    """Divides by the root of the sum of all squared gradients so far."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        _refuse("Adagrad", differentiable=differentiable)
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        _C._check_adagrad(defaults)
        super().__init__(params, defaults)
        # PyTorch's Adagrad expects to find state for every parameter in what it loads.
        for group in self.param_groups:
            for parameter in filterfalse(is_lazy, group["params"]):
                start, dtype = group["initial_accumulator_value"], _state_dtype(parameter.dtype)
                if parameter.is_complex():
                    start = start * (1 + 1j)
                self.state[parameter] = {
                    "step": steppe.zeros((), dtype=steppe.float32, device="cpu"),
                    "sum": steppe.full_like(parameter, start, dtype=dtype),
                }

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else _evaluate(closure)
        _C._adagrad_step(self.param_groups, self.state)
        return loss
