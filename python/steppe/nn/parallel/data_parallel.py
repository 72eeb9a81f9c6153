"""Runs a module on its one device."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import steppe
from steppe import Tensor
from steppe.nn.modules.module import Module

T = TypeVar("T", bound=Module)
Place = int | str | steppe.device


def _index(place: Place) -> int:
    return place if isinstance(place, int) else steppe.device(place).index or 0


def _moved(value: Any, device: steppe.device) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, dict):
        return type(value)((key, _moved(item, device)) for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(_moved(item, device) for item in value)
    return value


class DataParallel(Module, Generic[T]):
    """Calls `module`. With a GPU, the module and each call's tensors move there first.

    A batch is never split, so `device_ids` may name only one GPU.
    """

    def __init__(
        self,
        module: T,
        device_ids: Sequence[Place] | None = None,
        output_device: Place | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.dim = module, dim
        self.device_ids: list[int] = []
        if not steppe.cuda.is_available():
            return
        self.device_ids = [0] if device_ids is None else [_index(place) for place in device_ids]
        self.output_device = self.device_ids[0] if output_device is None else _index(output_device)
        if self.device_ids != [self.output_device]:
            raise NotImplementedError(
                "DataParallel: steppe cannot split a batch between GPUs, so expected one, but got "
                f"{device_ids=} and {output_device=}"
            )
        self.src_device_obj = steppe.device("cuda", self.device_ids[0])
        module.to(self.src_device_obj)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            inputs, kwargs = _moved((inputs, kwargs), self.src_device_obj)
        return self.module(*inputs, **kwargs)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Place] | None = None,
    output_device: Place | None = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """One call of a `DataParallel`. `inputs` is a tuple of arguments, or the only one."""
    if not isinstance(inputs, tuple):
        inputs = () if inputs is None else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*inputs, **(module_kwargs or {}))
