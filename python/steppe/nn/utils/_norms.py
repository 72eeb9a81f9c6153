"""The arithmetic that both forms of weight norm and spectral norm share."""

from typing import Any

import steppe
from steppe import Tensor
from steppe.nn import functional as F
from steppe.nn.modules.conv import _ConvTranspose
from steppe.nn.modules.module import Module
from steppe.nn.parameter import Parameter, is_lazy


def lengths(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast. -1 takes the tensor whole."""
    if dim == -1:
        return weight.norm()
    if not -weight.dim() <= dim < weight.dim():
        raise IndexError(f"weight_norm: dim {dim} is out of range for shape {tuple(weight.shape)}")
    others = [d for d in range(weight.dim()) if d != dim % weight.dim()]
    return weight.norm(2, others, True) if others else weight.abs()


def with_lengths(length: Tensor, direction: Tensor, dim: int) -> Tensor:
    return direction * (length / lengths(direction, dim))


def output_dim(module: Module) -> int:
    return 1 if isinstance(module, _ConvTranspose) else 0


def check_iterations(count: int) -> None:
    if count < 1:
        raise ValueError(f"spectral_norm: expected n_power_iterations of 1 or more, got {count}")


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """A left and a right vector, from which power iteration starts."""
    return [F.normalize(matrix.new_empty(n).normal_(), dim=0, eps=eps) for n in matrix.shape]


def iterate(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Moves the vectors towards the first singular ones, in place, starting with `left`."""
    with steppe.no_grad():
        for _ in range(count):
            left.copy_(F.normalize(matrix.mv(right), dim=0, eps=eps))
            right.copy_(F.normalize(matrix.T.mv(left), dim=0, eps=eps))


def gain(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # The graph gets copies, since a second call may move the vectors before the backward pass.
    return left.clone().dot(matrix.mv(right.clone()))


def plain_parameter(op: str, module: Module, name: str) -> Parameter:
    parameter = module._parameters.get(name)
    if parameter is None:
        raise RuntimeError(
            f"{op}: {name!r} is no parameter of the module, or is already normalized"
        )
    if is_lazy(parameter):
        raise ValueError(f"{op}: {name!r} is uninitialized. Call the module once first.")
    return parameter


def take_hook(module: Module, kind: type, name: str) -> Any:
    hooks: Any = module._forward_pre_hooks
    for key, hook in hooks.items():
        if isinstance(hook, kind) and vars(hook)["name"] == name:
            return hooks.pop(key)
    raise ValueError(f"{module._get_name()} has no {kind.__name__} on {name!r}")
