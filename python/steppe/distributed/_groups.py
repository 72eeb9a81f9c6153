"""Process groups, each of which is an MPI communicator."""

from __future__ import annotations

import atexit
import operator
import os
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, ClassVar
from urllib.parse import parse_qsl, urlparse

import steppe
from steppe.distributed import _ending, _job, _work
from steppe.distributed._messages import agree
from steppe.distributed._work import Message, Steps, keep_eager, outcome

default_pg_timeout = timedelta(minutes=30)


class Backend(str):
    """The names of PyTorch's back ends. Those for the CPU all mean MPI."""

    UNDEFINED, GLOO, MPI, NCCL, UCC, XCCL = "undefined", "gloo", "mpi", "nccl", "ucc", "xccl"
    backend_list: ClassVar[list[str]] = [UNDEFINED, GLOO, MPI]
    default_device_backend_map: ClassVar[dict[str, str]] = {"cpu": GLOO}

    def __new__(cls, name: str) -> Any:
        if not isinstance(name, str):
            raise ValueError(f"expected the name of a back end, but got {name!r}")
        return name.lower()


class ProcessGroup:
    """Ranks that communicate with each other. `init_process_group` and `new_group` make one."""

    def __init__(
        self, ranks: list[int], rank: int, backend: str, timeout: timedelta, description: str
    ) -> None:
        self._ranks, self._rank = ranks, ranks.index(rank)
        self._backend, self._timeout = backend, timeout
        self._comm: Any = None  # one rank needs none
        self._failure = ""  # why it can no longer be used
        self._is_destroyed = False
        self._id = (*ranks,), _ending.begin((*ranks,))  # the same on all of its ranks
        self._sent = 0
        self.group_desc = description

    def rank(self) -> int:
        """This process's rank in the group."""
        return self._rank

    def size(self) -> int:
        """The number of ranks."""
        return len(self._ranks)

    def name(self) -> str:
        """The back end's name, as it was given."""
        return self._backend

    def __repr__(self) -> str:
        return f"<ProcessGroup of ranks {self._ranks}>"

    def __deepcopy__(self, memo: object) -> ProcessGroup:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("cannot pickle a ProcessGroup, which belongs to its job")


class GroupMember:
    """The default group, and what `new_group` gives a rank that is not in it."""

    WORLD: ClassVar[ProcessGroup | None] = None
    NON_GROUP_MEMBER: ClassVar[int] = -100


#: None is the default group.
Group = ProcessGroup | int | None

_groups: list[ProcessGroup] = []
_world_changes = 0  # compiled code that asked about the default group checks this
_joined_in = 0  # the process, since a forked child inherits the groups but must not use them


def is_initialized() -> bool:
    """Whether there is a default group."""
    return GroupMember.WORLD is not None


def _set_world(group: ProcessGroup | None) -> None:
    global _world_changes
    GroupMember.WORLD = group
    _world_changes += 1


def _get_default_group() -> ProcessGroup:
    if GroupMember.WORLD is None:
        raise ValueError("there is no default process group: call init_process_group first")
    return GroupMember.WORLD


def _resolve(group: Group) -> ProcessGroup | None:
    """The group, or None if this rank is not in it."""
    if group is None:
        return _get_default_group()
    if isinstance(group, ProcessGroup):
        return group
    if isinstance(group, int) and group == GroupMember.NON_GROUP_MEMBER:
        return None
    raise TypeError(f"expected a process group, but got {type(group).__name__}")


def _member_of(group: Group) -> ProcessGroup:
    if found := _resolve(group):
        return found
    raise ValueError("this rank is not in the group")


def enter(name: str, group: Group) -> ProcessGroup | None:
    """Begins a call that communicates. None if this rank is not in the group, and has no part."""
    keep_eager(name)
    found = _resolve(group)
    if found and found._is_destroyed:
        raise ValueError(f"{name}: the process group has been destroyed")
    if found and found._comm is not None and os.getpid() != _joined_in:
        raise RuntimeError(f"{name}: a forked child of a rank cannot use its process groups")
    return found


def peer(name: str, group: ProcessGroup, role: str, rank: int | None, in_group: int | None) -> int:
    """The group's rank of a peer, which a call names either by its global rank or by that one."""
    if rank is not None and in_group is None:
        if operator.index(rank) not in group._ranks:
            raise ValueError(f"{name}: {role} is {rank}, but the group has ranks {group._ranks}")
        return group._ranks.index(operator.index(rank))
    if in_group is not None and rank is None:
        if not 0 <= operator.index(in_group) < group.size():
            raise ValueError(f"{name}: group_{role} is {in_group} in a group of {group.size()}")
        return operator.index(in_group)
    raise ValueError(f"{name}: expected exactly one of {role} and group_{role}")


def root_of(
    name: str, group: ProcessGroup, role: str, rank: int | None, in_group: int | None
) -> int:
    """As `peer`, for a call whose root is global rank 0 by default."""
    return peer(name, group, role, 0 if rank is None and in_group is None else rank, in_group)


def _backend(name: str, backend: str | None, default: str) -> str:
    if backend is None:
        return default
    given = Backend(backend)
    on_cpu = [part.removeprefix("cpu:") for part in given.split(",") if part[:5] != "cuda:"]
    if len(on_cpu) != 1 or on_cpu[0] not in Backend.backend_list:
        raise ValueError(
            f"{name}: there is no back end {backend!r}. steppe.distributed takes only CPU "
            "tensors: use 'gloo' or 'mpi', which both mean MPI."
        )
    return default if given == Backend.UNDEFINED else given


def _check_options(name: str, timeout: object, pg_options: object, device_id: Any) -> None:
    if timeout is not None and not isinstance(timeout, timedelta):
        raise TypeError(f"{name}: expected a timedelta as timeout, but got {timeout!r}")
    if pg_options is not None:
        raise ValueError(f"{name}: MPI takes no pg_options")
    if device_id is not None and (
        isinstance(device_id, int) or steppe.device(device_id).type != "cpu"
    ):
        raise ValueError(f"{name}: device_id is {device_id}, but CUDA tensors cannot be sent")


def _duplicate(group: ProcessGroup, world: Any) -> Steps[None]:
    comm, request = world.Idup()  # apart from the program's own use of MPI
    yield [request], 0
    group._comm = comm


def _meet(everyone: ProcessGroup, members: list[int]) -> Steps[None]:
    """A barrier of some ranks, so that none of them blocks for long in making a communicator."""
    starts = everyone._comm.Irecv, everyone._comm.Isend
    yield [start(bytearray(), rank, 2) for start in starts for rank in members], 0


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: None = None,
    group_name: str = "",
    pg_options: None = None,
    device_id: Any = None,
) -> None:
    """Makes the default group, of all the ranks that were launched.

    MPI has already joined them, so the address in `init_method` is not used.
    """
    global _joined_in
    name = "init_process_group"
    keep_eager(name)
    if is_initialized():
        raise ValueError(f"{name}: the default process group exists already")
    backend = _backend(name, backend, Backend.GLOO)
    _check_options(name, timeout, pg_options, device_id)
    if store is not None:
        raise ValueError(f"{name}: MPI joins the ranks, so it takes no store")
    address = urlparse(init_method or "env://")
    if address.scheme not in ("env", "tcp", "file"):
        raise ValueError(f"{name}: expected env://, tcp:// or file://, but got {init_method!r}")
    world = _job.world()
    launched = {"world_size": world.Get_size(), "rank": world.Get_rank()} if world else {}
    launched = launched or {"world_size": 1, "rank": 0}
    claims: list[tuple[str, int | str]] = [("world_size", world_size), ("rank", rank)]
    for key, value in [*claims, *parse_qsl(address.query)]:
        if key in launched and int(value) not in (-1, launched[key]):
            raise ValueError(
                f"{name}: {key} is {value}, but this process was launched as rank "
                f"{launched['rank']} of {launched['world_size']}. MPI cannot join processes that "
                "the program starts, as with multiprocessing.spawn. Call the worker once, with "
                "int(os.environ['RANK']), and launch it with "
                f"`steppe run --nproc-per-node {world_size if world_size > 1 else 'N'} script.py`."
            )
    ranks = list(range(launched["world_size"]))
    group = ProcessGroup(
        ranks, launched["rank"], backend, timeout or default_pg_timeout, group_name or "default_pg"
    )
    if len(ranks) > 1:
        outcome(name, group, _duplicate(group, world))
        if not _joined_in:
            _joined_in = os.getpid()
            atexit.register(_drain_at_exit)
    _groups.append(group)
    _set_world(group)


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: None = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: Any = None,
    sort_ranks: bool = True,
) -> ProcessGroup | int:
    """A group of some ranks. All ranks call it, or with local synchronisation only those."""
    name = "new_group"
    everyone = _member_of(enter(name, None))
    backend = _backend(name, backend, everyone._backend)
    _check_options(name, timeout, pg_options, device_id)
    members = [operator.index(each) for each in (everyone._ranks if ranks is None else ranks)]
    if len(set(members) & set(everyone._ranks)) != len(members):
        raise ValueError(
            f"{name}: expected distinct ranks from 0 to {everyone.size() - 1}, but got {members}"
        )
    if sort_ranks:
        members.sort()
    if not use_local_synchronization:
        outcome(name, everyone, agree(everyone, f"{name}({members})", {}, {}))
    if everyone.rank() not in members:
        return GroupMember.NON_GROUP_MEMBER
    group = ProcessGroup(
        members, everyone.rank(), backend, timeout or everyone._timeout, group_desc or "undefined"
    )
    if len(members) > 1:
        if use_local_synchronization:
            answer = members, group._id, _ending.begin(group._id)
            outcome(name, everyone, _meet(everyone, members), Message(answer, is_receive=False))
        with _work.lock:
            whole = everyone._comm.Get_group()
            part = whole.Incl(members)
            group._comm = everyone._comm.Create_group(part, tag=0)
            part.Free()
            whole.Free()
    _groups.append(group)
    return group


def destroy_process_group(group: Group = None) -> None:
    """Leaves a group, or all of them with the default one. Calls in flight still complete."""
    keep_eager("destroy_process_group")
    found = _resolve(group)
    if found and found._is_destroyed:
        raise ValueError("destroy_process_group: the process group has been destroyed already")
    for each in [each for each in _groups if found and found in (each, GroupMember.WORLD)]:
        _groups.remove(each)
        each._is_destroyed = True
        if os.getpid() == _joined_in:
            _work.release(each)
    if found and found is GroupMember.WORLD:
        _set_world(None)


def _drain_at_exit() -> None:
    if os.getpid() == _joined_in:
        _work.drain()


def get_rank(group: Group = None) -> int:
    """This process's rank in the group, or -1 if it is not in it."""
    found = _resolve(group)
    return found.rank() if found else -1


def get_world_size(group: Group = None) -> int:
    """The number of ranks in the group, or -1 if this one is not in it."""
    found = _resolve(group)
    return found.size() if found else -1


def get_backend(group: Group = None) -> str:
    """The back end's name as it was given, or "gloo" if none was."""
    return _member_of(group).name()


def get_process_group_ranks(group: Group = None) -> list[int]:
    """The global ranks of the group's members."""
    return list(_member_of(group)._ranks)


def get_global_rank(group: Group, group_rank: int) -> int:
    """The global rank of a group's member."""
    found = _member_of(group)
    return found._ranks[peer("get_global_rank", found, "rank", None, group_rank)]


def get_group_rank(group: Group, global_rank: int) -> int:
    """A member's rank in the group."""
    return peer("get_group_rank", _member_of(group), "global_rank", global_rank, None)


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """This process's rank among those of its host."""
    rank = os.environ.get("LOCAL_RANK", fallback_rank)
    if rank is None:
        raise RuntimeError("get_node_local_rank: LOCAL_RANK is not set, and there is no fallback")
    return int(rank)
