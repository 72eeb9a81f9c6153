"""What DistributedDataParallel and SyncBatchNorm do on three ranks. Each check prints its name."""

import copy
import gc
import pickle
import time
import warnings
from datetime import timedelta
from unittest import mock

import pytest

import steppe
import steppe.distributed as dist
from steppe import nn
from steppe.nn.parallel import DistributedDataParallel as DDP
from steppe.testing import assert_close
from steppe.utils.data import DistributedSampler

RANKS = 3
EARLY = steppe.compile(nn.SyncBatchNorm(4, momentum=1.0))  # has a plan before there is a group


def everyones(value):
    values = [None] * RANKS
    dist.all_gather_object(values, value)
    return values


def agree(tensors):
    values = everyones([tensor.tolist() for tensor in tensors])
    return all(value == values[0] for value in values)


def grads(model):
    return [parameter.grad for parameter in model.parameters()]


def layers():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))


def check_models_that_differ(rank):
    changes = {
        r"1.weight of shape \(4, 4\).*rank 2 .*\(5, 4\)": lambda m: m.add_module(
            "1", nn.Linear(4, 5)
        ),
        "1.weight .*float32.*rank 2 .*float64": lambda m: m[1].double(),
        "1.bias .*rank 2 .*frozen": lambda m: m[1].bias.requires_grad_(False),
        "rank 2 has the parameter 2.weight": lambda m: m.append(nn.Linear(1, 1)),
        "rank 2 has the buffer extra": lambda m: m.register_buffer("extra", steppe.ones(1)),
        "rank 2 .*strides": lambda m: setattr(m[0], "weight", nn.Parameter(steppe.ones(4, 4).t())),
    }
    for message, change in changes.items():
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        if rank == 2:
            change(model)
        with pytest.raises(RuntimeError, match=f"models differ.*{message}"):
            DDP(model)


def check_refusals(rank):
    for name in ("mixed_precision", "device_mesh", "dim", "skip_all_reduce_unused_params"):
        with pytest.raises(NotImplementedError, match=name):
            DDP(layers(), **{name: 1})
    for error, message, model, options in [
        (ValueError, "device_ids", layers(), {"device_ids": [0]}),
        (ValueError, "bucket sizes", layers(), {"bucket_cap_mb": -1}),
        (RuntimeError, "no parameter", nn.ReLU(), {}),
        (RuntimeError, "uninitialized", nn.LazyLinear(2), {}),
        (NotImplementedError, "weight is on meta", nn.Linear(2, 2, device="meta"), {}),
    ]:
        with pytest.raises(error, match=message):
            DDP(model, **options)


def check_buffers(rank):
    for options, at_start, later in [
        ({}, True, True),
        ({"broadcast_buffers": False}, False, False),
        ({"forward_sync_buffers": False}, True, False),
        ({"init_sync": False}, False, True),
    ]:
        model = nn.BatchNorm1d(4)
        model.register_buffer("mask", steppe.tensor([rank == 0]).expand(5))
        model.register_buffer("large", steppe.full((200, 100), rank + 0.0).t())
        wrapped = DDP(model, **options)
        assert agree(model.buffers()) == at_start
        model.large += rank
        (wrapped(steppe.randn(3, 4)) * wrapped(steppe.randn(3, 4))).sum().backward()
        with steppe.inference_mode():
            wrapped.eval()(steppe.randn(3, 4))
            if rank == 0:  # only the first such call broadcasts
                wrapped(steppe.randn(3, 4))
        assert agree(model.buffers()) == later


def check_ignored_names(rank):
    model = nn.Sequential(nn.Linear(4, 4 + rank), nn.Linear(4 + rank, 2), nn.BatchNorm1d(2))
    names = ["0.weight", "0.bias", "1.weight", "2.running_mean"]
    DDP._set_params_and_buffers_to_ignore_for_model(model, names)
    model[2].running_mean += rank
    DDP(model.eval())(steppe.randn(3, 4)).square().sum().backward()
    assert agree([model[1].bias.grad, model[2].weight.grad])
    assert model[0].weight.grad is not None and not agree([model[2].running_mean])


class Skipping(nn.Sequential):
    def forward(self, x, depth):
        for layer in list(self)[:depth]:
            x = layer(x)
        return x * 2


def check_unused_parameters(rank):
    x = steppe.ones(2, 4, requires_grad=True)
    model = DDP(Skipping(*layers()), bucket_cap_mb=0)
    for depth, message in [(1, "2.weight got no gradient on 1 of"), (0, "0.weight .* on 1 of")]:
        with pytest.raises(RuntimeError, match=f"{message}.*find_unused_parameters"):
            model(x, depth if rank == 1 else 3).sum().backward()
    model = DDP(Skipping(*layers()), bucket_cap_mb=0, find_unused_parameters=True)
    with model.no_sync():
        model(x, 1 if rank == 1 else 0).sum().backward()
    model(x, 0).sum().backward()
    assert_close(model.module[0].bias.grad, steppe.full((4,), 4 / RANKS))
    assert model.module[2].bias.grad is None


def check_an_error_in_backward(rank):
    def fail(gradient):
        raise KeyError("the cause")

    for failing in ({1}, {0, 1, 2}):
        for views, cap in ((False, 0), (True, 2e-5)):
            model = DDP(layers(), bucket_cap_mb=cap, gradient_as_bucket_view=views)
            x = steppe.randn(2, 4)
            hook = model.module[0].weight.register_hook(fail if rank in failing else lambda g: g)
            message = "the cause" if rank in failing else "failed on 1 of the 3 ranks"
            with pytest.raises((KeyError, RuntimeError), match=message):
                model(x).sum().backward()
            hook.remove()
            model.zero_grad()
            model(x).sum().backward()
            assert agree(grads(model))
            assert_close(model.module[2].bias.grad, steppe.full((4,), 2.0))


def check_buckets_are_averaged_during_backward(rank):
    def stall(gradient):  # as a long kernel does, with no call of MPI
        while not model.reducer._works[0]._done:
            time.sleep(0.001)
        seen.append(model.module[2].bias.grad.tolist())

    model, seen = DDP(layers(), bucket_cap_mb=0), []
    output = model(steppe.randn(2, 4))
    model.module[0].weight.register_hook(stall)
    (output.sum() * rank).backward()
    assert seen == [[2.0] * 4]


def check_gradients_keep_their_identity(rank):
    for views in (False, True):
        model = DDP(layers(), gradient_as_bucket_view=views)
        model(steppe.randn(2, 4)).sum().backward()
        before = grads(model)
        model(steppe.randn(2, 4)).sum().backward()
        assert all(a is b for a, b in zip(before, grads(model))) and agree(before)
        assert len({g.untyped_storage().data_ptr() for g in before}) == (1 if views else 4)


def check_autocast_and_narrow_dtypes(rank):
    for dtype in (steppe.float32, steppe.bfloat16, steppe.float16):
        model, x = DDP(layers().to(dtype)), steppe.randn(8, 4).to(dtype)
        twin = copy.deepcopy(model.module)
        for each in (model, twin):
            with steppe.autocast("cpu", enabled=dtype == steppe.float32):
                each(x).float().square().mean().backward()
        assert agree(grads(model))
        for got, own in zip(grads(model), grads(twin)):
            parts = steppe.tensor(everyones(own.tolist()), dtype=steppe.float64)
            assert got.dtype == dtype
            assert (got - parts.mean(0)).abs().max() <= 2 * steppe.finfo(
                dtype
            ).eps * parts.abs().max()


def check_create_graph(rank):
    model = DDP(layers())
    model(steppe.randn(2, 4)).square().sum().backward(create_graph=True)
    assert agree(grads(model)) and all(grad.requires_grad for grad in grads(model))


def check_a_compiled_step_keeps_its_collectives(rank):
    model = DDP(nn.Sequential(layers(), nn.SyncBatchNorm(4)))

    @steppe.compile
    def step(x):
        model.zero_grad()
        model(x).sin().sum().backward()

    inside = DDP(steppe.compile(nn.SyncBatchNorm(4)), broadcast_buffers=False)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(5):
            step(steppe.randn(2 + rank, 4))
            inside(steppe.randn(2, 4)).sin().sum().backward()
            EARLY(steppe.randn(2, 4))
            assert agree([*grads(model), *grads(inside), *inside.buffers(), *EARLY.buffers()])


def check_two_models_in_one_pass(rank):
    first, second = DDP(layers()), DDP(layers())
    if rank == 1:
        first, second = second, first
    first(second(steppe.randn(2, 4))).sum().backward()
    assert agree(grads(first if rank == 1 else second) + grads(second if rank == 1 else first))


def check_two_models_that_share_a_layer(rank):
    for views, width in ((False, 2**16), (True, 2**16), (True, 4)):
        shared = nn.Linear(4, width)
        models = [
            DDP(nn.Sequential(shared, nn.Linear(width, 1)), gradient_as_bucket_view=views)
            for _ in range(2)
        ]
        x = steppe.arange(RANKS * 4.0).view(RANKS, 4)
        total = sum(model.module(x) for model in models).mean()
        (expected,) = steppe.autograd.grad(total, shared.weight)
        for _ in range(3):
            shared.zero_grad(set_to_none=False)
            sum(model(x[rank]) for model in models).backward()
            assert_close(shared.weight.grad, expected)


def check_two_models_that_checkpoint_a_shared_layer(rank):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return self[1](steppe.utils.checkpoint.checkpoint(self[0], x, use_reentrant=True))

    for views, width in ((False, 2**16), (True, 2**16), (True, 4)):
        shared = nn.Linear(4, width)
        models = [
            DDP(Checkpointed(shared, nn.Linear(width, 1)), gradient_as_bucket_view=views)
            for _ in range(2)
        ]
        x = steppe.arange(RANKS * 4.0).view(RANKS, 4).requires_grad_()
        total = sum(model.module[1](shared(x)) for model in models).mean()
        (expected,) = steppe.autograd.grad(total, shared.weight)
        for _ in range(3):
            shared.zero_grad()
            sum(model(x[rank]) for model in models).backward()
            assert_close(shared.weight.grad, expected)


def check_parameters_that_come_after_wrapping(rank):
    for change in (
        lambda module: module.load_state_dict(copy.deepcopy(module.state_dict()), assign=True),
        lambda module: module.append(nn.Linear(4, 4)),
    ):
        model = DDP(layers(), find_unused_parameters=True)
        change(model.module)
        with pytest.raises(RuntimeError, match=r"\d.weight was added or replaced"):
            model(steppe.randn(2, 4))
        DDP(model.module)(steppe.randn(2, 4)).sum().backward()
        assert agree(grads(model))


def check_a_rank_that_skips_a_backward_pass(rank):
    group = dist.new_group()
    loss = DDP(layers(), process_group=group)(steppe.randn(2, 4)).sum()
    with pytest.raises(dist.DistBackendError, match="wait for each other"):
        dist.barrier(group) if rank == 1 else loss.backward()


def check_slow_ranks_are_no_deadlock(rank):
    model, brief = DDP(layers()), dist.new_group(timeout=timedelta(seconds=0.2))
    with mock.patch.object(dist._ending, "SECONDS_UNTIL_STUCK", 0):
        if rank == 0:  # nor is a wait that was given up
            with pytest.raises(dist.DistBackendError, match="timed out"):
                dist.barrier(brief)
        dist.all_reduce(steppe.ones(1), async_op=True).wait(timedelta(minutes=2))
        time.sleep(0.2)
        for late in range(RANKS):
            time.sleep(0.15 * (rank == late))
            model(steppe.randn(2, 4)).sum().backward()
            time.sleep(0.15 * (rank != late))
            assert agree(grads(model))


def check_groups(rank):
    group = dist.new_group([1, 2])
    if rank == 0:
        with pytest.raises(ValueError, match="not in process_group"):
            DDP(layers(), process_group=group)
        everyones(None)
        return
    model = nn.Sequential(nn.Linear(4, 4), nn.SyncBatchNorm(4, process_group=group))
    nn.init.constant_(model[0].bias, rank)
    wrapped = DDP(model, process_group=group)
    wrapped(steppe.randn(2, 4)).sin().sum().backward()
    assert model[0].bias.tolist() == [1] * 4
    _, one, two = everyones([t.tolist() for t in (*grads(model), *model.buffers())])
    assert one == two
    assert copy.deepcopy(DDP(layers(), process_group=group)).process_group is group
    with pytest.raises(RuntimeError, match="default process group"):
        pickle.dumps(wrapped)


def check_copies(rank):
    model = DDP(layers())
    model(steppe.randn(2, 4)).sum().backward()
    assert list(model.state_dict())[:2] == ["module.0.weight", "module.0.bias"]
    if rank == 0:  # no other rank need take part
        copy.deepcopy(model)
    twin = pickle.loads(pickle.dumps(model))
    twin.zero_grad()
    twin(steppe.randn(2, 4)).sum().backward()
    assert agree(grads(twin))
    bare = twin.module
    twin(steppe.randn(2, 4))
    del twin
    gc.collect()
    bare(steppe.randn(2, 4)).sum().backward()
    assert not agree(grads(bare))


def check_sampler(rank):
    shares = everyones(list(DistributedSampler(range(9), seed=3)))
    assert sorted(index for share in shares for index in share) == list(range(9))


def check_sync_batch_norm(rank):
    for sizes, shape, dtype, offset, tolerance, options in [
        ((1, 5, 2), (3,), steppe.float64, 1e6, 1e-8, {}),
        ((0, 4, 1), (3, 2, 5), steppe.float32, 0, 1e-5, {"momentum": None}),
        ((3, 0, 2), (3, 50), steppe.float32, 100, 1e-4, {"affine": False}),
        ((2, 2, 0), (3, 4), steppe.bfloat16, 1, 2**-7, {"track_running_stats": False}),
        ((0, 0, 0), (3, 4), steppe.float32, 0, 0, {}),
    ]:
        steppe.manual_seed(1)
        whole = (steppe.randn(sum(sizes), *shape).double() + offset).to(dtype)
        slope = steppe.randn(whole.shape).to(dtype)
        kind = nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d
        plain = kind(3, **options)
        for parameter in plain.parameters():
            nn.init.uniform_(parameter, 0.5, 1)
        spread = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
        spread.to(steppe.promote_types(dtype, steppe.float32))
        x, part = whole.double().detach(), whole.split(sizes)[rank].clone()
        expected, got = plain.double()(x.requires_grad_()), spread(part.requires_grad_())
        expected.backward(slope.double())
        got.backward(slope.split(sizes)[rank])
        for grad in grads(spread):
            dist.all_reduce(grad)
        assert got.dtype == dtype and agree(spread.buffers())
        pairs = [(got, expected.split(sizes)[rank]), (part.grad, x.grad.split(sizes)[rank])]
        pairs += [*zip(grads(spread), grads(plain)), *zip(spread.buffers(), plain.buffers())]
        for ours, theirs in pairs:
            assert_close(ours, theirs, rtol=tolerance, atol=tolerance, check_dtype=False)
    with pytest.raises(ValueError, match="more than 1 value"):
        nn.SyncBatchNorm(3)(steppe.ones(int(rank == 0), 3))
    if rank == 0:
        nn.SyncBatchNorm(3).eval()(steppe.ones(1, 3))


CHECKS = {name: check for name, check in globals().items() if name.startswith("check_")}

if __name__ == "__main__":
    for _ in range(4):
        EARLY(steppe.randn(2, 4))
    dist.init_process_group("gloo")
    for name, check in CHECKS.items():
        steppe.manual_seed(dist.get_rank())
        check(dist.get_rank())
        dist.barrier()
        if dist.get_rank() == 0:
            print(name, flush=True)
    dist.destroy_process_group()
