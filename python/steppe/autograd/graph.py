"""Control over how the tensors that ops save for their gradients are kept."""

from collections.abc import Callable
from typing import Any

from steppe._C import Tensor, _swap_saved_tensors_hooks

__all__ = ["save_on_cpu", "saved_tensors_hooks"]


class saved_tensors_hooks:
    """Within a `with` block, ops on this thread keep `pack_hook(tensor)` for each that they save.

    Each backward pass that needs one calls `unpack_hook` on what was kept, which must give the same
    values. No check notices a write to a tensor after it was packed.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        if not callable(pack_hook) or not callable(unpack_hook):
            raise TypeError("saved_tensors_hooks: expected two functions")
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        self._outer.append(_swap_saved_tensors_hooks((self.pack_hook, self.unpack_hook)))

    def __exit__(self, *exception: object) -> None:
        _swap_saved_tensors_hooks(self._outer.pop())


class save_on_cpu(saved_tensors_hooks):
    """Keeps saved tensors in the host's memory until the backward pass needs them."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda x: (x.cpu(), x.device), lambda kept: kept[0].to(kept[1]))
