"""Data sets, samplers and the loader, beside PyTorch's."""

import collections
import multiprocessing
import os
import pickle
import threading

import numpy as np
import pytest
import torch

import steppe
from steppe.utils import data, dlpack

Point = collections.namedtuple("Point", "x y")
FRESH_WORKERS = pytest.mark.parametrize("method", ["spawn", "forkserver"])
WORKERS = pytest.mark.parametrize("num_workers", [0, 2])


@pytest.fixture(autouse=True)
def _forking():
    """From Python 3.14 the default is a fork server, which cannot take local functions."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


def plain(value):
    """A description that is equal for equal results of either library."""
    if isinstance(value, steppe.Tensor | torch.Tensor):
        return str(value.dtype).split(".")[1], value.stride(), value.tolist()
    if isinstance(value, dict):
        return type(value), {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    return value


def table(lib):
    return lib.utils.data.TensorDataset(lib.arange(30.0).view(3, 10).t(), lib.arange(10))


def records(lib):
    return [
        {
            "array": np.full((2, 3), i, np.float32),
            "point": Point(i, i / 2),
            "rest": (str(i), i % 2 == 0, np.int16(i), [lib.full((2,), i).bfloat16()]),
        }
        for i in range(10)
    ]


def nested(lib):
    subset = lib.utils.data.Subset
    return subset(subset(table(lib), lib.arange(10) * 3 % 10), [9, -2, 0, 1, 2, 3, 4, 5, 5, 6])


def joined(lib):
    return lib.utils.data.Subset(table(lib), np.array([3, 1])) + table(lib)


@pytest.mark.parametrize("make", [table, records, nested, joined])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 4},
        {"batch_size": 4, "drop_last": True},
        {"batch_size": 3, "sampler": [5, -1, 5, 0]},
        {"batch_sampler": [[1, 2], (7,), np.array([3, 4]), range(3)]},
        {"batch_size": 4, "collate_fn": len},
    ],
)
def test_batches_match_pytorch(make, options):
    ours, theirs = (lib.utils.data.DataLoader(make(lib), **options) for lib in (steppe, torch))
    assert len(ours) == len(theirs)
    assert plain(list(ours)) == plain(list(theirs))


@pytest.mark.parametrize("dtype", list("bBhHiIlL"))
def test_numpy_indices_of_any_integer_type(dtype):
    rows, chosen = data.TensorDataset(steppe.arange(200)), np.array([100, 1, 0, 127], dtype)
    for source in (rows, rows + rows, data.StackDataset(steppe.arange(200))):
        for loader in (
            data.DataLoader(data.Subset(source, chosen), batch_size=4),
            data.DataLoader(source, batch_size=4, sampler=chosen),
            data.DataLoader(source, batch_sampler=[chosen]),
            data.DataLoader(source, batch_sampler=[[100, *chosen[1:]]]),
        ):
            assert [batch[0].tolist() for batch in loader] == [[100, 1, 0, 127]]
        singly = data.DataLoader(source, batch_size=None, sampler=chosen)
        assert [row[0].item() for row in singly] == [100, 1, 0, 127]


@pytest.mark.parametrize("batch_size", [None, 3])
def test_workers_give_the_same_shuffled_batches(batch_size):
    def epochs(**options):
        generator = steppe.Generator().manual_seed(1)
        loader = data.DataLoader(records(steppe), batch_size, True, generator=generator, **options)
        next(iter(loader))
        return plain(list(loader)), plain(list(loader))

    first, second = epochs()
    assert first != second
    assert epochs(num_workers=2) == (first, second)
    assert epochs(num_workers=3, persistent_workers=True, prefetch_factor=1) == (first, second)
    assert not multiprocessing.active_children()


@FRESH_WORKERS
def test_fresh_workers_carry_large_batches(method):
    rows = steppe.randn(4, 300_000)
    loader = data.DataLoader(
        data.TensorDataset(rows), 2, num_workers=1, multiprocessing_context=method
    )
    assert (steppe.cat([batch for (batch,) in loader]) == rows).all()


def test_workers_of_a_fork_server_act_as_forked_ones():
    def draws(method):
        steppe.manual_seed(3)
        multiprocessing.set_start_method(method, force=True)
        return plain(list(data.DataLoader([3] * 4, num_workers=2, collate_fn=steppe.rand)))

    assert draws("forkserver") == draws("fork")
    dying = data.DataLoader(
        [3], None, num_workers=1, collate_fn=os._exit, multiprocessing_context="forkserver"
    )
    with pytest.raises(RuntimeError, match="exited unexpectedly, with code 3"):
        list(dying)
    assert not multiprocessing.active_children()


@FRESH_WORKERS
def test_fresh_workers_say_why_they_cannot_take_a_local_function(method):
    loader = data.DataLoader(Calls(lambda i: i), num_workers=1, multiprocessing_context=method)
    with pytest.raises((pickle.PicklingError, AttributeError), match=f"start by '{method}'"):
        iter(loader)


def test_workers_send_each_batch_as_it_was_made():
    memory = np.zeros((200, 100), order="F")

    def refill(index):
        memory[:] = index
        return memory, steppe.from_numpy(memory)

    loader = data.DataLoader(Calls(refill), None, num_workers=1, collate_fn=tuple)
    assert [(array.mean(), tensor.mean().item()) for array, tensor in list(loader)] == [
        (i, i) for i in range(4)
    ]


def test_a_table_is_gathered_unless_a_subclass_reads_it(monkeypatch):
    class Doubled(data.TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index] * 2

    assert next(iter(data.DataLoader(Doubled(steppe.arange(3)), 3))).tolist() == [0, 2, 4]
    monkeypatch.setattr(data.TensorDataset, "__getitem__", lambda *_: pytest.fail("read a row"))
    assert len(list(data.DataLoader(nested(steppe), 4, shuffle=True))) == 3


@WORKERS
@pytest.mark.parametrize(
    "options", [{"batch_size": None}, {"batch_size": 2, "drop_last": True}, {"batch_size": 2}]
)
def test_streams_match_pytorch(num_workers, options):
    def batches(utils):
        class Stream(utils.IterableDataset):
            def __iter__(self):
                info = utils.get_worker_info()
                return iter(range(100 * info.id, 103 * info.id + 2) if info else range(7))

        return plain(
            list(utils.DataLoader(Stream() + Stream(), num_workers=num_workers, **options))
        )

    assert batches(data) == batches(torch.utils.data)


class Calls(data.Dataset):
    def __init__(self, function):
        self.function = function

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return 4


@WORKERS
def test_an_error_reaches_the_caller_in_its_turn(num_workers):
    batches = iter(data.DataLoader(Calls({0: 5, 2: 6}.__getitem__), num_workers=num_workers))
    assert next(batches).tolist() == [5]
    with pytest.raises(KeyError, match="1"):
        next(batches)
    assert next(batches).tolist() == [6]


@pytest.mark.parametrize(
    ("function", "options", "error", "words"),
    [
        (lambda _: os._exit(3), {}, RuntimeError, "exited unexpectedly, with code 3"),
        (lambda _: threading.Event().wait(), {"timeout": 0.1}, RuntimeError, "timed out"),
        (lambda _: threading.Lock(), {"collate_fn": list}, TypeError, "cannot pickle"),
        (lambda _: next(iter(())), {}, RuntimeError, "StopIteration"),
        (lambda _: b"\xff".decode(), {}, RuntimeError, "UnicodeDecodeError"),
        (int, {"worker_init_fn": lambda _: 1 / 0}, ZeroDivisionError, "worker process 0"),
    ],
)
def test_a_failing_worker_is_reported(function, options, error, words):
    with pytest.raises(error, match=words):
        list(data.DataLoader(Calls(function), num_workers=2, **options))


def test_workers_draw_their_own_repeatable_numbers():
    def draws():
        steppe.manual_seed(3)
        noise = Calls(lambda _: [steppe.rand(()).item(), np.random.rand()])
        loader = data.DataLoader(noise, None, num_workers=2)
        return [value for _ in range(2) for pair in loader for value in pair]

    first = draws()
    assert len(set(first)) == 16
    assert first == draws()


@pytest.mark.parametrize("lengths", [[7, 3], [0.25, 0.25, 0.5], [1 / 3] * 3])
def test_random_split(lengths):
    parts = data.random_split(range(10), lengths)
    assert list(map(len, parts)) == list(
        map(len, torch.utils.data.random_split(range(10), lengths))
    )
    assert sorted(sample for part in parts for sample in part) == list(range(10))


def test_weighted_sampler():
    counts = collections.Counter(data.WeightedRandomSampler([1, 0, 3], 4000))
    assert set(counts) == {0, 2}
    assert abs(counts[0] - 1000) < 110  # four standard deviations
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]


def test_random_samplers():
    drawn = list(data.RandomSampler(range(5), num_samples=12))
    assert len(drawn) == 12
    assert sorted(drawn[:5]) == sorted(drawn[5:10]) == list(range(5))
    drawn = list(data.RandomSampler(range(5), True, 5000))
    assert len(drawn) == 5000
    assert set(drawn) == set(range(5))
    assert sorted(data.SubsetRandomSampler([8, 3, 5])) == [3, 5, 8]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda d, lib: d.DataLoader([1], shuffle=True, sampler=[0]),
        lambda d, lib: d.DataLoader([1], 2, batch_sampler=[[0]]),
        lambda d, lib: d.DataLoader([1], None, drop_last=True),
        lambda d, lib: d.DataLoader([1], 0),
        lambda d, lib: d.DataLoader([], shuffle=True),
        lambda d, lib: d.DataLoader([1], num_workers=-1),
        lambda d, lib: d.DataLoader([1], persistent_workers=True),
        lambda d, lib: d.DataLoader(d.ChainDataset([]), shuffle=True),
        lambda d, lib: setattr(d.DataLoader([1]), "batch_size", 2),
        lambda d, lib: list(d.DataLoader(table(lib), sampler=[10])),
        lambda d, lib: d.TensorDataset(lib.zeros(2), lib.zeros(3)),
        lambda d, lib: d.random_split(range(5), [2, 2]),
        lambda d, lib: d.default_collate([[1], [1, 2]]),
        lambda d, lib: d.default_collate([np.zeros(1), np.zeros(2)]),
        lambda d, lib: d.default_collate([None]),
    ],
)
def test_misuse_raises_what_pytorch_raises(misuse):
    with pytest.raises(Exception) as expected:
        misuse(torch.utils.data, torch)
    with pytest.raises(expected.type):
        misuse(data, steppe)


def test_dlpack_capsules_share_memory():
    ours = steppe.zeros(3, requires_grad=True)
    torch.from_dlpack(dlpack.to_dlpack(ours)).add_(1)
    assert dlpack.from_dlpack(dlpack.to_dlpack(ours)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("count", "replicas"), [(10, 3), (9, 3), (2, 5), (0, 2)])
def test_distributed_samplers_share_out_the_indices(count, replicas, drop_last):
    def shares(library, shuffle, epoch=0):
        make = library.utils.data.DistributedSampler
        samplers = [make(range(count), replicas, i, shuffle, 3, drop_last) for i in range(replicas)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
            assert len(sampler) == len(list(sampler))
        return [list(sampler) for sampler in samplers]

    ordered, shuffled = shares(steppe, False), shares(steppe, True)
    assert ordered == shares(torch, False) and shuffled == shares(steppe, True)
    assert len(set().union(*shuffled)) == len(set().union(*ordered))
    assert count < 9 or ordered != shuffled != shares(steppe, True, 1)


def test_a_distributed_sampler_needs_its_place():
    with pytest.raises(RuntimeError, match="pass num_replicas and rank"):
        data.DistributedSampler(range(4))
    with pytest.raises(ValueError, match="rank from 0 to 1"):
        data.DistributedSampler(range(4), 2, 2)


def test_a_program_can_add_a_type_to_collation(monkeypatch):
    table = data._utils.collate.default_collate_fn_map
    monkeypatch.setitem(table, type(None), lambda batch, collate_fn_map: len(batch))
    assert data.default_collate([{"a": None}, {"a": None}]) == {"a": 2}
    monkeypatch.setitem(table, steppe.Tensor, lambda batch, collate_fn_map: sum(batch).item())
    assert list(data.DataLoader(data.TensorDataset(steppe.arange(4)), 2)) == [[1], [5]]


def test_persistent_workers_end_as_lightning_ends_them():
    loader = data.DataLoader(range(4), 2, num_workers=1, persistent_workers=True)
    assert len(list(loader)) == 2
    assert isinstance(loader._iterator, data.dataloader._MultiProcessingDataLoaderIter)
    (worker,) = loader._iterator._workers
    loader._iterator._shutdown_workers()
    loader._iterator = None
    assert not worker.is_alive() and len(list(loader)) == 2
