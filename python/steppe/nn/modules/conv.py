"""Convolution layers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.nn import functional as F
from steppe.nn.modules.linear import _Affine, _LazyAffine
from steppe.nn.parameter import Parameter

_Sizes = int | Sequence[int]


class _ConvNd(_Affine):
    """What convolutions and their transposes share."""

    _dims: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    _padding_modes: ClassVar[tuple[str, ...]]
    transposed: ClassVar[bool]
    output_padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes | str = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: steppe.device | str | None = None,
        dtype: steppe.dtype | None = None,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: expected positive groups that divide in_channels = "
                f"{in_channels} and out_channels = {out_channels}, but got {groups}"
            )
        self._check_padding(padding, padding_mode, self._for_each_axis(stride))
        kernel_size = self._for_each_axis(kernel_size)
        outer, inner = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        super().__init__((outer, inner // groups, *kernel_size), False, device, dtype)
        if bias:
            self.bias = Parameter(steppe.empty(out_channels, device=device, dtype=dtype))
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = kernel_size
        self.stride = self._for_each_axis(stride)
        self.padding = padding if isinstance(padding, str) else self._for_each_axis(padding)
        self.output_padding = self._for_each_axis(0)
        self.dilation = self._for_each_axis(dilation)
        self.groups = groups
        self.padding_mode = padding_mode
        self.reset_parameters()

    def _for_each_axis(self, sizes: _Sizes) -> tuple[int, ...]:
        return tuple(sizes) if isinstance(sizes, Iterable) else (sizes,) * self._dims

    def _spelled_out(self, sizes: _Sizes) -> tuple[int, ...]:
        """As the functions read it: a lone entry stands for every axis."""
        sizes = self._for_each_axis(sizes)
        if len(sizes) not in (1, self._dims):
            raise RuntimeError(
                f"{type(self).__name__}: expected one integer or {self._dims}, but got {sizes}"
            )
        return sizes * (self._dims // len(sizes))

    def _reaches(self) -> list[int]:
        """The distance from the first tap to the last, along each axis."""
        steps = self._spelled_out(self.dilation)
        return [step * (taps - 1) for step, taps in zip(steps, self.kernel_size)]

    def _check_padding(self, padding: _Sizes | str, mode: str, stride: tuple[int, ...]) -> None:
        name = type(self).__name__
        if isinstance(padding, str) and (self.transposed or padding not in ("same", "valid")):
            forms = "sizes" if self.transposed else "sizes, 'same' or 'valid'"
            raise ValueError(f"{name}: expected padding to be {forms}, but got {padding!r}")
        if padding == "same" and set(stride) != {1}:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, but got {stride}")
        if mode not in self._padding_modes:
            raise ValueError(
                f"{name}: expected a padding_mode in {self._padding_modes}, but got {mode!r}"
            )

    def extra_repr(self) -> str:
        text = (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}"
        )
        if any(self.padding):
            text += f", padding={self.padding}"
        if set(self.dilation) != {1}:
            text += f", dilation={self.dilation}"
        if any(self.output_padding):
            text += f", output_padding={self.output_padding}"
        if self.groups != 1:
            text += f", groups={self.groups}"
        if self.bias is None:
            text += ", bias=False"
        return text if self.padding_mode == "zeros" else f"{text}, padding_mode={self.padding_mode}"


class _Conv(_ConvNd):
    _padding_modes = ("zeros", "reflect", "replicate", "circular")
    transposed = False

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    # Subclasses written for PyTorch call this with a weight of their own.
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            input, padding = F.pad(input, self._margins(), self.padding_mode), "valid"
        return type(self)._function(
            input, weight, bias, self.stride, padding, self.dilation, self.groups
        )

    def _margins(self) -> list[int]:
        """The padding as `F.pad` takes it."""
        if isinstance(self.padding, str):
            pairs = [(reach // 2, reach - reach // 2) for reach in self._reaches()]
        else:
            pairs = [(amount, amount) for amount in self._spelled_out(self.padding)]
        return [amount for pair in reversed(pairs) for amount in pair]


class _ConvTranspose(_ConvNd):
    _padding_modes = ("zeros",)
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: _Sizes = 1,
        padding_mode: str = "zeros",
        device: steppe.device | str | None = None,
        dtype: steppe.dtype | None = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation, groups
        super().__init__(in_channels, out_channels, *geometry, bias, padding_mode, device, dtype)
        self.output_padding = self._for_each_axis(output_padding)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size`, spatial or whole, picks among the sizes that the stride allows."""
        assert not isinstance(self.padding, str)
        extra = self._output_padding(
            input,
            output_size,
            self.stride,
            self.padding,
            self.kernel_size,
            self._dims,
            self.dilation,
        )
        geometry = self.stride, self.padding, extra, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *geometry)

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: _Sizes,
        padding: _Sizes,
        kernel_size: _Sizes,
        num_spatial_dims: int,
        dilation: _Sizes | None = None,
    ) -> tuple[int, ...]:
        if output_size is None:
            return self.output_padding
        name, dims = type(self).__name__, num_spatial_dims
        if len(output_size) not in (dims, input.dim()):
            raise ValueError(
                f"{name}: expected an output_size of {dims} or {input.dim()} entries for an input "
                f"of shape {tuple(input.shape)}, but got {tuple(output_size)}"
            )
        strides, *others = map(self._spelled_out, (stride, padding, kernel_size, dilation or 1))
        least = tuple(
            (size - 1) * step - 2 * pad + gap * (taps - 1) + 1
            for size, step, pad, taps, gap in zip(input.shape[-dims:], strides, *others)
        )
        extra = tuple(wanted - size for wanted, size in zip(output_size[-dims:], least))
        if not all(0 <= amount < step for amount, step in zip(extra, strides)):
            most = tuple(size + step - 1 for size, step in zip(least, strides))
            raise ValueError(
                f"{name}: an input of shape {tuple(input.shape)} allows an output_size from "
                f"{least} to {most}, but got {tuple(output_size)}"
            )
        return extra


class Conv1d(_Conv):
    """Cross-correlates inputs of shape (N, C, L) or (C, L) with learned filters."""

    _dims = 1
    _function = F.conv1d


class Conv2d(_Conv):
    """Cross-correlates inputs of shape (N, C, H, W) or (C, H, W) with learned filters."""

    _dims = 2
    _function = F.conv2d


class Conv3d(_Conv):
    """Cross-correlates inputs of shape (N, C, D, H, W) or (C, D, H, W) with learned filters."""

    _dims = 3
    _function = F.conv3d


class ConvTranspose1d(_ConvTranspose):
    """Spreads inputs of shape (N, C, L) or (C, L) through learned filters."""

    _dims = 1
    _function = F.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """Spreads inputs of shape (N, C, H, W) or (C, H, W) through learned filters."""

    _dims = 2
    _function = F.conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """Spreads inputs of shape (N, C, D, H, W) or (C, D, H, W) through learned filters."""

    _dims = 3
    _function = F.conv_transpose3d


class _LazyConv(_LazyAffine, _ConvNd):
    """Takes the arguments of the plain layer, without `in_channels`."""

    def __init__(self, out_channels: int, kernel_size: _Sizes, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, out_channels, kernel_size, *args, **kwargs)
        self._forget_shapes()

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        name, groups = type(self).__name__, self.groups
        if input.dim() - self._dims not in (1, 2):
            raise RuntimeError(
                f"{name}: expected an input of {self._dims + 1} or {self._dims + 2} dimensions, "
                f"but got shape {tuple(input.shape)}"
            )
        inputs, outputs = input.size(-1 - self._dims), self.out_channels
        if inputs % groups:
            raise ValueError(f"{name}: {groups} groups do not divide {inputs} input channels")
        outer, inner = (inputs, outputs) if self.transposed else (outputs, inputs)
        self._materialize((outer, inner // groups, *self.kernel_size), outputs)
        self.in_channels = self.weight.size(0) if self.transposed else self.weight.size(1) * groups


class LazyConv1d(_LazyConv, Conv1d):
    """A Conv1d that takes the number of channels from its first input."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """A Conv2d that takes the number of channels from its first input."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """A Conv3d that takes the number of channels from its first input."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    """A ConvTranspose1d that takes the number of channels from its first input."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    """A ConvTranspose2d that takes the number of channels from its first input."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    """A ConvTranspose3d that takes the number of channels from its first input."""

    cls_to_become = ConvTranspose3d
