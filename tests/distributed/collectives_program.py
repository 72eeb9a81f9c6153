"""What each rank of test_collectives.py runs. Every rank knows every rank's inputs."""

import copy
import functools
import math
import os
import signal
import sys
import time
import warnings
import weakref
from datetime import timedelta

import pytest

import steppe
import steppe.distributed as dist
from steppe.distributed import ReduceOp, _messages, _reductions

FLOATS = [steppe.float16, steppe.bfloat16, steppe.float32, steppe.float64]
COMPLEX = [steppe.complex64, steppe.complex128]
INTEGERS = [getattr(steppe, f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, *COMPLEX, *INTEGERS, steppe.bool]
LAYOUTS = [
    lambda x: x.clone(),
    lambda x: x.transpose(0, 3).contiguous().transpose(0, 3),
    lambda x: x.contiguous(memory_format=steppe.channels_last).clone(),
    lambda x: steppe.stack([x, x], -1)[..., 1],
    lambda x: steppe.cat([x, x])[len(x) :],
]
CHECKS = []

dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
RANKS, LAST = range(SIZE), SIZE - 1
AFTER, BEFORE = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def check(function):
    CHECKS.append(function)


def with_others(function):
    if SIZE > 1:
        check(function)


def values(seed, shape, dtype=steppe.float32):
    """Small integers, whose sums and products are exact in every dtype."""
    generator = steppe.Generator().manual_seed(seed)
    x = steppe.randint(0, 2 if dtype == steppe.bool else 4, shape, generator=generator)
    return (x * (1 + 2j) if dtype.is_complex else x).to(dtype)


def same(actual, expected):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            same(*pair)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tolist() == expected.tolist(), (actual, expected)


def total(tensors):
    wide = steppe.complex128 if tensors[0].is_complex() else steppe.float64
    return sum(each.to(wide) for each in tensors).to(tensors[0].dtype)


def every_call(shape, dtype, lay=steppe.clone, lay_out=steppe.clone):
    inputs = [values(rank, shape, dtype) for rank in RANKS]
    table = [[values(10 * a + b + 5, shape, dtype) for b in RANKS] for a in RANKS]
    column = [row[RANK] for row in table]
    mine, row = lay(inputs[RANK]), [lay(each) for each in table[RANK]]

    def blank():
        return lay_out(values(99, shape, dtype))

    dist.broadcast(x := lay(inputs[RANK]), LAST)
    same(x, inputs[LAST])
    dist.all_reduce(x := lay(inputs[RANK]))
    same(x, total(inputs))
    dist.reduce(x := lay(inputs[RANK]), LAST)
    same(x, total(inputs) if RANK == LAST else inputs[RANK])
    dist.all_gather(out := [blank() for _ in RANKS], mine)
    same(out, inputs)
    dist.gather(mine, out := [blank() for _ in RANKS if RANK == LAST], LAST)
    same(out, inputs if RANK == LAST else [])
    dist.scatter(x := blank(), row if RANK == 0 else None)
    same(x, table[0][RANK])
    dist.reduce_scatter(x := blank(), row)
    same(x, total(column))
    dist.all_to_all(out := [blank() for _ in RANKS], row)
    same(out, column)
    join = steppe.cat if shape else steppe.stack
    dist.all_gather_into_tensor(x := lay_out(join(column)), mine)
    same(x, join(inputs))
    dist.reduce_scatter_tensor(x := blank(), lay(join(row)))
    same(x, total(column))
    dist.all_to_all_single(x := lay_out(join(inputs)), lay(join(row)))
    same(x, join(column))
    if SIZE > 1:
        work = dist.isend(mine, AFTER)
        x = blank()
        assert dist.recv(x, BEFORE) == BEFORE
        work.wait()
        same(x, inputs[BEFORE])
    same([mine, *row], [inputs[RANK], *table[RANK]])


@check
def dtypes():
    for dtype in DTYPES:
        every_call((2, 3), dtype)


@check
def layouts():
    for i, lay in enumerate(LAYOUTS):
        every_call((2, 3, 4, 5), steppe.float32, lay, lay)
        every_call((3, 3, 3, 3), steppe.int16, LAYOUTS[(i + RANK) % len(LAYOUTS)], lay)
    for shape in [(), (0,), (2, 0), (1,)]:
        every_call(shape, steppe.float64)


@check
def several_rounds_and_messages():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_messages, "_LONGEST_MESSAGE", 50)
        patch.setattr(_reductions, "_ROUND_BYTES", 200)
        patch.setattr(_reductions, "_LEAST_SHARE_BYTES", 16)
        for count in (1, 5, 101, 203):
            every_call((count,), steppe.float32)
    every_call((20_001,), steppe.float32)


@check
def reduce_ops():
    formulas = {
        ReduceOp.SUM: int.__add__,
        ReduceOp.PRODUCT: int.__mul__,
        ReduceOp.MIN: min,
        ReduceOp.MAX: max,
        ReduceOp.BAND: int.__and__,
        ReduceOp.BOR: int.__or__,
        ReduceOp.BXOR: int.__xor__,
    }
    for dtype in [*FLOATS, *INTEGERS, steppe.bool]:
        inputs = [values(rank, (12,), dtype) for rank in RANKS]
        for op, formula in list(formulas.items())[: 4 if dtype in FLOATS else None]:
            dist.all_reduce(x := inputs[RANK].clone(), op)
            columns = zip(*(map(int, each.tolist()) for each in inputs))
            same(x, steppe.tensor([functools.reduce(formula, each) for each in columns]).to(dtype))
    for dtype in [*FLOATS, *COMPLEX]:
        dist.all_reduce(x := steppe.full((2,), 2 * RANK, dtype=dtype), ReduceOp.AVG)
        assert x.tolist() == [LAST, LAST]


@check
def extreme_values():
    for op, ordinary in ((ReduceOp.MIN, 0), (ReduceOp.MAX, LAST)):
        for dtype in FLOATS:
            x = steppe.full((SIZE + 1,), RANK, dtype=dtype)
            x[RANK] = math.nan
            dist.all_reduce(x, op)
            assert x[:-1].isnan().all() and x[-1] == ordinary
    for dtype in INTEGERS:
        ends = [steppe.iinfo(dtype).min + 1, steppe.iinfo(dtype).max]
        for op, formula in ((ReduceOp.MIN, min), (ReduceOp.MAX, max)):
            dist.all_reduce(x := steppe.tensor([ends[RANK % 2]], dtype=dtype), op)
            assert x.item() == formula(ends[:SIZE])
    dist.all_reduce(x := steppe.tensor([60_000.0], dtype=steppe.float16), ReduceOp.AVG)
    assert x.item() == 60_000


@check
def same_bits():
    for dtype in FLOATS:
        generators = [steppe.Generator().manual_seed(rank) for rank in RANKS]
        inputs = [steppe.randn(50_003, generator=each).to(dtype) for each in generators]
        dist.all_reduce(x := inputs[RANK].clone())
        steppe.testing.assert_close(x, total(inputs))
        dist.all_gather(out := [steppe.empty_like(x) for _ in RANKS], x)
        assert all(steppe.equal(each.view(steppe.uint8), x.view(steppe.uint8)) for each in out)


@check
def uneven_and_overlapping():
    parts = [values(rank, (rank, 2)) for rank in RANKS]
    dist.all_gather(out := [steppe.empty_like(each) for each in parts], parts[RANK])
    same(out, parts)
    x = steppe.full((sum(RANKS), 2), RANK)
    dist.all_to_all_single(out := x.new_empty(RANK * SIZE, 2), x, [RANK] * SIZE, list(RANKS))
    assert out[:, 0].tolist() == [rank for rank in RANKS for _ in range(RANK)]
    x = steppe.full((SIZE, 30_000), RANK)
    dist.all_to_all_single(x, x)
    assert (x == steppe.arange(SIZE)[:, None]).all()
    for slot in (RANK, AFTER):
        x = steppe.full((SIZE, 30_000), RANK)
        dist.all_gather_into_tensor(x, x[slot])
        assert (x == steppe.arange(SIZE)[:, None]).all()
        dist.reduce_scatter_tensor(x[slot], x)
        assert (x[slot] == RANK * SIZE).all()
    dist.all_gather_into_tensor(
        x := steppe.empty(SIZE, 1, 2).permute(1, 0, 2), steppe.ones(2) * RANK
    )
    assert x[0, :, 1].tolist() == list(RANKS)
    dist.all_gather_into_tensor(x := steppe.empty(1, 4 * SIZE)[:, ::2], steppe.ones(2) * RANK)
    assert x[0, ::2].tolist() == list(RANKS)


@check
def dense_tensors_are_not_copied():
    for lay in LAYOUTS[:3]:
        x = lay(values(RANK, (2, 3, 4, 5)))
        assert _messages.Flat(x, True).vector.data_ptr() == x.data_ptr()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_messages, "scratch", None)  # only a tensor that is staged takes this
            patch.setattr(steppe.Tensor, "contiguous", None)
            dist.broadcast(x, 0)
            dist.all_reduce(x)
            dist.all_gather([steppe.empty_like(x) for _ in RANKS], x)


@with_others
def writes_are_seen():
    def receive(x):
        work = dist.isend(x.detach().clone(), AFTER)
        dist.recv(x, BEFORE)
        work.wait()

    def from_each(x):
        for rank in RANKS:
            dist.broadcast(x, rank)

    steppe.manual_seed(RANK)
    layer, batch = steppe.nn.Linear(256, 256), steppe.randn(16, 256)
    compiled = steppe.compile(layer, fullgraph=True)
    for write in (receive, from_each, dist.all_reduce):
        loss = layer.weight.square().sum()
        with steppe.no_grad():
            for _ in range(5):
                compiled(batch)
            write(layer.weight)
            steppe.testing.assert_close(compiled(batch), layer(batch), rtol=1e-4, atol=1e-4)
        assert layer.weight.is_leaf
        with pytest.raises(RuntimeError, match=r"in-?place"):
            loss.backward()


@check
def memory_is_not_left_exposed():
    exported, messages = [], _messages.messages

    def noting(vector):
        arrays = messages(vector)
        exported.extend(weakref.ref(each.base) for each in arrays)
        return arrays

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_messages, "messages", noting)
        patch.setattr(steppe.Tensor, "data_ptr", None)
        work = dist.all_reduce(steppe.ones(10), async_op=True)
        work.wait()
    assert len(exported) >= (SIZE > 1) and not any(each() is not None for each in exported)


@check
def asynchronous():
    other = dist.new_group()
    tensors = [steppe.full((10_000,), float(i + RANK)) for i in range(6)]
    order = range(6) if RANK % 2 else [0, 2, 4, 1, 3, 5]  # only a group's own order matters
    works = [dist.all_reduce(tensors[i], group=[None, other][i % 2], async_op=True) for i in order]
    assert all(work.wait() and work.is_completed() for work in reversed(works))
    assert [each[-1].item() for each in tensors] == [i * SIZE + sum(RANKS) for i in range(6)]
    x = steppe.ones(3)
    dist.all_reduce(x, async_op=True)
    assert dist.all_reduce(x, async_op=True).get_future().wait()[0] is x
    assert x.tolist() == [SIZE**2] * 3
    # It goes on while rank 0 is busy with something else.
    work = dist.all_reduce(x := steppe.ones(100_000), async_op=True)
    while RANK == 0 and not work._done:
        time.sleep(0.001)
    work.wait()
    assert (x == SIZE).all()


@with_others
def point_to_point():
    outs = [steppe.empty(n) for n in (1, 50_000, 2, 3)]
    tags = [0, 0, 0, 7]
    receives = [dist.P2POp(dist.irecv, x, BEFORE, tag=tag) for x, tag in zip(outs, tags)]
    sends = [
        dist.P2POp(dist.isend, steppe.ones_like(x) * RANK, AFTER, tag=t) for x, t in zip(outs, tags)
    ]
    for work in dist.batch_isend_irecv([receives[3], *receives[:3], *sends]):
        work.wait()
    assert all((x == BEFORE).all() for x in outs)
    if RANK == 0:
        x = steppe.empty(())
        assert sorted((dist.recv(x), x.item()) for _ in range(LAST)) == [(r, r) for r in RANKS[1:]]
    else:
        dist.send(steppe.tensor(float(RANK)), 0)
    dist.barrier()


@check
def objects():
    for options in ({}, {"weights_only": True}):
        dist.all_gather_object(out := [None] * SIZE, {"x": steppe.ones(RANK)}, **options)
        assert [len(each["x"]) for each in out] == list(RANKS)
        dist.broadcast_object_list(out := [RANK, "a" * 100_000 * RANK], LAST, **options)
        assert out == [LAST, "a" * 100_000 * LAST]
    dist.gather_object((RANK,), out := [None] * SIZE if RANK == LAST else None, LAST)
    assert out == ([(rank,) for rank in RANKS] if RANK == LAST else None)
    dist.scatter_object_list(out := [None], [str(rank) for rank in RANKS] if RANK == 0 else None)
    assert out == [str(RANK)]
    with pytest.raises(Exception, match="timedelta"):
        dist.all_gather_object([None] * SIZE, timedelta(1), weights_only=True)
    if SIZE > 1 and RANK == 0:
        dist.send_object_list([1, None], LAST)
    elif SIZE > 1 and RANK == LAST:
        assert dist.recv_object_list(out := [0, 0]) == 0 and out == [1, None]


@check
def groups():
    members = sorted({0, LAST}, reverse=True)
    group, alone = dist.new_group(members, sort_ranks=False), dist.new_group([LAST])
    x = steppe.tensor([RANK + 1])
    dist.all_reduce(x, group=group)
    dist.barrier(alone)
    if RANK not in members:
        assert group == dist.GroupMember.NON_GROUP_MEMBER and x.item() == RANK + 1
        assert dist.get_rank(group) == dist.get_world_size(group) == -1
        return
    assert x.item() == sum(members) + len(members)
    assert dist.get_process_group_ranks(group) == members
    assert dist.get_rank(group) == dist.get_group_rank(group, RANK) == members.index(RANK)
    assert dist.get_global_rank(group, 0) == LAST and dist.get_backend(group) == "gloo"
    assert copy.deepcopy(group) is group
    local = dist.new_group(members, use_local_synchronization=True)
    for each, root in ((group, {"group_src": 0}), (group, {"src": LAST}), (local, {"src": LAST})):
        dist.broadcast(x := steppe.tensor([RANK]), group=each, **root)
        assert x.item() == LAST
    work = dist.all_reduce(x, group=group, async_op=True)
    dist.destroy_process_group(group)
    assert work.wait() and x.item() == LAST * len(members)
    with pytest.raises(ValueError, match="destroyed"):
        dist.barrier(group)


@with_others
def disagreements():
    x, odd = steppe.ones(4), RANK == LAST
    for call, message in [
        (lambda: dist.barrier() if odd else dist.all_reduce(x), f"rank {LAST}: barrier"),
        (lambda: dist.all_reduce(x.int() if odd else x), r"int32\[4\]"),
        (lambda: dist.all_reduce(x[odd:]), r"float32\[3\]"),
        (lambda: dist.all_reduce(x, ReduceOp.MAX if odd else ReduceOp.SUM), "MAX"),
        (lambda: dist.broadcast(x, RANK), "src=1"),
        (lambda: dist.all_gather([x.clone() for _ in RANKS], x[odd:]), r"\[3\] into float32\[4\]"),
        (lambda: dist.broadcast_object_list([0] * (1 + odd)), "2 objects"),
        (lambda: dist.new_group([RANK]), "new_group"),
    ]:
        with pytest.raises(dist.DistBackendError, match=f"(?s)do not match.*{message}"):
            call()
    work = dist.isend(x, AFTER)
    with pytest.raises(RuntimeError, match=r"expected int32\[4\], but rank . sent float32\[4\]"):
        dist.recv(x.int(), BEFORE)
    work.wait()
    assert x.tolist() == [1] * 4
    dist.all_reduce(x)
    assert x.tolist() == [SIZE] * 4


@check
def bad_arguments():
    x = steppe.ones(4)
    for call, message in [
        (lambda: dist.all_reduce(x.to("meta")), "only CPU tensors, but got a meta"),
        (lambda: dist.all_reduce([x]), "expected a tensor"),
        (lambda: dist.all_reduce(x.to_sparse()), "sparse"),
        (lambda: dist.all_reduce(x.expand(2, 4)), "expanded"),
        (lambda: dist.all_reduce(steppe.frombuffer(bytes(4), dtype=steppe.uint8)), "read-only"),
        (lambda: dist.all_reduce(x, "sum"), "ReduceOp"),
        (lambda: dist.all_reduce(x, ReduceOp.BOR), "BOR"),
        (lambda: dist.all_reduce(x.int(), ReduceOp.AVG), "AVG"),
        (lambda: dist.all_reduce(x.cfloat(), ReduceOp.MAX), "MAX"),
        (lambda: dist.all_reduce(x, group="world"), "process group"),
        (lambda: dist.broadcast(x), "exactly one of src"),
        (lambda: dist.broadcast(x, SIZE), "src is"),
        (lambda: dist.all_gather([], x), "for each of"),
        (lambda: dist.all_gather_into_tensor(x[:3], x), "does not hold"),
        (lambda: dist.all_to_all_single(x, x, [5] * SIZE), "cannot split"),
        (lambda: dist.send(x, RANK), "another rank"),
        (lambda: dist.new_group([0, 0]), "distinct"),
        (lambda: dist.new_group(backend="nccl"), "nccl"),
        (lambda: dist.init_process_group(), "already"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            call()


@check
def never_dropped_from_a_plan():
    class Shared(steppe.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())

        @staticmethod
        def backward(ctx, grad):
            dist.all_reduce(grad := grad.clone())
            return grad

    def backward(x):
        x = x.detach().requires_grad_()
        steppe.autograd.grad(Shared.apply(x).sum(), x)

    calls = [
        lambda x: dist.barrier(),
        lambda x: dist.all_reduce(x.clone()),
        lambda x: dist.all_reduce(x[:0].clone(), async_op=True),
        lambda x: dist.broadcast_object_list([0]),
        backward,
    ]

    def begun():
        return dist._ending._begun[dist.group.WORLD._id]

    x = steppe.ones(3)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for call in calls:

            def function(x, call=call):
                call(x)
                return x * 2

            for fast in (steppe.compile(function), steppe.jit.trace(function, (x,))):
                before = begun()
                assert all(fast(x).tolist() == [2] * 3 for _ in range(6))
                assert begun() == before + 6
        step = steppe.compile(lambda x: Shared.apply(x * 2).sum())
        for _ in range(6):
            step(leaf := x.clone().requires_grad_()).backward()
            assert leaf.grad.tolist() == [2 * SIZE] * 3
        counts = []

        def density(x):
            counts.append(begun())
            dist.barrier()
            return -x.square().sum()

        steppe.infer.nuts(density, x, chains=2, warmup=5, draws=10, max_tree_depth=2)
        assert len(counts) >= 2 * (5 + 10) and counts == list(range(counts[0], begun()))


@with_others
def timeouts_and_signals():
    brief, other = dist.new_group(timeout=timedelta(milliseconds=50)), dist.new_group()
    if RANK == 0:
        with pytest.raises(dist.DistBackendError, match=r"all_reduce timed out after 0\.05 s"):
            dist.all_reduce(steppe.ones(1), group=brief)
        with pytest.raises(dist.DistBackendError, match="cannot be used"):
            dist.barrier(brief)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        work = dist.irecv(steppe.ones(1), LAST, other)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            work.wait()
        work = dist.irecv(x := steppe.zeros(1), LAST)
        with pytest.raises(dist.DistBackendError, match="irecv timed out"):
            work.wait(timedelta(milliseconds=10))
    dist.monitored_barrier()
    if RANK == LAST:
        dist.send(steppe.ones(1), 0)
    assert RANK > 0 or (work.wait() and x.item() == 1)


@with_others
def forked_child():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if not child:
        try:
            dist.barrier()
        except RuntimeError as error:
            os._exit("forked child" not in str(error))
    assert os.waitpid(child, 0)[1] == 0


@check
def starting_again():
    @steppe.compile
    def mean(x):
        x = x + 1
        if dist.is_initialized():
            dist.all_reduce(x)
        return x

    dist.destroy_process_group()
    assert not dist.is_initialized() and dist.group.WORLD is None
    assert all(mean(steppe.zeros(())) == 1 for _ in range(5))
    with pytest.raises(ValueError, match="nproc-per-node 9"):
        dist.init_process_group(rank=RANK, world_size=9)
    dist.init_process_group("cpu:gloo", "env://", rank=RANK, world_size=SIZE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert mean(steppe.zeros(())) == SIZE
    scale = steppe.compile(lambda x: x * dist.get_world_size(), fullgraph=True)
    assert all(scale(steppe.ones(())) == SIZE for _ in range(5))


@with_others
def a_rank_that_has_ended():
    groups = [dist.new_group() for _ in range(3)]
    x = steppe.ones(100_000)
    dist.all_reduce(x, async_op=True)  # which the last rank must complete as it exits
    if RANK != LAST:
        for call, group in zip((dist.recv, dist.send, dist.broadcast), groups):
            if RANK == 0:
                with pytest.raises(dist.DistBackendError, match="whose program has ended"):
                    call(x.clone(), LAST, group)
        while RANK == 0 and x[0] != SIZE:
            time.sleep(0.001)


for each in CHECKS:
    if each.__name__ in sys.argv[1:] or not sys.argv[1:]:
        each()
        if RANK == 0:
            print("passed", each.__name__, flush=True)
assert SIZE > 1 or "mpi4py" not in sys.modules
