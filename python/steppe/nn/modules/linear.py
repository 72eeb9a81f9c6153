"""The fully connected layer."""

import math
from typing import Any

import steppe
from steppe import Tensor
from steppe.nn import functional as F
from steppe.nn import init
from steppe.nn.modules.lazy import LazyModuleMixin
from steppe.nn.modules.module import Module
from steppe.nn.parameter import Parameter, UninitializedParameter, is_lazy


class _Affine(Module):
    """A layer with a weight of shape (outputs, inputs...) and an optional bias for each output."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        shape: tuple[int, ...],
        bias: bool,
        device: steppe.device | str | None,
        dtype: steppe.dtype | None,
    ) -> None:
        super().__init__()
        self.weight = Parameter(steppe.empty(shape, device=device, dtype=dtype))
        if bias:
            self.bias = Parameter(steppe.empty(shape[0], device=device, dtype=dtype))
        else:
            self.register_parameter("bias", None)

    def reset_parameters(self) -> None:
        """Draws both uniformly from within 1 / sqrt(inputs to one output) of zero."""
        fan_in = math.prod(self.weight.shape[1:])
        bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(_Affine):
    """Gives `input @ weight.T + bias` over the last dimension."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: steppe.device | str | None = None,
        dtype: steppe.dtype | None = None,
    ) -> None:
        super().__init__((out_features, in_features), bias, device, dtype)
        self.in_features = in_features
        self.out_features = out_features
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}"
        )


class NonDynamicallyQuantizableLinear(Linear):
    """A Linear under the name that PyTorch gives the output projection of MultiheadAttention."""


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class _LazyAffine(LazyModuleMixin, _Affine):
    def _forget_shapes(self) -> None:
        options = True, self.weight.device, self.weight.dtype
        self.weight = UninitializedParameter(*options)
        if self.bias is not None:
            self.bias = UninitializedParameter(*options)

    def _materialize(self, weight_shape: tuple[int, ...], outputs: int) -> None:
        members: Any = ((self.weight, weight_shape), (self.bias, outputs))
        if self.has_uninitialized_params():
            # A member that was loaded, or that a tied layer has initialized, keeps its values.
            known = [(x, x.clone()) for x, _ in members if x is not None and not is_lazy(x)]
            for member, shape in members:
                if is_lazy(member):
                    member.materialize(shape)
            self.reset_parameters()
            for member, values in known:
                member.detach().copy_(values)

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()


class LazyLinear(_LazyAffine, Linear):
    """A Linear that takes `in_features` from its first input."""

    cls_to_become = Linear

    def __init__(
        self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)
        self._forget_shapes()

    def initialize_parameters(self, input: Tensor) -> None:
        self._materialize((self.out_features, input.size(-1)), self.out_features)
        self.in_features = self.weight.size(1)


class Bilinear(_Affine):
    """Gives `input1 @ weight[k] @ input2 + bias[k]` for each output k."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: steppe.device | str | None = None,
        dtype: steppe.dtype | None = None,
    ) -> None:
        if in1_features <= 0:
            raise ValueError(f"Bilinear: expected a positive in1_features, but got {in1_features}")
        super().__init__((out_features, in1_features, in2_features), bias, device, dtype)
        self.in1_features = in1_features
        self.in2_features = in2_features
        self.out_features = out_features
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws both uniformly from within 1 / sqrt(in1_features) of zero."""
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -(self.in1_features**-0.5), self.in1_features**-0.5)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in1_features={self.in1_features}, in2_features={self.in2_features}, "
            f"out_features={self.out_features}, bias={self.bias is not None}"
        )
