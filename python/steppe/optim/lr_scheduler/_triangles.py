"""A schedule that goes up and down in straight lines."""

from collections.abc import Callable, Sequence
from typing import Any

from steppe.optim.lr_scheduler._base import LRScheduler, _for_each_group
from steppe.optim.optimizer import Optimizer

_MODES = {"triangular": "cycle", "triangular2": "cycle", "exp_range": "iterations"}


class CyclicLR(LRScheduler):
    """Moves the rate between `base_lr` and `max_lr`, and the momentum the opposite way.

    Step it after each batch. The peaks stay level, halve with each cycle ("triangular2"), shrink by
    `gamma` with each step ("exp_range"), or follow `scale_fn`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None and mode not in _MODES:
            raise ValueError(f"CyclicLR: expected a mode from {list(_MODES)}, but got {mode!r}")
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError("CyclicLR: cycle_momentum needs an optimizer with momentum or betas")
        fall = step_size_up if step_size_down is None else step_size_down
        if step_size_up <= 0 or fall < 0:
            raise ValueError(f"CyclicLR: expected positive step sizes, got {step_size_up}, {fall}")
        self.total_size = float(step_size_up + fall)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        self.scale_mode = scale_mode if scale_fn else _MODES[mode]
        self.max_lrs = _for_each_group("max_lr", max_lr, optimizer)
        self.cycle_momentum, self.use_beta1 = cycle_momentum, "betas" in optimizer.defaults
        self.base_momentums = _for_each_group("base_momentum", base_momentum, optimizer)
        self.max_momentums = _for_each_group("max_momentum", max_momentum, optimizer)
        floors = _for_each_group("base_lr", base_lr, optimizer)
        if last_epoch == -1:
            self._set_rates(floors)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = floors

    def scale_fn(self, x: float) -> float:
        """The share of the full height that the peak has at a cycle or step."""
        if self._scale_fn_custom:
            return self._scale_fn_custom(x)
        scales = {"triangular": 1.0, "triangular2": 0.5 ** (x - 1)}
        return float(scales[self.mode] if self.mode in scales else self.gamma**x)

    def get_lr(self) -> list[Any]:
        done, steps = divmod(self.last_epoch, self.total_size)
        place, peak = steps / self.total_size, self.step_ratio
        height = place / peak if place <= peak else (1 - place) / (1 - peak)
        height *= self.scale_fn(int(done) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        groups = self.optimizer.param_groups if self.cycle_momentum else []
        for group, low, high in zip(groups, self.base_momentums, self.max_momentums):
            momentum = high - (high - low) * height
            if self.use_beta1:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        """As for any scheduler, but without `scale_fn`, which may not pickle."""
        return {**super().state_dict(), "_scale_fn_custom": None}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})
