"""Tensors over Python's buffers, and the older ways to make and resize one."""

import array
import pickle

import numpy as np
import pytest

import steppe


def test_frombuffer_shares_the_bytes():
    memory = array.array("i", [1, 2, 3, 4])
    x = steppe.frombuffer(memory, dtype=steppe.int32, count=2, offset=4)
    x += 10
    assert memory.tolist() == [1, 12, 13, 4]
    with pytest.raises(BufferError):
        memory.append(5)


def test_frombuffer_reads_unaligned_and_read_only_bytes():
    data = b"\0" + np.float32([1.5, -2]).tobytes()
    assert steppe.frombuffer(data, dtype=steppe.float32, offset=1).tolist() == [1.5, -2]
    with pytest.raises(RuntimeError, match="read-only"):
        steppe.frombuffer(data, dtype=steppe.uint8).zero_()


@pytest.mark.parametrize("options", [{}, {"count": 0}, {"count": 3}, {"offset": 9}, {"offset": -1}])
def test_frombuffer_refuses_what_does_not_fit(options):
    with pytest.raises(ValueError, match="frombuffer"):
        steppe.frombuffer(bytearray(9), dtype=steppe.float32, **options)


def test_asarray_shares_unless_it_must_copy():
    source = np.zeros(3)
    steppe.asarray(source).add_(1)
    steppe.asarray(source, copy=True).add_(1)
    steppe.asarray(source, dtype=steppe.float32).add_(1)
    assert source.tolist() == [1, 1, 1]
    assert steppe.asarray(bytearray([1, 2]), dtype=steppe.uint8).tolist() == [1, 2]
    assert steppe.asarray([1.0], requires_grad=True).requires_grad
    for data, dtype in (([1, 2], None), (source, steppe.int64)):
        with pytest.raises(ValueError, match="copy is False"):
            steppe.asarray(data, dtype=dtype, copy=False)


def test_new_takes_sizes_or_data():
    x = steppe.ones(1, dtype=steppe.int16)
    assert (x.new().shape, x.new(2, 3).shape, x.new(x.shape).shape) == ((0,), (2, 3), (1,))
    assert x.new([2, 3]).tolist() == [2, 3]
    assert x.new(2).dtype == x.new([2]).dtype == steppe.int16


def test_resize_keeps_the_elements_in_memory():
    x = steppe.arange(6)
    assert x.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    assert x.resize_(1000)[:6].tolist() == list(range(6))
    for fixed in (steppe.from_numpy(np.zeros(2)), steppe.ones(2, requires_grad=True)):
        with pytest.raises(RuntimeError, match="resize_"):
            fixed.resize_(3)


def test_descriptions():
    x = steppe.zeros(2, layout=steppe.strided)
    assert pickle.loads(pickle.dumps(x.layout)) is steppe.strided
    assert x.is_signed() and x.is_same_size(x + 1) and not x[0].is_nonzero()
    assert steppe.can_cast(steppe.int64, steppe.half) and not steppe.can_cast(x.dtype, steppe.int8)
    assert x.apply_(lambda element: element + 2).tolist() == [2, 2]


def test_geometric_has_its_mean():
    steppe.manual_seed(0)
    draws = steppe.empty(100_000, dtype=steppe.int64).geometric_(0.2)
    assert draws.min() == 1
    assert abs(draws.double().mean() - 5) < 0.06


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
@pytest.mark.parametrize("start", range(9))
def test_a_slice_of_a_file_is_viewed_from_any_byte(start, dtype, tmp_path):
    values = np.arange(6).astype(dtype)
    (tmp_path / "file").write_bytes(bytes(start) + values.tobytes())
    storage = steppe.UntypedStorage.from_file(tmp_path / "file", nbytes=start + values.nbytes)
    data = steppe.asarray(storage[start:], dtype=steppe.uint8)
    result = data.view(2, -1).view(getattr(steppe, dtype))
    assert result.tolist() == values.reshape(2, 3).tolist()
    assert (result.data_ptr() == data.data_ptr()) == (start % values.itemsize == 0)
    with pytest.raises(RuntimeError, match="aligned"):
        data[1 : 1 + values.itemsize].view(result.dtype)


def test_a_view_of_unaligned_memory_is_never_a_copy():
    storage = steppe.zeros(17, dtype=steppe.uint8).untyped_storage()
    for data in (memoryview(bytearray(17))[1:], storage[1:]):
        with pytest.raises(RuntimeError, match="aligned"):
            steppe.asarray(data, dtype=steppe.uint8).view(steppe.float32)
