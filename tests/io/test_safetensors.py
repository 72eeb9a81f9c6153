"""Safetensors, beside the reference package."""

import json
import random

import pytest
import safetensors.torch as reference
import torch
from safetensors import SafetensorError, safe_open

import steppe
from steppe import safetensors
from support.file_samples import LFS_POINTER, assert_same, damaged, every_dtype


def assembled(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="F32", shape=(1,), offsets=(0, 4), **more):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets, **more}


def sample(lib):
    return every_dtype(lib) | {"0-d": lib.tensor(1.5), 'é "\\\n\0': lib.zeros(0, 2)}


def test_files_pass_both_ways(tmp_path):
    path, metadata = tmp_path / "a", {"format": "pt", "é\n": '"{'}
    safetensors.save_file(sample(steppe), path, metadata)
    assert path.read_bytes() == safetensors.save(sample(steppe), metadata)
    assert_same(reference.load_file(path), sample(steppe))
    with safe_open(path, "pt") as file:
        assert file.metadata() == metadata
    reference.save_file(sample(torch), path, metadata)
    for loaded in (
        safetensors.load_file(path),
        safetensors.load(path.read_bytes()),
        steppe.load(path),
    ):
        assert_same(loaded, sample(torch))
    assert safetensors.load_metadata(path) == metadata
    assert reference.load(safetensors.save({})) == safetensors.load(reference.save({})) == {}


def test_views_are_saved_by_value():
    base = steppe.arange(12.0, requires_grad=True).view(3, 4)
    views = {"base": base, "t": base.t(), "part": base[1:, ::2], "wide": base[0, 1].expand(3)}
    loaded = reference.load(safetensors.save(views))
    assert {k: v.tolist() for k, v in loaded.items()} == {k: v.tolist() for k, v in views.items()}


def test_unusual_but_valid_files():
    header = {
        "b": entry("I16", [1], [2, 4], future={"shape": [[-1.5, None], "x"]}),
        "__metadata__": None,
        "a": entry("BOOL", [2], [0, 2]),
    }
    loaded = safetensors.load(assembled(header, b"\0\7\1\1"))
    assert loaded["a"].sum().item() == 1
    assert loaded["b"].tolist() == [257]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\1\0", "truncated"),
        (LFS_POINTER, "Git LFS"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"PK\3\4" + bytes(range(1, 30)), "steppe.load"),
        (b"\xff" * 20, "past the limit"),
        (assembled({"a": entry()})[:20], "truncated"),
        (assembled({"a": entry("U8", [2**50], [0, 2**50])}), "truncated"),
        (assembled({"a": entry()}, bytes(5)), "too long"),
        (assembled({"a": entry(), "b": entry()}, bytes(8)), "starts at byte 0"),
        (assembled({"a": entry(offsets=[4, 8])}, bytes(8)), "starts at byte 4"),
        (assembled({"a": entry(shape=[2])}, bytes(4)), "span 4 bytes"),
        (assembled({"a": entry(offsets=[4, 0])}, bytes(4)), "span -4 bytes"),
        (assembled({"a": entry(shape=[2**40, 2**40])}), "overflows"),
        (assembled({"a": entry(shape=[-1])}), "invalid shape"),
        (assembled({"a": entry(shape=[[1]])}), "invalid shape"),
        (assembled({"a": entry(shape=[1] * 33)}), "more than 32"),
        (assembled({"a": entry("F8_E4M3")}, bytes(4)), "F8_E4M3"),
        (assembled({"a": {"dtype": "F32"}}), "needs a dtype, a shape"),
        (assembled({"__metadata__": {"a": 1}}), "not a string"),
        (assembled(b'{"__metadata__":{},"__metadata__":{}}'), "twice"),
        (assembled([]), "not a JSON object"),
        (assembled(b'{"\xff":1}'), "not valid JSON"),
        (assembled(b'{"a":{"x":' + b"[" * 100_000), "nesting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, data, cause):
    (tmp_path / "bad.bin").write_bytes(data)
    with pytest.raises(RuntimeError, match=f"(?s)bad.bin': .*{cause}"):
        safetensors.load_file(tmp_path / "bad.bin")


@pytest.mark.parametrize(
    ("tensors", "metadata"),
    [
        ([], None),
        ({"a": 1}, None),
        ({1: steppe.ones(1)}, None),
        ({"__metadata__": steppe.ones(1)}, None),
        ({}, {"a": 1}),
    ],
)
def test_bad_arguments(tensors, metadata):
    with pytest.raises(ValueError, match="safetensors: "):
        safetensors.save(tensors, metadata)


def test_fuzzing_agrees_with_the_reference():
    whole = safetensors.save(
        {"a": steppe.arange(6).view(2, 3), "b": steppe.ones(3).byte()}, {"k": "v"}
    )
    rng, accepted = random.Random(0), 0
    for _ in range(4000):
        data = damaged(whole, rng, b'0123456789[]{}",:-e ')
        try:
            theirs = reference.load(data)
        except SafetensorError:
            theirs = None
        if theirs is None or any("uint64" in str(tensor.dtype) for tensor in theirs.values()):
            with pytest.raises(RuntimeError, match="safetensors: cannot load the bytes"):
                safetensors.load(data)
        else:
            assert_same(safetensors.load(data), theirs)
            accepted += 1
    assert accepted > 100
