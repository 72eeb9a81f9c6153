"""Storages, `set_`, mapped files and shared memory."""

import copy
import gc
import os
import pickle

import numpy as np
import pytest
import torch

import steppe
from steppe import UntypedStorage, nn

# Each is run on both libraries, with `x` a 2 x 3 tensor of int16 and `s` its untyped storage.
PROGRAMS = [
    "s.nbytes(), s.size(), len(s), s.element_size(), s.device, s.is_shared(), list(s), s[2], s[-2]",
    "s.data_ptr() == x.data_ptr(), x[1].untyped_storage() is s, s._cdata == s.clone()._cdata",
    "x.data.untyped_storage()._cdata == s._cdata, L.is_storage(s), L.is_storage(x)",
    "s[2:6].tolist(), s[2:6].data_ptr() - s.data_ptr(), s[8:99].size()",
    "s[2:6].fill_(1).size(), x",
    "s.__setitem__(0, 9), s.__setitem__(slice(4, 6), 0), x",
    "s.copy_(L.UntypedStorage(list(range(12)))).size(), x",
    "s.clone().fill_(0).size(), copy.copy(s).fill_(0).size(), x, s.cpu() is s, s.new().size()",
    "s.resize_(40).size(), s.data_ptr() == x.data_ptr(), x, x.storage().size()",
    "L.UntypedStorage().size(), L.UntypedStorage(5).size(), L.UntypedStorage().data_ptr()",
    "L.UntypedStorage([1, 2]), x.storage(), L.UntypedStorage(3, device='meta')",
    "L.asarray(s[2:6], dtype=L.uint8).view(L.int16), L.asarray(s, dtype=L.int32).add_(1), x",
    "L.ByteStorage.from_buffer(b'abc').tolist(), L.ByteTensor(L.ByteStorage.from_buffer(b'abc'))",
    "L.ShortStorage.from_buffer(b'abcdef', 'big', 2, 2).tolist()",
    "L.UntypedStorage.from_buffer(b'abcd', dtype=L.int16, byte_order='little').tolist()",
    "(t := x.storage()).size(), t.nbytes(), t.dtype, t[4], t.untyped() is s, t.fill_(3).size(), x",
    "isinstance(x.storage(), L.ShortStorage), isinstance(x.storage(), L.FloatStorage)",
    "L.FloatStorage([1, 2]).tolist(), L.LongStorage(3).nbytes(), L.DoubleStorage().dtype",
    "x.new(x.storage()).add_(1), x, x.new(x._typed_storage()._new_shared(4)).is_shared()",
    "x.new().set_(s), x.new().set_(s, 1, (2, 2), (1, 2)), x.new().set_(x.storage(), 2, (2, 2))",
    "(y := x.new().set_(x.T)), y.is_set_to(x.T), y.is_set_to(x), y.zero_(), x",
    "x.new().set_(x[1], 1, (2,), (1,)), x.set_(), x.untyped_storage().nbytes()",
    "x.new().set_(s, 4, (5,), (1,)).fill_(7), x, s.nbytes()",
    "(v := x[1]).share_memory_() is v, x.is_shared(), s.is_shared(), x.add_(1), v",
    "(c := copy.deepcopy([s, x]))[0].fill_(0).size(), c[1], x",
    "pickle.loads(pickle.dumps(x.storage())).tolist()",
]


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("program", PROGRAMS)
def test_agrees_with_pytorch(program):
    def run(library):
        x = library.arange(6, dtype=library.int16).view(2, 3)
        names = {"L": library, "x": x, "s": x.untyped_storage(), "copy": copy, "pickle": pickle}
        return " ".join(repr(eval(program, names)).replace(library.__name__, "").split())

    assert run(steppe) == run(torch)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("s.resize_(4)", "cannot shrink"),
        ("s.resize_(-1)", "cannot shrink"),
        ("s[:4].resize_(8)", "cannot resize"),
        ("s.share_memory_().resize_(99)", "cannot resize"),
        ("s[::2]", "step of 1"),
        ("s[16]", "out of"),
        ("s.copy_(s[1:])", "expected 16 bytes"),
        ("s.copy_(x)", "expected a storage"),
        ("x.set_(s[1:])", "not aligned"),
        ("x.set_(s[:8], 0, (3,), (1,))", "cannot resize"),
        ("x.set_(s, -1, (1,), (1,))", "does not fit"),
        ("x.set_(s, 0, (2,), (-1,))", "does not fit"),
        ("x.set_(s, 1)", "need a size"),
        ("x.set_(x.long())", "expected a source of steppe.float32"),
        ("x.set_(x.long().storage())", "expected a storage of steppe.float32"),
        ("x.set_(x.to('meta'))", "on cpu"),
        ("x.set_([1])", "a tensor or a storage"),
        ("x.requires_grad_().set_()", "no_grad"),
        ("steppe.asarray(s[:6])", "whole number"),
        ("s.to(device='meta')._share_fd_cpu_()", "only CPU"),
        ("s._new_shared_fd_cpu(s._share_fd_cpu_()[0], 17)", "at least 17 bytes"),
        ("s._new_shared_fd_cpu(-1, 1)", "Bad file descriptor"),
        ("s.from_buffer(b'ab', dtype=steppe.int16)", "byte_order"),
    ],
)
def test_refusals(program, message):
    x = steppe.zeros(4)
    with pytest.raises((RuntimeError, TypeError, ValueError, IndexError), match=message):
        eval(program, {"steppe": steppe, "x": x, "s": x.untyped_storage()})


@pytest.mark.parametrize("size", [0, 4, 100_000])
@pytest.mark.parametrize(
    "move", [UntypedStorage.share_memory_, lambda s: s.resize_(2 * len(s) + 4).resize_(1 << 20)]
)
def test_views_follow_a_move(size, move):
    x = steppe.arange(float(size), requires_grad=True)
    views, total = [x.detach(), x.data, x.detach()[1:]], (x * x).sum()
    move(x.data.untyped_storage())
    total.backward()
    assert steppe.equal(x.grad, 2 * steppe.arange(float(size)))
    x.detach().fill_(5)
    assert all((view == 5).all() for view in views)


@pytest.mark.parametrize("size", [4, 100_000])
@pytest.mark.parametrize(
    "export",
    [
        steppe.Tensor.numpy,
        np.from_dlpack,
        lambda x: steppe.asarray(x.untyped_storage()[:], dtype=x.dtype),
    ],
)
def test_exports_keep_the_old_values(size, export):
    x = steppe.ones(size)
    exported = export(x)
    x.share_memory_().zero_()
    del x
    gc.collect()
    reused = [steppe.zeros(size) for _ in range(4)]
    assert exported.sum() == size and not any(block.any() for block in reused)


def in_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
        finally:
            os._exit(0)
    os.waitpid(child, 0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_compiled_model_sees_another_process_write():
    model, x = nn.Linear(256, 256).requires_grad_(False), steppe.ones(64, 256)
    compiled = steppe.compile(model)
    for _ in range(4):
        before = compiled(x)
    assert model.share_memory() is model and model.weight.is_shared()
    for _ in range(4):
        assert steppe.allclose(compiled(x), before, atol=1e-5)
    in_child(lambda: model.weight.zero_())
    assert steppe.equal(compiled(x), model.bias.expand(64, 256))


def test_compiled_training_follows_a_move_between_its_passes():
    model, x = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 64)), steppe.ones(64, 64)
    twin = copy.deepcopy(model)
    for module, call in (model, steppe.compile(model)), (twin, twin):
        optimizer, own = steppe.optim.Adam(module.parameters()), x.clone()
        for step in range(10):
            optimizer.zero_grad()
            output = call(own)
            if step == 5 and module is model:
                model.share_memory(), own.share_memory_(), output.share_memory_()
            output.square().mean().backward()
            optimizer.step()
    for ours, eager in zip(model.parameters(), twin.parameters()):
        assert ours.is_shared() and steppe.allclose(ours, eager, atol=1e-5)


def open_files():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


def test_a_descriptor_rebuilds_the_storage_and_is_closed_with_it():
    before = open_files()
    storage = steppe.arange(4, dtype=steppe.uint8).untyped_storage()
    descriptor, nbytes = storage._share_fd_cpu_()
    assert UntypedStorage._new_shared_fd_cpu(descriptor, nbytes).data_ptr() == storage.data_ptr()
    kept = os.dup(descriptor)
    del storage
    rebuilt = UntypedStorage._new_shared_fd_cpu(kept, nbytes)
    os.close(kept)
    assert rebuilt.is_shared() and rebuilt.tolist() == [0, 1, 2, 3]
    del rebuilt
    assert open_files() == before


def test_mapping_a_file(tmp_path):
    path = tmp_path / "values"
    shared = steppe.from_file(path, shared=True, size=4, dtype=steppe.int32)
    shared.copy_(steppe.arange(4))
    assert shared.is_shared() and np.fromfile(path, np.int32).tolist() == [0, 1, 2, 3]
    private = steppe.from_file(str(path), size=3, dtype=steppe.int32)
    assert private.add_(1).tolist() == [1, 2, 3] and not private.is_shared()
    assert shared.tolist() == [0, 1, 2, 3]
    tail = UntypedStorage.from_file(path, False, 16)[8:]
    assert steppe.asarray(tail, dtype=steppe.int32).tolist() == [2, 3]
    assert pickle.loads(pickle.dumps(tail)).tolist() == tail.tolist()
    with pytest.raises(RuntimeError, match="expected 17 bytes"):
        UntypedStorage.from_file(path, False, 17)
    with pytest.raises(FileNotFoundError):
        UntypedStorage.from_file(tmp_path / "absent", False, 1)
