"""The names of `steppe.distributed`, where PyTorch defines them."""

import importlib.util
import os

from steppe._compat import placeholders as _placeholders
from steppe.distributed._collectives import (
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    monitored_barrier,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    scatter,
)
from steppe.distributed._groups import (
    Backend,
    GroupMember,
    ProcessGroup,
    default_pg_timeout,
    destroy_process_group,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_node_local_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    new_group,
)
from steppe.distributed._groups import _get_default_group as _get_default_group
from steppe.distributed._groups import _groups as _pg_map  # noqa: F401  Lightning counts them
from steppe.distributed._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)
from steppe.distributed._point_to_point import P2POp, batch_isend_irecv, irecv, isend, recv, send
from steppe.distributed._reductions import ReduceOp
from steppe.distributed._work import DistBackendError, DistError, Work

__all__ = [
    "Backend",
    "DistBackendError",
    "DistError",
    "GroupMember",
    "P2POp",
    "ProcessGroup",
    "ReduceOp",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_gather_single",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "broadcast_object_list",
    "default_pg_timeout",
    "destroy_process_group",
    "gather",
    "gather_object",
    "get_backend",
    "get_global_rank",
    "get_group_rank",
    "get_node_local_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_available",
    "is_gloo_available",
    "is_initialized",
    "is_mpi_available",
    "is_nccl_available",
    "is_torchelastic_launched",
    "isend",
    "monitored_barrier",
    "new_group",
    "recv",
    "recv_object_list",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_tensor",
    "scatter",
    "scatter_object_list",
    "send",
    "send_object_list",
]

group = GroupMember
all_gather_single = all_gather_into_tensor
reduce_scatter_single = reduce_scatter_tensor


def is_available() -> bool:
    """Always True. One process needs no MPI."""
    return True


def is_gloo_available() -> bool:
    """Always True, since "gloo" is taken to mean MPI."""
    return True


def is_mpi_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_nccl_available() -> bool:
    """Always False."""
    return False


def is_torchelastic_launched() -> bool:
    """Whether the launcher has set TORCHELASTIC_RUN_ID, as torchrun does."""
    return "TORCHELASTIC_RUN_ID" in os.environ


_placeholders.extend(__name__)
