"""`load(mmap=True)`."""

import functools
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import steppe
from support.file_samples import assert_same

SAVERS = {
    "ours": (steppe, steppe.save),
    "zip": (torch, torch.save),
    "older": (torch, functools.partial(torch.save, _use_new_zipfile_serialization=False)),
    "safetensors": (torch, safetensors.torch.save_file),
}


def sample(t):
    return {
        "bytes": t.arange(201).to(t.uint8),
        "doubles": t.arange(6.0, dtype=t.float64).view(2, 3),
        "empty": t.ones(0, 2),
        "flags": t.tensor([True, False, True]),
        "half": t.tensor(1.5, dtype=t.bfloat16),
        "large": t.arange(100_000.0),
    }


def is_mapped(tensor, path):
    with open("/proc/self/maps") as lines:
        spans = [line.split()[0].split("-") for line in lines if str(path) in line]
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in spans)


@pytest.mark.parametrize("kind", SAVERS)
def test_tensors_lie_in_the_file_and_writes_stay_out_of_it(tmp_path, kind):
    library, save = SAVERS[kind]
    save(sample(library), path := tmp_path / "a")
    original, loaded = path.read_bytes(), steppe.load(path, mmap=True)
    assert_same(dict(sorted(loaded.items())), sample(steppe))
    assert is_mapped(loaded["bytes"], path) and (
        kind == "older" or is_mapped(loaded["large"], path)
    )
    assert all(tensor.data_ptr() % tensor.itemsize == 0 for tensor in loaded.values())
    for tensor in loaded.values():
        tensor.zero_()
    assert path.read_bytes() == original and not loaded["large"].any()
    del loaded, tensor
    with open("/proc/self/maps") as lines:
        assert str(path) not in lines.read()


def test_each_storage_stands_alone_and_its_views_stay_shared(tmp_path):
    base = steppe.arange(6.0)
    steppe.save([base, base[2:], steppe.ones(100_000)], path := tmp_path / "a")
    whole, part, other = steppe.load(path, mmap=True)
    part.zero_()
    assert whole.tolist() == [0, 1, 0, 0, 0, 0]
    loss = whole.requires_grad_().square().sum()
    other.zero_()
    loss.backward()
    steppe.save(whole, tmp_path / "b")
    assert os.path.getsize(tmp_path / "b") < 2000


@pytest.mark.parametrize("save", [steppe.save, steppe.safetensors.save_file])
@pytest.mark.parametrize("linked", [False, True])
def test_a_save_to_the_mapped_file_leaves_its_tensors(tmp_path, save, linked):
    steppe.save(sample(steppe), path := tmp_path / "a")
    if linked:
        (tmp_path / "b").hardlink_to(path)
    loaded = steppe.load(path, mmap=True)
    loaded["large"][0] = 7
    save({"small": loaded["doubles"]}, path)
    want = sample(steppe)
    want["large"][0] = 7
    assert_same(loaded, want)
    assert_same(steppe.load(path, mmap=True), {"small": want["doubles"]})


@pytest.mark.parametrize("kind", SAVERS)
def test_a_cut_file_is_an_error(tmp_path, kind):
    library, save = SAVERS[kind]
    save(sample(library), path := tmp_path / "a")
    for length in (path.stat().st_size - 30, 5000, 20, 0):
        os.truncate(path, length)
        with pytest.raises(RuntimeError, match=r"truncated|empty"):
            steppe.load(path, mmap=True)


def test_a_dtype_that_steppe_lacks_is_named(tmp_path):
    safetensors.torch.save_file({"q": torch.ones(2).to(torch.float8_e5m2)}, path := tmp_path / "a")
    with pytest.raises(RuntimeError, match="'q' has dtype F8_E5M2, which steppe lacks"):
        steppe.load(path, mmap=True)


def test_unaligned_weights_are_not_held_twice_and_keep_their_writes(tmp_path):
    def resident_file_bytes():
        return int(Path("/proc/self/statm").read_text().split()[2]) * os.sysconf("SC_PAGESIZE")

    values = np.arange(5 << 20, dtype="int32")
    (tmp_path / "odd").write_bytes(b"x" + values.tobytes())
    storage = steppe.UntypedStorage.from_file(tmp_path / "odd", nbytes=1 + values.nbytes)
    data = steppe.asarray(storage[1:], dtype=steppe.uint8)
    before = resident_file_bytes()
    copy = data.view(steppe.int32)
    assert resident_file_bytes() - before < values.nbytes / 2
    np.testing.assert_array_equal(copy.numpy(), values)

    data[400_000:400_004] = 255
    values[100_000] = -1
    for _ in range(2):
        np.testing.assert_array_equal(data.view(steppe.int32).numpy(), values)
