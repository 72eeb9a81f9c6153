"""Batch normalization."""

from typing import Any, ClassVar

import steppe
from steppe import Tensor
from steppe.nn import functional as F
from steppe.nn import init
from steppe.nn.modules.lazy import LazyModuleMixin
from steppe.nn.modules.module import Module
from steppe.nn.parameter import Parameter, UninitializedBuffer, UninitializedParameter, is_lazy


class _NormBase(Module):
    """The parameters and running statistics of a norm for each channel."""

    _version = 2  # which added num_batches_tracked
    _ranks: ClassVar[tuple[int, ...]]

    weight: Parameter | None
    bias: Parameter | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats

        def per_channel() -> Tensor:
            return steppe.empty(num_features, dtype=dtype, device=device)

        for name, learned in (("weight", affine), ("bias", affine and bias)):
            self.register_parameter(name, Parameter(per_channel()) if learned else None)
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, per_channel() if track_running_stats else None)
        count = steppe.zeros((), dtype=steppe.int64, device=device)
        self.register_buffer("num_batches_tracked", count if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forgets the batches seen so far."""
        buffers = self.running_mean, self.running_var, self.num_batches_tracked
        for buffer, value in zip(buffers, (0, 1, 0)):
            if buffer is not None:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        """Returns to the state of a new layer."""
        self.reset_running_stats()
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(
                f"{type(self).__name__}: expected {ranks} input, but got shape {tuple(input.shape)}"
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "num_batches_tracked"):
            mean = self._buffers.get("running_mean")
            count = None if mean is None else mean.new_zeros((), dtype=steppe.int64)
            self.register_buffer("num_batches_tracked", count)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *rest: Any,
        **options: Any,
    ) -> None:
        count = self._buffers.get("num_batches_tracked")
        if (local_metadata.get("version") or 0) < 2 and count is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", count)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **options)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    """Normalizes each channel: by the batch's statistics in training, else by the running ones.

    `momentum` is each batch's share in the running statistics; None gives all batches the same.
    Without `track_running_stats`, evaluation uses the batch's statistics too.
    """

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = var = None
        count = self.num_batches_tracked if self.training and mean is not None else None
        if momentum is None:
            momentum = 0.0 if count is None else 1 / (int(count) + 1)
        from_batch = self.training or (mean is None and var is None)
        output = self._normalize(input, mean, var, from_batch, momentum)
        if count is not None:
            count.add_(1)
        return output

    def _normalize(
        self, input: Tensor, mean: Tensor | None, var: Tensor | None, from_batch: bool, share: float
    ) -> Tensor:
        return F.batch_norm(input, mean, var, self.weight, self.bias, from_batch, share, self.eps)


class BatchNorm1d(_BatchNorm):
    """Batch normalization of inputs of shape (N, C) or (N, C, L)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalization of inputs of shape (N, C, H, W)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch normalization of inputs of shape (N, C, D, H, W)."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch normalization of inputs of shape (N, C, ...), by all ranks' batches in training."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(
                f"SyncBatchNorm: expected at least 2D input, but got shape {tuple(input.shape)}"
            )

    def _normalize(
        self, input: Tensor, mean: Tensor | None, var: Tensor | None, from_batch: bool, share: float
    ) -> Tensor:
        group = self.process_group
        if self.training:
            dist = steppe.distributed
            if dist.is_initialized() and dist.get_world_size(group) > 1:
                from steppe.nn.modules._sync_batch_norm import sync_batch_norm

                weight, bias = self.weight, self.bias
                return sync_batch_norm(input, mean, var, weight, bias, share, self.eps, group)
        return super()._normalize(input, mean, var, from_batch, share)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """Replaces each batch norm in `module` by a SyncBatchNorm that has the same tensors."""
        converted = module
        if isinstance(module, _BatchNorm):
            options = module.eps, module.momentum, module.affine, module.track_running_stats
            converted = SyncBatchNorm(module.num_features, *options, process_group)
            for name in (*converted._parameters, *converted._buffers):
                setattr(converted, name, getattr(module, name))
            converted.training = module.training
        for name, child in list(module.named_children()):
            converted.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return converted


class _LazyNormBase(LazyModuleMixin, _NormBase):
    _channel_dim = 1

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype)
        for name in ("weight", "bias") if affine else ():
            setattr(self, name, UninitializedParameter(True, device, dtype))
        for name in ("running_mean", "running_var") if track_running_stats else ():
            setattr(self, name, UninitializedBuffer(False, device, dtype))

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        self.num_features = input.size(self._channel_dim)
        members: Any = self.weight, self.bias, self.running_mean, self.running_var
        for member, value in zip(members, (1, 0, 0, 1)):
            if is_lazy(member):
                member.materialize(self.num_features)
                member.fill_(value)


class LazyBatchNorm1d(_LazyNormBase, BatchNorm1d):
    """A BatchNorm1d that takes the number of channels from its first input."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNormBase, BatchNorm2d):
    """A BatchNorm2d that takes the number of channels from its first input."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNormBase, BatchNorm3d):
    """A BatchNorm3d that takes the number of channels from its first input."""

    cls_to_become = BatchNorm3d
