"""What Lightning calls to make the ranks' models equal when it does not train them."""

from collections.abc import Container

from steppe.distributed._groups import Group, get_world_size
from steppe.nn import Module
from steppe.nn.parallel import _replicas


def _sync_module_states(
    module: Module,
    process_group: Group,
    broadcast_bucket_size: int,
    src: int,
    params_and_buffers_to_ignore: Container[str],
    broadcast_buffers: bool = True,
) -> None:
    """Gives the module the first rank's values. The bucket size is a hint, and is not needed."""
    if src != 0:
        raise NotImplementedError(f"_sync_module_states: expected 0 as src, but got {src}")
    if get_world_size(process_group) > 1:
        named = [*module.named_parameters(), *(module.named_buffers() if broadcast_buffers else ())]
        shared = [tensor for name, tensor in named if name not in params_and_buffers_to_ignore]
        _replicas.broadcast(shared, process_group)
