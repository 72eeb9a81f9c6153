"""Python objects between ranks, as pickles. With `weights_only`, they are read as `load` reads."""

import io
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

import steppe
from steppe import Tensor
from steppe.distributed._groups import Group, ProcessGroup, enter, root_of
from steppe.distributed._messages import ByRank, agree, exchange, scratch
from steppe.distributed._point_to_point import incoming, other, outgoing, receiving, sending
from steppe.distributed._work import DistBackendError, Steps, outcome

_HEADER_TAG = 1  # as for a tensor with tag 0


def _encode(obj: object, weights_only: bool) -> Tensor:
    stream = io.BytesIO()
    if weights_only:
        steppe.save(obj, stream)
    else:
        pickle.dump(obj, stream, pickle.HIGHEST_PROTOCOL)
    return steppe.frombuffer(stream.getbuffer(), dtype=steppe.uint8)


def _decode(data: Tensor, weights_only: bool) -> Any:
    if weights_only:
        return steppe.load(io.BytesIO(data.numpy().data), weights_only=True)
    return pickle.loads(data.numpy().data)


def _move(group: ProcessGroup, call: str, sends: ByRank, sources: list[int]) -> Steps[ByRank]:
    yield from agree(group, call, {}, {})
    others = [source for source in sources if source != group.rank()]
    lengths = {source: scratch(1, steppe.int64) for source in others}
    own_lengths = {rank: steppe.tensor([len(data)], device="cpu") for rank, data in sends.items()}
    yield from exchange(group, own_lengths, lengths)
    receives = {source: scratch(int(lengths[source]), steppe.uint8) for source in others}
    yield from exchange(group, sends, receives)
    return {source: receives[source] if source in receives else sends[source] for source in sources}


def _trade(
    group: ProcessGroup,
    call: str,
    objects: Mapping[int, object],
    sources: Iterable[int],
    weights_only: bool,
) -> list[Any]:
    """Sends objects to ranks, and gives those from the sources."""
    distinct = {id(obj): obj for obj in objects.values()}
    encoded = {key: _encode(obj, weights_only) for key, obj in distinct.items()}
    sends = {rank: encoded[id(obj)] for rank, obj in objects.items()}
    call += " with weights_only" if weights_only else ""
    received = outcome(call, group, _move(group, call, sends, list(sources)))
    return [_decode(data, weights_only) for data in received.values()]


def _check_list(name: str, objects: Any, least: int) -> None:
    if not isinstance(objects, list) or len(objects) < least:
        got = len(objects) if isinstance(objects, list) else type(objects).__name__
        raise ValueError(f"{name}: expected a list with room for {least} objects, but got {got}")


def _check_device(name: str, device: Any) -> None:
    if device is not None and steppe.device(device).type != "cpu":
        raise ValueError(f"{name}: objects go through the CPU, but device is {device}")


def all_gather_object(
    object_list: list[Any], obj: object, group: Group = None, weights_only: bool = False
) -> None:
    """Fills the list with every rank's object."""
    name = "all_gather_object"
    if found := enter(name, group):
        _check_list(name, object_list, found.size())
        ranks = range(found.size())
        sends = dict.fromkeys(ranks, obj)
        object_list[: found.size()] = _trade(found, name, sends, ranks, weights_only)


def gather_object(
    obj: object,
    object_gather_list: Any = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
    weights_only: bool = False,
) -> None:
    """Fills the list of rank `dst`, which is 0 by default, with every rank's object."""
    name = "gather_object"
    if not (found := enter(name, group)):
        return
    root = root_of(name, found, "dst", dst, group_dst)
    call = f"{name}(dst={found._ranks[root]})"
    if found.rank() == root:
        _check_list(name, object_gather_list, found.size())
        objects = _trade(found, call, {root: obj}, range(found.size()), weights_only)
        object_gather_list[: found.size()] = objects
    elif object_gather_list:
        raise ValueError(f"{name}: only rank {found._ranks[root]} may give a list")
    else:
        _trade(found, call, {root: obj}, (), weights_only)


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: Any = None,
    group_src: int | None = None,
    weights_only: bool = False,
) -> None:
    """Gives every rank's list the objects of rank `src`, which is 0 by default."""
    name = "broadcast_object_list"
    if not (found := enter(name, group)):
        return
    _check_device(name, device)
    root = root_of(name, found, "src", src, group_src)
    call = f"{name}(src={found._ranks[root]}) of {len(object_list)} objects"
    if found.rank() == root:
        sends = dict.fromkeys(set(range(found.size())) - {root}, tuple(object_list))
        _trade(found, call, sends, (), weights_only)
    else:
        object_list[:] = _trade(found, call, {}, [root], weights_only)[0]


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Any = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
    weights_only: bool = False,
) -> None:
    """Sets each output list's first item to its rank's object in the input list of rank `src`."""
    name = "scatter_object_list"
    if not (found := enter(name, group)):
        return
    _check_list(name, scatter_object_output_list, 1)
    root = root_of(name, found, "src", src, group_src)
    sends = dict(enumerate(scatter_object_input_list or ())) if found.rank() == root else {}
    if found.rank() == root and len(sends) != found.size():
        raise ValueError(
            f"{name}: expected an object for each of {found.size()} ranks, but got {len(sends)}"
        )
    call = f"{name}(src={found._ranks[root]})"
    scatter_object_output_list[0] = _trade(found, call, sends, [root], weights_only)[0]


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: Group = None,
    device: Any = None,
    group_dst: int | None = None,
    weights_only: bool = False,
) -> None:
    """Sends objects to rank `dst`."""
    name = "send_object_list"
    if found := enter(name, group):
        _check_device(name, device)
        target = other(name, found, "dst", dst, group_dst)
        data = _encode(list(object_list), weights_only)
        steps = sending(found, data, "objects", target, _HEADER_TAG)
        outcome(name, found, steps, outgoing(found, target, 0))


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: Any = None,
    group_src: int | None = None,
    weights_only: bool = False,
) -> int:
    """Fills the list from rank `src`, or from any rank. Returns the sender's global rank."""
    name = "recv_object_list"
    if not (found := enter(name, group)):
        return -1
    _check_device(name, device)
    source = other(name, found, "src", src, group_src)
    steps = receiving(found, None, "objects", source, _HEADER_TAG)
    source, data = outcome(name, found, steps, incoming(found, source, 0))
    objects = _decode(data, weights_only)
    if len(objects) != len(object_list):
        raise DistBackendError(
            f"{name}: expected {len(object_list)} objects, but rank {found._ranks[source]} "
            f"sent {len(objects)}"
        )
    object_list[:] = objects
    return found._ranks[source]
