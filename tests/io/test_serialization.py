"""`save`, `load` and pickling, beside PyTorch."""

import collections
import copy
import gzip
import io
import os
import pickle
import pickletools
import random
import resource
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

import steppe
from steppe.serialization import get_safe_globals, safe_globals
from support.file_samples import LFS_POINTER, assert_same, damaged, every_dtype

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older"])
SAVERS = pytest.mark.parametrize("save", [steppe.save, steppe.safetensors.save_file])


def checkpoint(lib):
    base = lib.arange(24.0).view(4, 6)
    tagged, noted = lib.ones(2), lib.nn.Parameter(lib.ones(2), requires_grad=False)
    tagged.tag, noted.note = "a", [1]
    return {
        "dtypes": collections.OrderedDict(every_dtype(lib)),
        "views": (base, base.t(), base[1:, ::2], base[2, 3].expand(2, 2), base[4:]),
        "odd": [lib.tensor(2.0, requires_grad=True), lib.zeros(0, 3), lib.zeros(0).long()],
        "classes": [lib.nn.Parameter(lib.ones(3)), tagged, noted],
        "values": [lib.float16, lib.device("cuda:1"), lib.Size([2, 3])],
        7: [
            None,
            True,
            2**80,
            -1.5,
            1j,
            "é",
            b"\xff",
            bytearray(b"a"),
            {3},
            collections.Counter("aa"),
        ],
    }


def saved(lib, obj, zipped=True, **options):
    stream = io.BytesIO()
    lib.save(obj, stream, _use_new_zipfile_serialization=zipped, **options)
    return stream.getvalue()


def loaded(data, *args, **options):
    return steppe.load(io.BytesIO(data), *args, **options)


def rezipped(data, change=None, method=zipfile.ZIP_STORED):
    """The archive, with functions applied to some records. None removes one."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(stream, "w", method) as new:
        for name in old.namelist():
            content = (change or {}).get(name.partition("/")[2], bytes)(old.read(name))
            if content is not None:
                new.writestr(name, content)
    return stream.getvalue()


def with_pickle(change, obj=None):
    return rezipped(saved(steppe, steppe.ones(3) if obj is None else obj), {"data.pkl": change})


def assert_views_share(result):
    base, transposed, *_ = result["views"]
    base[0, 1] = -1
    assert transposed[1, 0].item() == -1


@FORMATS
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("weights_only", [None, False])
def test_reads_what_pytorch_saves(zipped, protocol, weights_only):
    data = saved(torch, checkpoint(torch), zipped, pickle_protocol=protocol)
    result = loaded(data, weights_only=weights_only)
    assert_same(result, checkpoint(torch))
    assert_views_share(result)


@pytest.mark.parametrize("mmap", [False, True])
def test_pytorch_reads_what_we_save(tmp_path, mmap):
    steppe.save(checkpoint(steppe), tmp_path / "a.pt")
    older = saved(steppe, checkpoint(steppe), zipped=False)
    assert_same(torch.load(io.BytesIO(older), weights_only=False), checkpoint(steppe))
    for lib in (torch, steppe):
        result = lib.load(tmp_path / "a.pt", weights_only=True, mmap=mmap)
        assert_same(result, checkpoint(steppe))
        assert_views_share(result)
        assert lib is steppe or all(t.data_ptr() % 64 == 0 for t in result["dtypes"].values())


def test_files_in_other_dress(tmp_path):
    values = torch.arange(5.0)
    data = saved(torch, values)
    swapped = {
        "byteorder": lambda _: b"big",
        "data/0": lambda _: values.numpy().byteswap().tobytes(),
    }
    for variant in (rezipped(data, method=zipfile.ZIP_DEFLATED), rezipped(data, swapped)):
        assert_same(loaded(variant), values)
    with gzip.open(io.BytesIO(gzip.compress(data))) as source:
        assert_same(steppe.load(source), values)
    assert_same(loaded(saved(torch, values._neg_view())), -values)
    reader, writer = os.pipe()
    with open(reader, "rb") as source:
        with open(writer, "wb") as target:
            steppe.save(steppe.arange(5.0), target)
        assert_same(steppe.load(source), values)
    two = io.BytesIO(saved(torch, values, False) + saved(torch, [values * 2], False))
    assert_same([steppe.load(two), steppe.load(two)], [values, [values * 2]])


def test_map_location():
    data = with_pickle(lambda text: text.replace(b"\3\0\0\0cpu", b"\5\0\0\0mps:0"))
    with pytest.raises(RuntimeError, match=r"mps:0.*map_location='cpu'"):
        loaded(data)
    for place in ("cpu", steppe.device("cpu"), {"mps:0": "cpu"}, lambda storage, _: storage):
        assert_same(loaded(data, place), torch.ones(3))


def network(lib):
    layers = lib.nn
    return layers.Sequential(
        layers.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"),
        layers.BatchNorm2d(3),
        layers.PReLU(),
        layers.MaxPool2d(2),
        layers.LPPool2d(2, 1),
        layers.Flatten(),
        layers.Linear(12, 2),
    )


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_training_resumes_exactly(name):
    def start(lib):
        model = network(lib)
        options = {"momentum": 0.9} if name == "SGD" else {}
        return model, getattr(lib.optim, name)(model.parameters(), lr=0.01, **options)

    def train(model, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            model(steppe.randn(4, 2, 4, 4)).square().sum().backward()
            optimizer.step()
        return model.state_dict()

    def resume(lib, data):
        model, optimizer = start(lib)
        state = lib.load(io.BytesIO(data), weights_only=True)
        model.load_state_dict(state[0])
        optimizer.load_state_dict(state[1])
        return model, optimizer

    first = start(steppe)
    train(*first)
    data, random_state = (
        saved(steppe, [part.state_dict() for part in first]),
        steppe.get_rng_state(),
    )
    expected = train(*first)
    through_pytorch = saved(torch, [part.state_dict() for part in resume(torch, data)])
    for source in (data, through_pytorch):
        second = resume(steppe, source)
        steppe.set_rng_state(random_state)
        assert_same(train(*second), expected)


@pytest.mark.parametrize(("lib", "zipped"), [(steppe, True), (torch, True), (torch, False)])
def test_a_whole_module_needs_permission(lib, zipped):
    model, images = network(lib).eval(), np.random.default_rng(0).random((2, 2, 4, 4), np.float32)
    data = saved(lib, model, zipped)
    with pytest.raises(pickle.UnpicklingError, match=r"Sequential.*safe_globals"):
        loaded(data)
    with safe_globals(type(module) for module in network(steppe).modules()):
        allowed = loaded(data)
    assert get_safe_globals() == []
    for result in (allowed, loaded(data, weights_only=False)):
        assert result[0].weight is next(result.parameters())
        got, expected = result(steppe.tensor(images)), model(lib.tensor(images))
        np.testing.assert_allclose(got.tolist(), expected.tolist(), atol=1e-5)


@FORMATS
def test_numpy_values_need_permission(zipped):
    data = saved(torch, [np.float64(0.5), torch.ones(1)], zipped)
    with pytest.raises(pickle.UnpicklingError, match="numpy"):
        loaded(data)
    with safe_globals([np.float64().__reduce__()[0], np.dtype, np.dtypes.Float64DType]):
        assert loaded(data)[0] == 0.5


@FORMATS
def test_no_code_runs(tmp_path, zipped):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        loaded(saved(torch, Maker(), zipped))
    assert not (tmp_path / "made").exists()


def raw(program):
    return with_pickle(lambda _: program)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: LFS_POINTER, "Git LFS"),
        (lambda: pickle.dumps({}), "not in torch.save's formats"),
        (lambda: saved(steppe, steppe.ones(99))[:-30], "truncated"),
        (lambda: saved(torch, torch.ones(99), False)[:-1], "truncated"),
        (lambda: saved(torch, torch.ones(99), False)[:200], "truncated"),
        (lambda: saved(steppe, steppe.ones(1)).replace(b"\x80\x3f", b"\x81\x3f"), "checksum"),
        (lambda: rezipped(saved(steppe, steppe.ones(1)), {"data/0": lambda _: None}), "no record"),
        (lambda: rezipped(saved(steppe, 1), {"data.pkl": lambda _: None}), "no data.pkl"),
        (lambda: with_pickle(lambda p: p.replace(b"K\3t", b"\x8a\6\0\0\0\0\0\1t")), "has 12 bytes"),
        (lambda: with_pickle(lambda p: p.replace(b"K\3\x85", b"K\4\x85")), "does not fit"),
        (lambda: with_pickle(lambda p: p.replace(b"K\1\x85", b"J\xff\xff\xff\xff\x85")), "not fit"),
        (lambda: saved(torch, torch.ones(1, dtype=torch.float8_e5m2)), "float8"),
        (lambda: saved(torch, torch.ones(1).to_sparse()), "sparse"),
        (lambda: raw(b"N" + b"\x85" * 100_000 + b"."), "nesting"),
        (lambda: raw(b"]" * 300 + b"a" * 299 + b"."), "nesting"),
        (lambda: raw(b"}N" + b"2\x86" * 60 + b"Ns."), "tuple is past the limit"),
        (lambda: raw(b"\x8e" + (2**50).to_bytes(8, "little")), "ends too soon"),
        (lambda: raw(b"cbuiltins\nbytearray\nJ\0\0\0\x7f\x85R."), "malformed"),
        (lambda: raw(b"ctorch\nTensor\nJ\0\0\0\x7f\x85R."), "calls a"),
        (lambda: raw(b"ctorch\nTensor\n}b."), "sets the state"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, make, cause):
    (tmp_path / "bad.pt").write_bytes(make())
    with pytest.raises(RuntimeError, match=f"bad.pt': .*{cause}"):
        steppe.load(tmp_path / "bad.pt")


@FORMATS
def test_the_limit_on_a_pickles_size(monkeypatch, zipped):
    monkeypatch.setattr("steppe.serialization._interpreter.MAX_PICKLE_BYTES", 1000)
    data = saved(torch, "a" * 1000, zipped)
    with pytest.raises(RuntimeError, match="past the limit of 1000 bytes"):
        loaded(data)
    assert loaded(data, weights_only=False) == "a" * 1000


@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")
@pytest.mark.parametrize("target", ["archive", "pickle", "older"])
def test_fuzzing(target):
    base = torch.arange(6.0)
    obj = collections.OrderedDict(
        a=base[1::2], b=torch.nn.Parameter(base), c=[torch.Size([1]), {2}]
    )
    whole = saved(torch, obj, target != "older")
    opcodes = bytes(ord(opcode.code) for opcode in pickletools.opcodes)
    rng, refused = random.Random(0), 0
    for _ in range(700):
        if target == "pickle":
            data = rezipped(whole, {"data.pkl": lambda text: damaged(text, rng, opcodes)})
        else:
            data = damaged(whole, rng, opcodes)
        try:
            result = loaded(data)
        except RuntimeError as error:
            assert str(error).startswith("load: cannot load the stream: ")
            refused += 1
        else:
            if target == "archive":  # which has checksums
                assert_same(result, obj)
    assert 100 < refused < 700


@SAVERS
def test_a_full_disk_leaves_the_old_file(tmp_path, save):
    path = tmp_path / "weights"
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match="weights"):
            save({"a": steppe.ones(100_000)}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["weights"]


@SAVERS
def test_saving_keeps_links_and_modes(tmp_path, save):
    real, link = tmp_path / "real", tmp_path / "link"
    link.symlink_to("real")
    save({}, link)
    real.chmod(0o660)
    save({"a": steppe.ones(1)}, link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o660
    assert list(steppe.load(real)) == ["a"]
    with pytest.raises(FileNotFoundError, match="absent/a"):
        save({}, tmp_path / "absent" / "a")
    with pytest.raises(IsADirectoryError):
        save({}, tmp_path)


MEASURE_LOADING = """
import sys, steppe
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
load, before = steppe.load, peak()
for path in sys.argv[1:]:
    assert load(path)["a"][-1].item() == 1
assert "torch" not in sys.modules
print(peak() - before)
"""


def test_loading_needs_one_copy_and_no_pytorch(tmp_path):
    weights = torch.ones(8_000_000)
    torch.save({"a": weights}, tmp_path / "zip")
    torch.save({"a": weights}, tmp_path / "older", _use_new_zipfile_serialization=False)
    (tmp_path / "safe").write_bytes(steppe.safetensors.save({"a": steppe.from_dlpack(weights)}))
    command = [sys.executable, "-c", MEASURE_LOADING, *tmp_path.iterdir()]
    assert int(subprocess.check_output(command)) < 1.3 * weights.nbytes


def through_pickle(protocol):
    return lambda obj: pickle.loads(pickle.dumps(obj, protocol))


COPIERS = pytest.mark.parametrize("copier", [copy.deepcopy, through_pickle(2), through_pickle(5)])


@COPIERS
def test_copies_of_values(copier):
    original = checkpoint(steppe)
    result = copier(original)
    if copier is copy.deepcopy:
        assert_same(result, original)
        assert_views_share(copier(original))
    assert [t.tolist() for t in result.pop("views")] == [t.tolist() for t in original.pop("views")]
    assert_same(result, original)
    result["dtypes"]["int8"].zero_()
    assert original["dtypes"]["int8"].any()
    image = steppe.randn(2, 3, 4, 5).to(memory_format=steppe.channels_last)
    assert_same(copier(image[1:]), image[1:])
    generator = steppe.Generator().manual_seed(5)
    assert_same(steppe.rand(3, generator=copier(generator)), steppe.rand(3, generator=generator))


@COPIERS
def test_copies_of_a_model_with_its_optimizer(copier):
    model, images = network(steppe), steppe.randn(4, 2, 4, 4)
    model.tied = model[0].weight
    pair = model, steppe.optim.Adam(model.parameters())

    def step(model, optimizer):
        optimizer.zero_grad()
        model(images).sum().backward()
        optimizer.step()
        return model.state_dict()

    step(*pair)
    copied = copier(pair)
    assert copied[0].tied is copied[0][0].weight
    assert_same(step(*copied), step(*pair))


def test_a_pickled_row_leaves_its_table_behind():
    assert len(pickle.dumps(steppe.zeros(1000, 1000)[5, ::10])) < 1000
