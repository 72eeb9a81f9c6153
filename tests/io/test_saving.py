"""A save reaches every place that PyTorch's does, and a failed one leaves a whole file."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import steppe
from support.file_samples import assert_same

SAVERS = pytest.mark.parametrize("save", [steppe.save, steppe.safetensors.save_file])
FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "older"])
AS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="needs to act as another user")
NOBODY = 65534


def weights(size):
    return {"a": steppe.arange(float(size))}


@pytest.fixture
def folder():
    """One that any user may reach."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        yield Path(name)


@contextlib.contextmanager
def unprivileged():
    is_root = os.geteuid() == 0
    os.seteuid(NOBODY if is_root else os.geteuid())
    try:
        yield
    finally:
        os.seteuid(0 if is_root else os.geteuid())


@SAVERS
def test_a_file_that_is_open_for_writing_gets_each_save(tmp_path, save):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        for size in (500_000, 3, 90):
            save(weights(size), file.name)
            file.seek(0)
            assert_same(steppe.load(io.BytesIO(file.read())), weights(size))
        assert os.listdir(tmp_path) == [os.path.basename(file.name)]


def test_a_childs_saves_reach_its_parents_open_file(tmp_path):
    code = "import steppe, sys; steppe.save(1, sys.argv[1]); steppe.save(2, sys.argv[1])"
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        subprocess.run([sys.executable, "-c", code, file.name], check=True)
        assert steppe.load(file) == 2


@SAVERS
def test_a_reader_keeps_the_old_file(tmp_path, save):
    save(weights(5), path := tmp_path / "a")
    with open(path, "rb") as reader:
        save(weights(2), path)
        assert_same([steppe.load(reader), steppe.load(path)], [weights(5), weights(2)])


@SAVERS
def test_hard_links_stay_one_file(tmp_path, save):
    save(weights(500), first := tmp_path / "first")
    (second := tmp_path / "second").hardlink_to(first)
    save(weights(2), second)
    assert first.samefile(second) and first.stat().st_nlink == 2
    assert_same(steppe.load(first), weights(2))


@SAVERS
def test_descriptors_pipes_and_devices_by_name(tmp_path, save):
    with tempfile.TemporaryFile(dir=tmp_path) as nameless:
        save(weights(3), f"/dev/fd/{nameless.fileno()}")
        assert_same(steppe.load(nameless), weights(3))
    assert os.listdir(tmp_path) == []
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=save, args=(weights(100_000), pipe))
    writer.start()
    assert_same(steppe.load(pipe), weights(100_000))
    writer.join()
    save(weights(3), os.devnull)


@SAVERS
def test_a_writable_file_in_a_read_only_folder(folder, save):
    save(weights(500), path := folder / "a")
    path.chmod(0o666)
    folder.chmod(0o555)
    with unprivileged():
        save(weights(2), path)
        with pytest.raises(PermissionError, match="new"):
            save(weights(2), folder / "new")
    folder.chmod(0o777)
    assert_same(steppe.load(path), weights(2))


@SAVERS
@AS_ROOT
@pytest.mark.parametrize("folder_mode", [0o777, 0o1777])
@pytest.mark.parametrize("saver", [contextlib.nullcontext, unprivileged])
def test_the_owner_and_the_mode_are_kept(folder, save, saver, folder_mode):
    folder.chmod(folder_mode)
    save(weights(5), path := folder / "a")
    os.chown(path, 1234, 4321)
    path.chmod(0o2666)
    with saver():
        save(weights(2), path)
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 4321, 0o666)
    assert_same(steppe.load(path), weights(2))
    assert os.listdir(folder) == ["a"]


def test_extended_attributes_are_kept(tmp_path):
    steppe.save(1, path := tmp_path / "a")
    try:
        os.setxattr(path, "user.origin", b"run 3")
    except OSError:
        pytest.skip("this file system has none")
    steppe.save(2, path)
    assert os.getxattr(path, "user.origin") == b"run 3"


@SAVERS
def test_a_failure_leaves_a_linked_file_as_it_was(tmp_path, save):
    (path := tmp_path / "a").write_bytes(b"old")
    (tmp_path / "b").hardlink_to(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save(weights(100_000), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"old" and sorted(os.listdir(tmp_path)) == ["a", "b"]


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_process_killed_while_it_overwrites_leaves_a_whole_file(tmp_path):
    size = 4_000_000
    steppe.save(steppe.zeros(size), path := tmp_path / "a")
    (tmp_path / "b").hardlink_to(path)
    new, inode = steppe.ones(size), path.stat().st_ino
    if (child := os.fork()) == 0:
        try:
            while True:
                steppe.save(new, path)
        finally:
            os._exit(1)
    deadline = time.monotonic() + 60
    while path.stat().st_ino == inode and time.monotonic() < deadline:
        time.sleep(0.0005)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    assert steppe.equal(steppe.load(path), new)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        "steppe.save(weights, 'a')",
        "steppe.safetensors.save_file(weights, 'a')",
        "steppe.hub.download_url_to_file('data:,' + 'x' * 9000, 'a', progress=False)",
    ],
    ids=["save", "safetensors", "hub"],
)
def test_a_process_killed_while_it_writes_leaves_nothing(tmp_path, call, exists):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no nameless files")
    if exists:
        (tmp_path / "a").write_bytes(b"old")
    program = f"""
import resource, signal, steppe
weights = {{"a": steppe.ones(9000)}}
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
{call}
"""
    killed = subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path, check=False)
    assert killed.returncode == -signal.SIGXFSZ
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"] * exists


@FORMATS
@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed_streams(tmp_path, module, zipped):
    with module.open(tmp_path / "a", "wb") as file:
        steppe.save(weights(9), file, _use_new_zipfile_serialization=zipped)
    with module.open(tmp_path / "a") as file:
        assert_same(steppe.load(file), weights(9))
        file.seek(0)
        assert_same(torch.load(io.BytesIO(file.read()), weights_only=zipped), weights(9))


@FORMATS
def test_saves_appended_to_one_file_load_in_turn(tmp_path, zipped):
    (path := tmp_path / "a").write_bytes(b"header")
    starts = []
    for size in (3, 900, 5):
        starts.append(path.stat().st_size)
        with open(path, "ab") as file:
            steppe.save(weights(size), file, _use_new_zipfile_serialization=zipped)
    with open(path, "rb") as file:
        assert file.read(6) == b"header"
        assert_same([steppe.load(file) for _ in starts], [weights(3), weights(900), weights(5)])
    stream = io.BytesIO(path.read_bytes())
    stream.seek(starts[-1])
    assert_same(torch.load(stream, weights_only=zipped), weights(5))


def test_a_save_between_other_data():
    stream = io.BytesIO()
    for zipped in (True, False):
        stream.write(b"label")
        steppe.save(weights(4), stream, _use_new_zipfile_serialization=zipped)
    stream.seek(0)
    for _ in range(2):
        assert stream.read(5) == b"label"
        assert_same(steppe.load(stream), weights(4))


def test_overwrites_of_one_file_take_turns(tmp_path):
    steppe.save(0, path := tmp_path / "a")
    (tmp_path / "b").hardlink_to(path)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: steppe.save(weights(1_000_000 * n), tmp_path / "a"), (3, 2, 1)))
    for name in "ab":
        result = steppe.load(tmp_path / name)
        assert_same(result, weights(len(result["a"])))


@FORMATS
def test_writers_that_take_a_part_or_return_nothing(zipped):
    class Trickle(io.RawIOBase):
        def write(self, data):
            return taken.write(data[:7])

    class Bare:
        def write(self, data):
            taken.write(data)

    for writer in (Trickle(), Bare()):
        taken = io.BytesIO()
        steppe.save(weights(50), writer, _use_new_zipfile_serialization=zipped)
        assert_same(steppe.load(io.BytesIO(taken.getvalue())), weights(50))
