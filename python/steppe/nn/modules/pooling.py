"""Max, average and Lp pooling, over fixed or adaptive windows, and max unpooling."""

from collections.abc import Sequence
from typing import Any

from steppe import Tensor
from steppe.nn import functional as F
from steppe.nn.modules.module import Module
from steppe.nn.modules.utils import _ntuple

Sizes = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]
OutputSize = int | Sequence[int | None]


class _MaxPool(Module):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def _options(self) -> tuple[Sizes, Sizes, Padding, Sizes, bool]:
        return self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode

    def extra_repr(self) -> str:
        return (
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}, ceil_mode={self.ceil_mode}"
        )


class _AvgPool(Module):
    dilation: Sizes = 1  # for a stored layer that has none

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: Sizes = 1,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override
        self.dilation = dilation

    def _options(self) -> tuple[Sizes, Sizes, Padding, bool, bool]:
        return self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad

    def extra_repr(self) -> str:
        shown = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        return shown if self.dilation == 1 else f"{shown}, dilation={self.dilation}"


class _LPPool(Module):
    dilation: Sizes = 1  # for a stored layer that has none

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
        *,
        padding: Padding = 0,
        absolute: bool = False,
        dilation: Sizes = 1,
    ) -> None:
        super().__init__()
        if norm_type == 0:
            raise ValueError(f"{type(self).__name__}: expected a norm_type other than 0")
        self.norm_type = norm_type
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode
        self.padding = padding
        self.absolute = absolute
        self.dilation = dilation

    def _options(self) -> tuple[float, Sizes, Sizes | None, bool]:
        return self.norm_type, self.kernel_size, self.stride, self.ceil_mode

    def _extensions(self) -> dict[str, Any]:
        return {"padding": self.padding, "absolute": self.absolute, "dilation": self.dilation}

    def extra_repr(self) -> str:
        return (
            f"norm_type={self.norm_type}, kernel_size={self.kernel_size}, stride={self.stride}, "
            f"ceil_mode={self.ceil_mode}"
            + (f", padding={self.padding}" if self.padding != 0 else "")
            + (", absolute=True" if self.absolute else "")
            + (f", dilation={self.dilation}" if self.dilation != 1 else "")
        )


class _MaxUnpool(Module):
    _rank: int

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Padding = 0
    ) -> None:
        super().__init__()
        self.kernel_size = self._per_dimension(kernel_size)
        self.stride = self._per_dimension(kernel_size if stride is None else stride)
        self.padding = self._per_dimension(padding)

    def _per_dimension(self, value: Padding) -> tuple[Any, ...]:
        return tuple(value) if isinstance(value, Sequence) else (value,) * self._rank

    def _options(self) -> tuple[Sizes, Sizes, Padding]:
        return self.kernel_size, self.stride, self.padding

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class _AdaptivePool(Module):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}"


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices


class MaxPool1d(_MaxPool):
    """The maximum of each window of an (N, C, L) or (C, L) input."""

    def forward(self, input: Tensor) -> Any:
        return F.max_pool1d(input, *self._options(), self.return_indices)


class MaxPool2d(_MaxPool):
    """The maximum of each window of an (N, C, H, W) or (C, H, W) input."""

    def forward(self, input: Tensor) -> Any:
        return F.max_pool2d(input, *self._options(), self.return_indices)


class MaxPool3d(_MaxPool):
    """The maximum of each window of an (N, C, D, H, W) or (C, D, H, W) input."""

    def forward(self, input: Tensor) -> Any:
        return F.max_pool3d(input, *self._options(), self.return_indices)


class AvgPool1d(_AvgPool):
    """The mean of each window of an (N, C, L) or (C, L) input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, *self._options(), self.divisor_override, dilation=self.dilation)


class AvgPool2d(_AvgPool):
    """The mean of each window of an (N, C, H, W) or (C, H, W) input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool2d(input, *self._options(), self.divisor_override, dilation=self.dilation)


class AvgPool3d(_AvgPool):
    """The mean of each window of an (N, C, D, H, W) or (C, D, H, W) input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool3d(input, *self._options(), self.divisor_override, dilation=self.dilation)


class LPPool1d(_LPPool):
    """`sum(x ** p) ** (1 / p)` over each window of an (N, C, L) or (C, L) input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool1d(input, *self._options(), **self._extensions())


class LPPool2d(_LPPool):
    """`sum(x ** p) ** (1 / p)` over each window of an (N, C, H, W) or (C, H, W) input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool2d(input, *self._options(), **self._extensions())


class LPPool3d(_LPPool):
    """`sum(x ** p) ** (1 / p)` over each window of an (N, C, D, H, W) or (C, D, H, W) input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.lp_pool3d(input, *self._options(), **self._extensions())


class MaxUnpool1d(_MaxUnpool):
    """Puts the maxima of `MaxPool1d` back at their indices, with zeros elsewhere."""

    _rank = 1

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        return F.max_unpool1d(input, indices, *self._options(), output_size)


class MaxUnpool2d(_MaxUnpool):
    """Puts the maxima of `MaxPool2d` back at their indices, with zeros elsewhere."""

    _rank = 2

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        return F.max_unpool2d(input, indices, *self._options(), output_size)


class MaxUnpool3d(_MaxUnpool):
    """Puts the maxima of `MaxPool3d` back at their indices, with zeros elsewhere."""

    _rank = 3

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        return F.max_unpool3d(input, indices, *self._options(), output_size)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows of an (N, C, L) or (C, L) input."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows of an (N, C, H, W) or (C, H, W) input."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The maxima of `output_size` windows of an (N, C, D, H, W) or (C, D, H, W) input."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool3d(input, self.output_size, self.return_indices)


class AdaptiveAvgPool1d(_AdaptivePool):
    """The means of `output_size` windows of an (N, C, L) or (C, L) input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """The means of `output_size` windows of an (N, C, H, W) or (C, H, W) input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(_AdaptivePool):
    """The means of `output_size` windows of an (N, C, D, H, W) or (C, D, H, W) input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool3d(input, self.output_size)


class _FractionalMaxPool(Module):
    _rank: int
    _random_samples: Tensor | None

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        per_dimension = _ntuple(self._rank)
        self.kernel_size = per_dimension(kernel_size)
        self.output_size = None if output_size is None else per_dimension(output_size)
        self.output_ratio = None if output_ratio is None else per_dimension(output_ratio)
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)
        name = type(self).__name__
        if min(self.kernel_size) < 1:
            raise ValueError(f"{name}: expected a positive kernel_size, but got {kernel_size}")
        if (output_size is None) == (output_ratio is None):
            raise ValueError(f"{name}: expected either output_size or output_ratio")
        if not all(0 < ratio < 1 for ratio in self.output_ratio or ()):
            raise ValueError(f"{name}: expected an output_ratio in (0, 1), but got {output_ratio}")

    def forward(self, input: Tensor) -> Any:
        pool = F.fractional_max_pool2d if self._rank == 2 else F.fractional_max_pool3d
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return pool(input, *sizes, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPool):
    """The maxima of windows at random, uneven steps of an (N, C, H, W) or (C, H, W) input."""

    _rank = 2


class FractionalMaxPool3d(_FractionalMaxPool):
    """The maxima of windows at random, uneven steps of an (N, C, D, H, W) or (C, D, H, W) input."""

    _rank = 3
