"""The layer that mixes groups of channels."""

from steppe import Tensor
from steppe.nn import functional as F
from steppe.nn.modules.module import Module


class ChannelShuffle(Module):
    """Deals the channels of (N, C, ...) out, taking one from each group in turn."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return f"groups={self.groups}"
