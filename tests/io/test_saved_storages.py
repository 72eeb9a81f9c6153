"""Storages and the meta device in files, beside PyTorch."""

import argparse
import io

import pytest
import torch

import steppe
from support.file_samples import assert_same, every_dtype

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older"])
PAIRS = pytest.mark.parametrize(
    ("writer", "reader"),
    [(steppe, steppe), (steppe, torch), (torch, steppe)],
    ids=lambda library: library.__name__,
)
pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")


def saved(library, value, zipped=True):
    stream = io.BytesIO()
    library.save(value, stream, _use_new_zipfile_serialization=zipped)
    stream.seek(0)
    return stream


@PAIRS
@FORMATS
def test_a_storage_stays_shared_with_its_tensors(writer, reader, zipped):
    tensor = writer.arange(4.0)
    stream = saved(writer, [tensor.storage(), tensor[2:]], zipped)
    typed, view = reader.load(stream, weights_only=zipped)
    view += 10
    assert isinstance(typed, reader.TypedStorage) and typed.dtype == reader.float32
    assert typed.tolist() == [0, 1, 12, 13]


@PAIRS
def test_an_untyped_storage_comes_back_as_bytes(writer, reader):
    loaded = reader.load(saved(writer, writer.UntypedStorage([1, 2, 255])))
    assert loaded.tolist() == [1, 2, 255] and loaded.dtype == reader.uint8


@PAIRS
def test_meta_tensors(writer, reader):
    layer = writer.nn.Linear(3, 2, device="meta", dtype=writer.float16)
    weight, flipped = reader.load(saved(writer, [layer.weight, layer.weight.detach().t()]))
    assert isinstance(weight, reader.nn.Parameter) and weight.is_meta and weight.requires_grad
    assert (flipped.shape, flipped.stride(), flipped.dtype) == ((3, 2), (1, 3), reader.float16)


@pytest.mark.parametrize("place", ["meta", steppe.device("meta"), {"cpu": "meta"}], ids=str)
@pytest.mark.parametrize("form", ["zip", "older", "safetensors"])
def test_loading_to_meta_reads_no_data(place, form):
    class Counted(io.BytesIO):
        def readinto(self, target):
            assert len(target) < 100_000
            return super().readinto(target)

        def read(self, count=-1):
            data = super().read(count)
            assert len(data) < 100_000
            return data

    state = {"w": steppe.ones(1000, 100).double()}
    if form == "safetensors":
        data = steppe.safetensors.save(state)
    else:
        data = saved(torch, {"w": torch.ones(1000, 100).double()}, form == "zip").read()
    loaded = steppe.load(Counted(data), map_location=place)["w"]
    assert loaded.is_meta and loaded.shape == (1000, 100) and loaded.dtype == steppe.float64


def test_the_default_device_does_not_move_what_is_loaded():
    stream = saved(steppe, steppe.ones(2))
    with steppe.device("meta"):
        assert steppe.load(stream).tolist() == [1, 1]


def test_map_location_may_give_a_storage():
    def place(data, _):
        return steppe.UntypedStorage(data.nbytes).fill_(0)

    assert steppe.load(saved(steppe, steppe.ones(2)), place).tolist() == [0, 0]


def test_the_names_that_loading_would_refuse():
    value = {"a": argparse.Namespace(x=torch.ones(1)), "b": torch.nn.ReLU()}
    find = steppe.serialization.get_unsafe_globals_in_checkpoint
    expected = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(saved(torch, value)))
    assert find(saved(torch, value)) == expected and len(expected) == 2
    with steppe.serialization.safe_globals([argparse.Namespace, steppe.nn.ReLU]):
        assert find(saved(torch, value)) == []


def test_public_layers_are_defined_where_pytorch_defines_them():
    """`save` counts on it under `steppe run`."""
    from steppe.serialization._pickler import _public_names

    for module, name in _public_names().values():
        if module.startswith("torch.nn.") and hasattr(torch.nn, name):
            assert getattr(torch.nn, name).__module__ == module, name


def test_safe_open(tmp_path):
    path, tensors = tmp_path / "a.safetensors", every_dtype(steppe)
    steppe.safetensors.save_file(tensors, path, {"format": "pt"})
    with steppe.safetensors.safe_open(path, framework="pt") as file:
        assert file.keys() == sorted(tensors) and file.metadata() == {"format": "pt"}
        assert_same({name: file.get_tensor(name) for name in tensors}, tensors)
        parts = [file.get_slice(name) for name in tensors]
    names = "BOOL U8 I8 I16 I32 I64 F16 BF16 F32 F64".split()
    assert [part.get_dtype() for part in parts] == names and parts[0].get_shape() == [2, 3]
    assert parts[-1][1, 1:].tolist() == [6, 7.5]
