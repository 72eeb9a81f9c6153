"""Averages of a model's weights over the course of training."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

import steppe
from steppe import Tensor
from steppe.nn import Module
from steppe.nn.modules.batchnorm import _BatchNorm
from steppe.optim.lr_scheduler._base import LRScheduler, _for_each_group
from steppe.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

#: Takes the average so far, the new value, and the number of values in the average.
_Average = Callable[[Any, Any, Any], Any]


def _moved(average: Tensor, value: Tensor, share: float) -> Tensor:
    if average.is_floating_point():
        return average.lerp(value, share)
    return average * (1 - share) + value * share


def _in_place(average_of: _Average) -> _Average:
    def update(averages: list[Tensor], values: list[Tensor], count: Any) -> None:
        with steppe.no_grad():
            for average, value in zip(averages, values, strict=True):
                average.copy_(average_of(average, value, count))

    return update


def get_swa_avg_fn() -> _Average:
    """The `avg_fn` that gives all the models the same weight."""
    return lambda average, value, count: _moved(average, value, 1 / (int(count) + 1))


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """The `avg_fn` of an exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"expected a decay from 0 to 1, but got {decay}")
    return lambda average, value, _: _moved(average, value, 1 - decay)


def get_swa_multi_avg_fn() -> _Average:
    """The `multi_avg_fn` that gives all the models the same weight."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> _Average:
    """The `multi_avg_fn` of an exponential moving average."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, as `module`, whose parameters are the average of those it is shown.

    `avg_fn(average, value, count)` gives a new average, and `multi_avg_fn` writes to lists of them.
    Buffers are averaged if `use_buffers`, and are otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _Average | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: expected avg_fn or multi_avg_fn, but got both")
        self.module = copy.deepcopy(model)
        if device is not None:
            self.module.to(device)
        self.register_buffer("n_averaged", steppe.zeros((), dtype=steppe.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Takes the model's present values into the average."""
        averaged: list[tuple[Tensor, Tensor]]
        averaged = list(zip(self.module.parameters(), model.parameters(), strict=True))
        copied = list(zip(self.module.buffers(), model.buffers(), strict=True))
        if not self.n_averaged:
            averaged, copied = [], averaged + copied
        elif self.use_buffers:
            averaged, copied = averaged + copied, []
        for ours, theirs in copied:
            ours.detach().copy_(theirs.detach())
        if averaged:
            update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
            values = [theirs.detach().to(ours.device) for ours, theirs in averaged]
            update([ours.detach() for ours, _ in averaged], values, self.n_averaged)
        self.n_averaged.add_(1)


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Replaces each batch norm's running statistics by their mean over the loader's batches."""
    norms = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not norms:
        return
    was_training = model.training
    try:
        for layer in norms:
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        with steppe.no_grad():
            for batch in loader:
                inputs = batch[0] if isinstance(batch, list | tuple) else batch
                model(inputs if device is None else inputs.to(device))
    finally:
        for layer, momentum in norms.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Takes each group's rate to `swa_lr` over `anneal_epochs` steps, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"SWALR: expected 'cos' or 'linear', but got {anneal_strategy!r}")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: expected anneal_epochs of 0 or more, but got {anneal_epochs}")
        self._attach(optimizer)
        for group, rate in zip(
            optimizer.param_groups, _for_each_group("swa_lr", swa_lr, optimizer)
        ):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _remaining(self, step: int) -> float:
        """The share of the way that is left after so many steps."""
        done = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[Any]:
        before, now = self._remaining(self._step_count - 2), self._remaining(self._step_count - 1)
        kept = now / before if before else 0
        groups = self.optimizer.param_groups
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * kept for group in groups]
