"""Adam and AdamW."""

from typing import Any

from steppe import _C, Tensor
from steppe.optim.optimizer import Closure, ParamsT, _BuiltIn, _evaluate, _refuse


class Adam(_BuiltIn):
    """Steps along the gradient's running mean, divided by its running root mean square.

    A step is always one fused kernel call for each group, whatever `foreach` and `fused` say.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        _refuse(type(self).__name__, capturable=capturable, differentiable=differentiable)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        _C._check_adam(defaults)
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        loss = None if closure is None else _evaluate(closure)
        _C._adam_step(self.param_groups, self.state)
        return loss


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters, and stays out of the running means."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The groups may have been saved by Adam.
        for group in (self.defaults, *self.param_groups):
            group["decoupled_weight_decay"] = True
