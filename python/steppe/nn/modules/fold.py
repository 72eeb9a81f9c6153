"""Layers between an image and its patches."""

from collections.abc import Sequence

from steppe import Tensor
from steppe.nn import functional as F
from steppe.nn.modules.module import Module

Sizes = int | Sequence[int]


class _Patches(Module):
    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def _options(self) -> tuple[Sizes, Sizes, Sizes, Sizes]:
        return self.kernel_size, self.dilation, self.padding, self.stride

    def extra_repr(self) -> str:
        return "kernel_size={}, dilation={}, padding={}, stride={}".format(*self._options())


class Unfold(_Patches):
    """Gives the patches of an image (N, C, H, W), as (N, C * kernel elements, patches)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, *self._options())


class Fold(_Patches):
    """Adds patches, laid out as `Unfold` gives them, up into an image."""

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return F.fold(input, self.output_size, *self._options())

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, {super().extra_repr()}"
