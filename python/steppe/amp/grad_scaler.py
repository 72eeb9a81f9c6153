"""Loss scaling, which keeps small float16 gradients from underflowing."""

import math
import warnings
from typing import Any

import steppe
from steppe import Tensor
from steppe._nests import map_leaves
from steppe.optim import Optimizer


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it before a step.

    A step whose gradients overflowed is skipped, and `update` then multiplies the scale by
    `backoff_factor`. After `growth_interval` good steps in a row it grows by `growth_factor`.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and steppe.device(device).type == "cuda" and not steppe.cuda.is_available():
            warnings.warn("GradScaler is disabled, because CUDA is not available", stacklevel=2)
            enabled = False
        if enabled and not (growth_factor > 1 and 0 < backoff_factor < 1 and init_scale > 0):
            raise ValueError(
                "GradScaler: expected growth_factor > 1, 0 < backoff_factor < 1 and init_scale > 0,"
                f" but got {growth_factor}, {backoff_factor} and {init_scale}"
            )
        self._enabled = enabled
        # On the host, where it suits any device. A compiled function reads it at each replay.
        self._scale = steppe.tensor(init_scale, dtype=steppe.float32, device="cpu")
        self._growth_factor = growth_factor
        self._backoff_factor = backoff_factor
        self._growth_interval = growth_interval
        self._growth_tracker = 0
        # Since the last update: whether each unscaled optimizer's gradients were finite.
        self._finite: dict[Optimizer, list[Tensor]] = {}
        self._stepped: set[Optimizer] = set()

    def scale(self, outputs: Any) -> Any:
        """The tensor, or each of several, times the scale."""

        def scaled(output: Any) -> Tensor:
            if not isinstance(output, Tensor):
                raise ValueError(f"scale: expected tensors, but got {type(output).__name__}")
            return output * self._scale

        return map_leaves(scaled, outputs) if self._enabled else outputs

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the gradients by the scale, ahead of `step`, so that they can be clipped."""
        if not self._enabled:
            return
        if optimizer in self._finite:
            earlier = "step()" if optimizer in self._stepped else "unscale_()"
            raise RuntimeError(f"unscale_: {earlier} has been called since the last update()")
        parameters = (p for group in optimizer.param_groups for p in group["params"])
        grads = [p.grad.detach() for p in parameters if p.grad is not None]
        if any(grad.dtype == steppe.float16 for grad in grads):
            raise ValueError("unscale_: float16 gradients would underflow. Use float32 parameters.")
        inverse = self._scale.reciprocal()
        peaks: dict[steppe.device, list[Tensor]] = {}
        for grad in grads:
            if grad.numel():
                peaks.setdefault(grad.device, []).append(grad.mul_(inverse).norm(math.inf))
        self._finite[optimizer] = [steppe.stack(each).isfinite().all() for each in peaks.values()]

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscales the gradients if need be, and steps unless one of them is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler.step: a closure would compute gradients that are scaled")
        if optimizer in self._stepped:
            raise RuntimeError("GradScaler.step: it has been called since the last update()")
        if optimizer not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(optimizer)
        return optimizer.step(*args, **kwargs) if all(self._finite[optimizer]) else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Ends an iteration: adapts the scale, or sets it to `new_scale`."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale.fill_(float(new_scale))
        elif not self._finite:
            raise RuntimeError("GradScaler.update: expected a step() or unscale_() before it")
        elif not all(all(checks) for checks in self._finite.values()):
            self._scale.mul_(self._backoff_factor)
            self._growth_tracker = 0
        elif self._growth_tracker + 1 < self._growth_interval:
            self._growth_tracker += 1
        else:
            if (grown := self._scale * self._growth_factor).isfinite():
                self._scale.copy_(grown)
            self._growth_tracker = 0
        self._finite.clear()
        self._stepped.clear()

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The present scale."""
        return float(self._scale) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by after a run of good steps."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Sets what the scale is multiplied by after a run of good steps."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after an overflow."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Sets what the scale is multiplied by after an overflow."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """The good steps in a row after which the scale grows."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Sets the good steps in a row after which the scale grows."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale and the settings. It is empty if the scaler is disabled."""
        state = {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._growth_tracker,
        }
        return state if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes what `state_dict` gave."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("GradScaler: the state is empty, as that of a disabled scaler is")
        self._scale.fill_(state_dict["scale"])
        self._growth_factor = state_dict["growth_factor"]
        self._backoff_factor = state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
        self._growth_tracker = state_dict["_growth_tracker"]
