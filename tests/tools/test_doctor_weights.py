"""`steppe doctor weights`, on files that PyTorch, NumPy and safetensors wrote."""

import json
import os
import subprocess
import sys
import zipfile
from html.parser import HTMLParser

import numpy as np
import pytest
import safetensors.torch
import torch

from steppe.doctor._command import main
from steppe.doctor._weights import examine_weights
from support.compiling import each

COUNTS = {"values": 12, "subnormal": 3, "tiny": 2, "nan": 1, "infinite": 2}


def awkward(dtype=torch.float32):
    info = torch.finfo(dtype)
    root = info.tiny**0.5
    subnormal = [info.tiny / 2, -info.tiny / 4, info.tiny * info.eps]
    values = [*subnormal, info.tiny, -root / 2, root, 0.0, -0.0, 1.5, "nan", "inf", "-inf"]
    return (
        torch.tensor([float(value) for value in values], dtype=torch.float64).to(dtype).view(3, 4)
    )


def save_numpy(write, convert=lambda array: array):
    def save(named, path):
        with open(path, "wb") as file:
            write(file, **{name: convert(value.numpy()) for name, value in named.items()})

    return save


def load_numpy(path):
    loaded = np.load(path)
    named = {"w": loaded} if isinstance(loaded, np.ndarray) else loaded
    return {k: torch.from_numpy(v.astype(v.dtype.newbyteorder("="))) for k, v in named.items()}


def save_without_checksums(named, path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(named, path)
    finally:
        torch.serialization.set_crc32_options(True)


def save_one(file, w, **others):
    np.save(file, w)


FORMATS = {
    "safetensors": (safetensors.torch.save_file, safetensors.torch.load_file),
    "torch": (torch.save, lambda path: torch.load(path, mmap=True)),
    "torch without checksums": (save_without_checksums, torch.load),
    "old torch": (
        lambda x, p: torch.save(x, p, _use_new_zipfile_serialization=False),
        lambda path: torch.load(path, weights_only=False),
    ),
    "npy": (save_numpy(save_one), load_numpy),
    "big-endian npy": (save_numpy(save_one, lambda a: a.astype(">f4", order="F")), load_numpy),
    "npz": (save_numpy(np.savez), load_numpy),
    "compressed npz": (save_numpy(np.savez_compressed), load_numpy),
}


def doctor(capsys, *arguments):
    status = main(["weights", *map(str, arguments)])
    return status, *capsys.readouterr()


def census(capsys, path):
    tensors = json.loads(doctor(capsys, path, "--json")[1])["tensors"]
    return {tensor["name"]: {key: tensor[key] for key in COUNTS} for tensor in tensors}


@each(FORMATS)
def test_counts_and_a_fixed_copy(entry, tmp_path, capsys):
    save, load = entry
    source, fixed = tmp_path / "source", tmp_path / "fixed"
    save({"steps": torch.arange(5), "w": awkward(), "clean": torch.ones(7)}, source)
    original = source.read_bytes()
    assert COUNTS in census(capsys, source).values()
    assert doctor(capsys, source, "--fix", fixed)[0] == 1 and source.read_bytes() == original

    want = awkward().view(torch.int32).view(-1)
    want[:3] &= -(2**31)
    assert load(fixed)["w"].contiguous().view(torch.int32).view(-1).tolist() == want.tolist()
    assert load(fixed).keys() == load(source).keys()
    if save is not FORMATS["compressed npz"][0]:
        changed = sum(a != b for a, b in zip(original, fixed.read_bytes(), strict=True))
        assert 3 <= changed <= 3 + 8  # three bytes of values, and a checksum in two places
    if zipfile.is_zipfile(fixed) and save is not save_without_checksums:
        assert zipfile.ZipFile(fixed).testzip() is None


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_each_dtype_has_its_own_threshold(dtype, tmp_path, capsys):
    torch.save({"w": awkward(dtype)}, tmp_path / "file")
    tiny = 0 if dtype == torch.float16 else 2
    assert census(capsys, tmp_path / "file") == {"w": COUNTS | {"tiny": tiny}}


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_any_pickle_is_listed_and_none_is_run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flat = torch.cat([torch.ones(12), awkward().view(-1)]).view(6, 4)
    model = torch.nn.Sequential(torch.nn.Linear(4, 3, bias=False))
    model[0].weight.data = awkward()
    pair = torch.view_as_complex(awkward().view(6, 2))
    views = [flat[:3], flat[3:], flat[:, 0]]
    torch.save({"model": model, "views": views, "pair": pair, "trap": Trap()}, "file")
    found = census(capsys, "file")
    assert found["model.0.weight"] == found["views.1"] == found["pair"] == COUNTS
    assert (found["views.0"]["subnormal"], found["views.2"]["subnormal"]) == (0, 1)
    assert not os.path.exists("ran")


def test_a_clean_file_and_what_is_not_examined(tmp_path, capsys):
    named = {"w": torch.ones(3), "none": torch.ones(0, 2), "q": torch.ones(2).to(torch.float8_e5m2)}
    for save in (torch.save, safetensors.torch.save_file):
        save(named, tmp_path / "file")
        status, text, _ = doctor(capsys, tmp_path / "file")
        assert status == 0 and "No findings" in text and "not examined: 1," in text


@pytest.mark.parametrize("zipped", [True, False])
def test_arrays_inside_a_pickle_are_not_passed_as_clean(zipped, tmp_path):
    named = {"w": torch.ones(3), "mean": awkward().numpy()}
    torch.save(named, tmp_path / "file", _use_new_zipfile_serialization=zipped)
    report = examine_weights(tmp_path / "file", penalty=lambda: 1)
    assert report.figures["skipped"] == ["mean"] and "NumPy" in report.notes[-1]


def test_shared_values_count_once_and_others_not_at_all(tmp_path):
    tied, column = awkward(), awkward()[:, :1].expand(3, 50)
    torch.save({"a": tied, "b": tied.detach(), "column": column}, tmp_path / "file")
    report = examine_weights(tmp_path / "file", tmp_path / "copy", penalty=lambda: 1)
    assert [tensor["subnormal"] for tensor in report.figures["tensors"]] == [3, 3, 1]
    assert "with 4 subnormal values" in report.notes[-1]


def test_the_penalty_of_this_cpu_is_put_in_words(tmp_path):
    np.save(path := tmp_path / "file.npy", np.ones(3))
    assert "40.0x as long" in examine_weights(path, penalty=lambda: 40).notes[1]
    assert "no penalty" in (note := examine_weights(path, penalty=lambda: 1.04).notes[1])
    assert "Others may" in note


@each(FORMATS)
def test_a_cut_file_is_an_error_and_gives_no_copy(entry, tmp_path, capsys):
    entry[0]({"w": awkward()}, tmp_path / "file")
    whole = (tmp_path / "file").read_bytes()
    for length in (0, 5, 20, len(whole) // 2, len(whole) - 30):
        (tmp_path / "file").write_bytes(whole[:length])
        status, _, error = doctor(capsys, tmp_path / "file", "--fix", tmp_path / "copy")
        assert status == 2 and str(tmp_path / "file") in error
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("shape", ["[1]", "[3]", '["x", 2]', "[-1, -2]", "[2"])
def test_a_damaged_safetensors_header(shape, tmp_path, capsys):
    header = f'{{"w": {{"dtype": "F32", "shape": {shape}, "data_offsets": [0, 8]}}}}'.encode()
    (tmp_path / "file").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    status, _, error = doctor(capsys, tmp_path / "file")
    assert status == 2 and "it is damaged" in error


def test_a_wrong_checksum_is_not_repaired_away(tmp_path, capsys):
    torch.save({"w": awkward()}, path := tmp_path / "file")
    path.write_bytes(path.read_bytes().replace(np.float32(1.5).tobytes(), bytes(4)))
    status, _, error = doctor(capsys, path, "--fix", tmp_path / "copy")
    assert status == 2 and "checksum" in error


@pytest.mark.parametrize("option", ["--fix", "--html"])
def test_the_source_is_never_the_output(option, tmp_path, capsys):
    torch.save({"w": awkward()}, path := tmp_path / "file")
    before = path.read_bytes()
    (tmp_path / "link").symlink_to(path)
    for output in (path, tmp_path / "link", tmp_path / "missing" / "out", tmp_path):
        assert doctor(capsys, path, option, output)[0] == 2
    assert path.read_bytes() == before


def test_names_stay_text(tmp_path, capsys):
    name = '<script>alert(1)</script>"[red]\x1b[2J'
    safetensors.torch.save_file({name: awkward()}, path := tmp_path / "<img src=x>")
    _, text, _ = doctor(capsys, path, "--html", tmp_path / "page.html")
    assert "[red]\\x1b[2J" in text and "\x1b" not in text
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((tmp_path / "page.html").read_text())
    assert not {"script", "img", "link"} & set(tags)
    assert any(text.startswith('<script>alert(1)</script>"') for text in texts)


def test_it_needs_no_pytorch(tmp_path):
    torch.save({"w": awkward()}, tmp_path / "file")
    script = (
        "import sys; sys.modules['torch'] = None; from steppe.__main__ import main; exit(main())"
    )
    command = [sys.executable, "-c", script, "doctor", "weights", tmp_path / "file"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1 and "3 of 12 values" in run.stdout
