"""The safetensors package and huggingface_hub's saving, on files that both libraries read."""

import json
import os
import struct

import pytest
import safetensors
import safetensors.torch as st
import torch
from huggingface_hub import load_torch_model, save_torch_state_dict

from packages.oracle import assert_agrees, normal, seeded

pytestmark = pytest.mark.quick
DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64
    complex64""".split()


def samples():
    named = {name: (normal(3, 5).abs() * 9).to(getattr(torch, name)) for name in DTYPES}
    return named | {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}


def write(path):
    st.save_file(samples(), path, {"format": "pt"})
    return st.save(samples())


def read(path, backend="mmap"):
    with safetensors.safe_open(path, framework="pt", backend=backend) as file:
        whole = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        parts = [
            [part[1:], part[:, 1:3], part[1], part[..., -1], part[...], part.get_dtype()]
            for part in map(file.get_slice, DTYPES)
        ]
        metadata = file.metadata()
    with open(path, "rb") as file:
        unpacked = st.load(file.read())
    sums = [whole[name] + whole[name] for name in ("int64", "float32", "float64", "bfloat16")]
    return whole, parts, metadata, unpacked, st.load_file(path, backend=backend), sums


def test_files_are_the_same():
    assert_agrees(write, "a.safetensors")


@pytest.mark.parametrize("backend", ["mmap", "pread"])
@pytest.mark.parametrize("shift", [0, 1, 2, 4])
def test_reading_at_any_alignment(shift, backend):
    write("a.safetensors")
    with open("a.safetensors", "r+b") as file:
        header = file.read(struct.unpack("<Q", file.read(8))[0]) + b" " * shift
        data = file.read()
        file.seek(0)
        file.write(struct.pack("<Q", len(header)) + header + data)
    assert_agrees(read, "a.safetensors", backend, tolerance=0)


def tied():
    model = torch.nn.Sequential(torch.nn.Embedding(6, 4), torch.nn.Linear(4, 6))
    model[1].weight = model[0].weight
    return model


def tied_weights():
    with pytest.raises(RuntimeError, match="share memory"):
        st.save_file(tied().state_dict(), "a.safetensors")
    st.save_model(seeded(tied()), "a.safetensors")
    model = tied()
    report = st.load_model(model, "a.safetensors")
    halves = dict(zip("ab", normal(4, 2).chunk(2)))
    assert st.storage_ptr(halves["a"]) == st.storage_ptr(halves["b"]) != st.storage_ptr(normal(1))
    sizes = st.storage_size(halves["b"])
    return (
        model.state_dict(),
        report,
        st.load_file("a.safetensors"),
        st.load(st.save(halves)),
        sizes,
    )


def test_tied_weights():
    assert_agrees(tied_weights, tolerance=0)


def shards(safe):
    os.makedirs("model", exist_ok=True)
    save_torch_state_dict(
        seeded(tied()).state_dict(), "model", max_shard_size=100, safe_serialization=safe
    )
    model = tied()
    load_torch_model(model, "model", safe=safe)
    (index,) = [name for name in os.listdir("model") if name.endswith(".json")]
    with open(f"model/{index}") as file:
        return model.state_dict(), json.load(file)


@pytest.mark.parametrize("safe", [True, False])
def test_the_hubs_shards(safe):
    assert_agrees(shards, safe, tolerance=0)


def test_a_mapped_file_and_its_tensors_are_independent():
    st.save_file({"w": torch.ones(100_000), "v": torch.ones(100_000)}, "a.safetensors")
    loaded = st.load_file("a.safetensors")
    with open("/proc/self/maps") as maps:
        assert os.path.abspath("a.safetensors") in maps.read()
    loaded["w"] += 1
    assert st.load_file("a.safetensors")["w"].max() == 1
    for save in st.save_file, torch.save:
        loaded = st.load_file("a.safetensors")
        save({"w": loaded["w"][:10], "v": loaded["v"][:10]}, "a.safetensors")
        assert all(each.min() == 1 for each in loaded.values())
