"""Tensors from Python data, and memory shared with NumPy and PyTorch."""

import copy
import gc
import operator
import weakref

import numpy as np
import pytest
import torch

import steppe

NUMPY_DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("name", NUMPY_DTYPES)
def test_numpy_shares_strided_memory_both_ways(name):
    array = np.zeros((4, 6), name)[1:, ::2].T
    tensor = steppe.from_numpy(array)
    assert (tensor.dtype, tensor.stride()) == (getattr(steppe, name), (2, 6))
    tensor[2, 1] = 1
    for back in (tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor)):
        assert (back.dtype, back.strides, back[2, 1]) == (array.dtype, array.strides, 1)
        assert np.shares_memory(back, array)


@pytest.mark.parametrize("name", [*NUMPY_DTYPES, "bfloat16"])
def test_dlpack_shares_with_pytorch_both_ways(name):
    theirs = torch.zeros(3, 4, dtype=getattr(torch, name))[1:].t()
    ours = steppe.from_dlpack(theirs)
    ours[3, 1] = 1
    back = torch.from_dlpack(ours)
    assert (ours.dtype, theirs[3, 1].item()) == (getattr(steppe, name), 1)
    assert (back.data_ptr(), back.stride(), back.dtype) == (theirs.data_ptr(), (1, 4), theirs.dtype)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_empty_and_0d_tensors_cross_over(shape):
    assert steppe.from_numpy(np.ones(shape)).numpy().shape == shape
    assert torch.from_dlpack(steppe.from_dlpack(torch.ones(shape))).shape == shape


def test_memory_lives_as_long_as_its_last_user():
    array = np.arange(4.0)
    reference = weakref.ref(array)
    last = steppe.from_numpy(array)[1:].numpy()
    del array
    gc.collect()
    assert reference() is not None and last.tolist() == [1, 2, 3]
    del last
    assert reference() is None


@pytest.mark.parametrize("wrap", [steppe.from_numpy, steppe.from_dlpack])
def test_read_only_memory_is_never_written(wrap):
    tensor = wrap(np.frombuffer(bytes(16), np.float32))
    with pytest.raises(RuntimeError, match="read-only"):
        tensor[1:].add_(1)
    assert not tensor.numpy().flags.writeable
    assert (tensor + 1).tolist() == [1] * 4


@pytest.mark.parametrize(
    "array",
    [
        np.arange(3.0)[::-1],
        np.arange(3.0).astype(">f8"),
        np.frombuffer(bytes(1) + np.arange(3.0).tobytes(), offset=1),
        np.array([(1, 2.0), (3, 4.0)], "i1,f8")["f1"],
    ],
)
def test_what_cannot_be_viewed_is_refused_or_copied(array):
    with pytest.raises(ValueError, match=r"steppe\.tensor"):
        steppe.from_numpy(array)
    assert steppe.tensor(array).tolist() == array.tolist()


def test_two_tensors_on_one_array_are_seen_to_overlap():
    array = np.arange(100.0)
    steppe.from_numpy(array[1:]).add_(steppe.from_numpy(array[:-1]))
    assert array[1:].tolist() == list(range(1, 199, 2))


@pytest.mark.parametrize(
    "data",
    [
        1.5,
        True,
        2**62 + 1,
        [],
        [[], []],
        [[1, 2.5], (3, True)],
        [True, 2],
        range(3),
        np.float64(2),
        [np.float64(1), 2],
        [np.int16(1), np.uint8(2)],
        [[np.ones(2, np.float32)], [np.zeros(2, np.float32)]],
    ],
)
@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_tensor_reads_data_as_pytorch_does(data):
    ours, theirs = steppe.tensor(data), torch.tensor(data)
    assert (ours.tolist(), ours.shape) == (theirs.tolist(), tuple(theirs.shape))
    assert str(ours.dtype) == str(theirs.dtype).replace("torch", "steppe")


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_numbers_round_to_half_precision_as_in_pytorch(name):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=500) * 2.0 ** rng.integers(-30, 18, 500)).tolist()
    values += [0.0, 2049.0, 2051.0, 257.0, 65519.0, 65520.0, 2.0**-25, -np.inf]
    expected = torch.tensor(values, dtype=getattr(torch, name)).tolist()
    assert steppe.tensor(values, dtype=getattr(steppe, name)).tolist() == expected


def self_containing_list():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: steppe.tensor([[1], [1, 2]]), ValueError),
        (lambda: steppe.tensor([[1], 2]), TypeError),
        (lambda: steppe.tensor(["a"]), TypeError),
        (lambda: steppe.tensor(2**70), ValueError),
        (lambda: steppe.tensor(self_containing_list()), ValueError),
        (lambda: steppe.tensor([300], dtype=steppe.uint8), RuntimeError),
        (lambda: steppe.from_numpy([1.0]), TypeError),
        (lambda: steppe.from_numpy(np.zeros(2, np.clongdouble)), TypeError),
        (lambda: steppe.from_numpy(np.zeros(2, "datetime64[s]")), TypeError),
        (lambda: steppe.from_dlpack([1.0]), TypeError),
        (lambda: steppe.from_dlpack(torch.zeros(2, dtype=torch.float8_e5m2)), TypeError),
        (lambda: steppe.ones(1, requires_grad=True).numpy(), RuntimeError),
        (lambda: steppe.ones(1).bfloat16().numpy(), TypeError),
        (lambda: steppe.ones(1, device="gpu"), RuntimeError),
        (lambda: steppe.empty(2**40, 2**40), RuntimeError),
        (lambda: steppe.empty(2**62), RuntimeError),
        (lambda: steppe.empty(2**50), steppe.OutOfMemoryError),
        (lambda: steppe.ones([1] * 33), RuntimeError),
    ],
)
def test_bad_data_raises(call, error):
    with pytest.raises(error):
        call()


def test_arrays_and_numpy_scalars_are_operands():
    x = steppe.ones(2)
    for result in (x + np.ones(2, np.float32), np.ones(2, np.float32) + x, np.float64(2) * x):
        assert (type(result), result.dtype, result.tolist()) == (steppe.Tensor, x.dtype, [2, 2])


def test_python_protocols():
    x = steppe.tensor([[1, 2], [3, 4]])
    assert [row.tolist() for row in reversed(x)] == [[3, 4], [1, 2]]
    assert (len(x), 3 in x, "abc"[x[0, 0]], f"{x[1, 1] / 3:+.2f}") == (2, True, "b", "+1.33")
    assert (x.shape[1:].numel(), repr(x.shape)) == (2, "steppe.Size([2, 2])")
    assert copy.deepcopy([x.dtype, x.device]) == [steppe.int64, steppe.device("cpu")]


def test_deepcopy_is_independent():
    x = type("Subclass", (steppe.Tensor,), {})([1, 1]).requires_grad_()
    x.grad, x.note = steppe.ones(2), ["kept"]
    twin = copy.deepcopy(x)
    x.data.zero_(), x.grad.zero_(), x.note.clear()
    assert (type(twin), twin.requires_grad) == (type(x), True)
    assert (twin.tolist(), twin.grad.tolist(), twin.note) == ([1, 1], [1, 1], ["kept"])


@pytest.mark.parametrize("lend", [lambda x: steppe.from_numpy(x.numpy()), steppe.from_dlpack])
def test_a_long_chain_of_lenders_is_freed(lend):
    array = np.ones(1)
    first, tensor = weakref.ref(array), steppe.from_numpy(array)
    for _ in range(50_000):
        tensor = lend(tensor)
    del array
    assert first() is not None
    del tensor
    assert first() is None


@pytest.mark.parametrize("step", [1, 2, -1])
def test_a_copied_mask_takes_any_nonzero_byte_as_true(step):
    mask = np.arange(256, dtype="uint8").view("bool")[::step]
    assert steppe.tensor(mask).sum().item() == len(mask) - 1
    assert steppe.tensor(mask, dtype=steppe.float32).tolist() == mask.tolist()


@pytest.mark.parametrize("share", [steppe.from_numpy, steppe.as_tensor, steppe.from_dlpack])
@pytest.mark.parametrize("key", [..., np.s_[:, 1::2], np.s_[1]])
def test_a_shared_mask_takes_any_nonzero_byte_as_true(share, key):
    counts = np.array([[0, 1, 1, 0], [0, 255, 1, 2]], "uint8")
    mask = share(counts.view("bool")[key])
    assert (~mask).tolist() == (counts[key] == 0).tolist()
    assert mask.sum().item() == np.count_nonzero(counts[key])
    with pytest.raises(RuntimeError, match="read-only"):
        mask.zero_()
    assert counts.sum() == 260


def test_a_large_byte_is_found_anywhere_in_a_mask():
    for place in range(19):
        counts = np.ones(19, "uint8")
        counts[place] = 2
        assert steppe.from_numpy(counts.view("bool")).sum().item() == 19


def test_a_mask_that_owns_its_bytes_is_still_shared():
    array = np.array([0, 255, 2], "uint8").view("bool").copy()
    mask = steppe.from_numpy(array)
    mask[0] = True
    assert (mask.sum().item(), array.tolist()) == (3, [True] * 3)


OPERATORS = ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", [*OPERATORS, "truediv", "matmul"])
def test_an_operator_in_place_writes_to_the_array(name):
    dtype = "int64" if name in OPERATORS else "float64"
    array, other = np.array([[7, 5], [3, 9]], dtype), np.array([[2, 3], [1, 2]], dtype)
    expected = getattr(operator, f"__{name}__")(array, other)
    assert getattr(operator, f"i{name}")(array, steppe.tensor(other)) is array
    assert array.tolist() == expected.tolist()


@pytest.mark.parametrize("name", [*OPERATORS, "truediv", "eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize("left", [np.array([8, 2, 1]), np.int64(2)])
def test_an_operator_with_numpy_on_the_left_gives_a_tensor(name, left):
    apply, right = getattr(operator, f"__{name}__"), np.array([4, 2, 2])
    result = apply(left, steppe.tensor(right))
    assert (type(result), result.tolist()) == (steppe.Tensor, apply(left, right).tolist())


def test_ufuncs_keep_a_history_or_refuse_it():
    array, x = np.ones(2, "float32"), steppe.ones(2, requires_grad=True)
    assert (array * x).requires_grad
    assert (np.float64(0.1) == steppe.tensor(0.1)).item()
    with pytest.raises(RuntimeError, match="requires grad"):
        array += x
    x = x.detach()
    assert [type(y) for y in (np.exp(x), *np.modf(x))] == [steppe.Tensor] * 3
    assert np.add(array, 1, out=array, where=x > 0) is array
    assert (array.tolist(), np.add.reduce(x)) == ([2, 2], 2)
    with pytest.raises(TypeError):
        np.exp(array, out=x)


def test_a_numpy_scalar_on_the_left_compiles():
    rate = np.float64(0.5)
    scaled = steppe.compile(lambda x: (rate * x, rate < x), fullgraph=True)
    for value in range(5):
        assert [y.item() for y in scaled(steppe.tensor(float(value)))] == [value / 2, value > 0]


def test_read_only_memory_is_exported_only_with_its_flag():
    tensor = steppe.from_numpy(np.frombuffer(bytes(8), "float32"))
    for export in (steppe.Tensor.__dlpack__, steppe.utils.dlpack.to_dlpack):
        with pytest.raises(BufferError, match="read-only"):
            export(tensor[1:])
    assert not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(RuntimeError, match="read-only"):
        steppe.from_dlpack(tensor).add_(1)
    for copied in (steppe.from_dlpack(tensor, copy=True), tensor.__dlpack__(copy=True)):
        assert steppe.from_dlpack(copied).add_(1).tolist() == [1, 1]
    assert tensor.tolist() == [0, 0]


@pytest.mark.parametrize("make", [np.zeros, steppe.zeros, torch.zeros])
def test_dlpack_copies_exactly_when_asked(make):
    source = make(2)
    steppe.from_dlpack(source, copy=True).add_(1)
    steppe.from_dlpack(source.__dlpack__(), copy=True).add_(2)
    steppe.from_dlpack(source, device="cpu", copy=False).add_(4)
    assert source.tolist() == [4, 4]


@pytest.mark.parametrize("make", [np.zeros, steppe.zeros])
def test_a_copied_capsule_says_so(make):
    with pytest.raises(BufferError, match="made a copy"):
        steppe.from_dlpack(make(2).__dlpack__(max_version=(1, 0), copy=True), copy=False)
