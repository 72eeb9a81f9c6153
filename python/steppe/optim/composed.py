"""Optimizers that are written in ops, one parameter at a time.

Counts stay in tensors, so that a step reads no value and can be compiled.
"""

import math
from collections.abc import Callable
from typing import Any

import steppe
from steppe import Tensor
from steppe.optim.optimizer import Closure, ParamsT, _BuiltIn, _evaluate, _refuse, _state_dtype


def _check_not_negative(optimizer: str, **options: Any) -> None:
    for name, value in options.items():
        if not value >= 0:
            raise ValueError(f"{optimizer}: expected {name} of 0 or more, but got {value}")


def _scalar(value: Any) -> Tensor:
    return steppe.tensor(float(value), dtype=steppe.float32, device="cpu")


def _rms(x: Tensor) -> Tensor:
    return x.norm() / math.sqrt(x.numel())


def _update_parts(optimizer: Any, parameter: Tensor, grad: Tensor, group: Any) -> None:
    """Updates the parts of a complex parameter as real ones. Its state stays complex."""
    state = optimizer.state[parameter]
    parts = {
        name: steppe.view_as_real(each) if isinstance(each, Tensor) and each.is_complex() else each
        for name, each in state.items()
    }
    optimizer._update(steppe.view_as_real(parameter), steppe.view_as_real(grad), parts, group)
    if not state:
        state.update({k: steppe.view_as_complex(v) if v.dim() else v for k, v in parts.items()})


def _step(optimizer: Any, closure: Closure | None, elementwise: bool = False) -> Any:
    """Calls `_update(value, grad, state, group)` on each parameter, in at least float32."""
    loss = None if closure is None else _evaluate(closure)
    with steppe.no_grad():
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None or not parameter.numel():
                    continue
                grad = -parameter.grad if group.get("maximize") else parameter.grad
                if elementwise and parameter.is_complex():
                    _update_parts(optimizer, parameter, grad, group)
                    continue
                if not parameter.is_floating_point():
                    name = type(optimizer).__name__
                    raise RuntimeError(f"{name}: expected floating parameters: {parameter.dtype}")
                value = parameter.to(_state_dtype(parameter.dtype))
                optimizer._update(value, grad.to(value.dtype), optimizer.state[parameter], group)
                if value is not parameter:
                    parameter.copy_(value)
    return loss


class ASGD(_BuiltIn):
    """SGD at a falling rate, which keeps the mean of the iterates after `t0` in the state "ax"."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        _refuse("ASGD", capturable=capturable, differentiable=differentiable)
        _check_not_negative("ASGD", lr=lr, weight_decay=weight_decay)
        defaults: dict[str, Any] = {"lr": lr, "lambd": lambd, "alpha": alpha, "t0": t0}
        defaults |= {"weight_decay": weight_decay, "foreach": foreach, "maximize": maximize}
        super().__init__(params, defaults | {"differentiable": False, "capturable": False})

    def step(self, closure: Closure | None = None) -> Any:
        return _step(self, closure, elementwise=True)

    def _update(self, value: Tensor, grad: Tensor, state: Any, group: Any) -> None:
        lr, lambd = float(group["lr"]), group["lambd"]
        if not state:
            state.update(step=_scalar(0), eta=_scalar(lr), mu=_scalar(1))
            state["ax"] = steppe.zeros_like(value)
        count, eta = state["step"].add_(1).double(), state["eta"].to(value.dtype)
        value.addcmul_(grad.add(value, alpha=lambd + group["weight_decay"]), eta, value=-1)
        state["ax"].lerp_(value, state["mu"].to(value.dtype))
        state["eta"].copy_(lr / (1 + lambd * lr * count) ** group["alpha"])
        state["mu"].copy_(1 / (count - group["t0"]).clamp(min=1))


class Rprop(_BuiltIn):
    """Steps by the gradient's sign, with sizes that grow while it holds and shrink as it flips."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        _refuse("Rprop", capturable=capturable, differentiable=differentiable)
        _check_not_negative("Rprop", lr=lr)
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: expected 0 < etas[0] < 1 < etas[1], but got {etas}")
        defaults = {"lr": lr, "etas": etas, "step_sizes": step_sizes, "foreach": foreach}
        defaults |= {"maximize": maximize, "differentiable": False, "capturable": False}
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        return _step(self, closure, elementwise=True)

    def _update(self, value: Tensor, grad: Tensor, state: Any, group: Any) -> None:
        if not state:
            state.update(step=_scalar(0), prev=steppe.zeros_like(value))
            state["step_size"] = steppe.full_like(value, float(group["lr"]))
        state["step"].add_(1)
        size, (shrink, grow) = state["step_size"], group["etas"]
        agreement = grad * state["prev"]
        flipped = agreement < 0
        changed = steppe.where(flipped, size * shrink, (size * grow).where(agreement > 0, size))
        size.copy_(changed.clamp_(*group["step_sizes"]))
        state["prev"].copy_(grad).masked_fill_(flipped, 0)
        value.addcmul_(state["prev"].sign(), size, value=-1)


class Adafactor(_BuiltIn):
    """Keeps a matrix's running squares as a row and a column, and steps relative to its size."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        _check_not_negative("Adafactor", lr=lr, weight_decay=weight_decay)
        _check_not_negative("Adafactor", eps=min(eps[0] or 0, eps[1]))
        if not (beta2_decay <= 0 and d >= 1):
            raise ValueError(
                f"Adafactor: expected beta2_decay <= 0 and d >= 1, but got {beta2_decay} and {d}"
            )
        defaults: dict[str, Any] = {"lr": lr, "beta2_decay": beta2_decay, "eps": eps, "d": d}
        defaults |= {"weight_decay": weight_decay, "foreach": foreach, "maximize": maximize}
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        return _step(self, closure)

    def _update(self, value: Tensor, grad: Tensor, state: Any, group: Any) -> None:
        lr, (floor, least_size) = float(group["lr"]), group["eps"]
        floor = steppe.finfo(value.dtype).eps if floor is None else floor
        squares = grad.square()
        latest = {"variance": squares}
        if value.dim() > 1:
            latest = {"row_var": squares.mean(-1, True), "col_var": squares.mean(-2, True)}
        if not state:
            state["step"] = _scalar(0)
            state.update({name: steppe.zeros_like(each) for name, each in latest.items()})
        count = state["step"].add_(1).to(value.dtype)
        for name, each in latest.items():
            state[name].lerp_(each, count ** group["beta2_decay"])
        if value.dim() > 1:
            rows = state["row_var"]
            variance = rows / rows.mean(-2, True).clamp(min=floor) * state["col_var"]
        else:
            variance = state["variance"]
        direction = variance.clamp(min=floor * floor).rsqrt_().mul_(grad)
        size = _rms(value).clamp(min=least_size) * count.rsqrt().clamp(max=lr)
        size /= (_rms(direction) / group["d"]).clamp(min=1)
        if group["weight_decay"]:
            value.mul_(1 - lr * group["weight_decay"])
        value.addcmul_(direction, size, value=-1)


# What the rate is multiplied by, for a matrix of some shape.
_MUON_GAINS: dict[str, Callable[[int, int], float]] = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
    "spectral_unclamped": lambda rows, columns: math.sqrt(rows / columns),
}


class Muon(_BuiltIn):
    """Momentum for matrices, made nearly orthogonal by Newton-Schulz iterations in bfloat16."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        _check_not_negative("Muon", lr=lr, weight_decay=weight_decay, momentum=momentum)
        if adjust_lr_fn not in (None, *_MUON_GAINS):
            raise ValueError(
                f"Muon: expected an adjust_lr_fn in {list(_MUON_GAINS)}, but got {adjust_lr_fn!r}"
            )
        defaults: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum}
        defaults |= {"nesterov": nesterov, "ns_coefficients": ns_coefficients, "eps": eps}
        super().__init__(params, defaults | {"ns_steps": ns_steps, "adjust_lr_fn": adjust_lr_fn})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        for parameter in param_group["params"]:
            if parameter.dim() != 2:
                self.param_groups.pop()
                raise ValueError(f"Muon: expected matrices, but got shape {tuple(parameter.shape)}")

    def step(self, closure: Closure | None = None) -> Any:
        return _step(self, closure)

    def _update(self, value: Tensor, grad: Tensor, state: Any, group: Any) -> None:
        lr, momentum, (rows, columns) = float(group["lr"]), group["momentum"], value.shape
        if not state:
            state["momentum_buffer"] = steppe.zeros_like(value)
        mean = state["momentum_buffer"].lerp_(grad, 1 - momentum)
        x = (grad.lerp(mean, momentum) if group["nesterov"] else mean).bfloat16()
        x = x.T if rows > columns else x
        x = x / x.norm().clamp(min=group["eps"])
        linear, cubic, quintic = group["ns_coefficients"]
        for _ in range(group["ns_steps"]):
            gram = x @ x.T
            x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
        gain = _MUON_GAINS[group["adjust_lr_fn"] or "original"](rows, columns)
        value.mul_(1 - lr * group["weight_decay"])
        value.add_(x.T if rows > columns else x, alpha=-lr * gain)
