"""The recurrent kernels: their paths, their threads, and subnormal numbers."""

import numpy as np
import pytest

import steppe
from steppe import nn
from support.twins import assert_twins_agree, outcome, twins

KINDS = ["LSTM", "GRU", "RNN"]


@pytest.fixture(params=[False, True], ids=["fast subnormals", "slow subnormals"])
def either_cpu(request):
    before = steppe._C._set_subnormals_are_slow(request.param)
    yield
    steppe._C._set_subnormals_are_slow(before)


def ragged(t, module, draw):
    lengths = [1 + 5 * i % 7 for i in range(53)]
    packed = t.nn.utils.rnn.pack_padded_sequence(draw(7, 53, 5), lengths, enforce_sorted=False)
    output, state = module(packed)
    return t.nn.utils.rnn.pad_packed_sequence(output)[0], state


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("steps", "batch", "size"), [(1, 1, 70), (3, 40, 67), (6, 1, 300), (5, 101, 17), (4, 3, 530)]
)
def test_sizes(kind, dtype, steps, batch, size):
    assert_twins_agree(
        lambda t: getattr(t.nn, kind)(5, size, bidirectional=True),
        lambda t, module, draw: module(draw(steps, batch, 5)),
        dtype,
    )


@pytest.mark.parametrize("kind", KINDS)
def test_many_packed_sequences(kind):
    assert_twins_agree(lambda t: getattr(t.nn, kind)(5, 70, bidirectional=True), ragged)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("batch", "size"), [(1, 300), (2, 100), (37, 40)])
def test_any_number_of_threads_gives_the_same_bits(kind, batch, size):
    steppe.manual_seed(0)
    module, before, seen = getattr(nn, kind)(5, size), steppe.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            steppe.set_num_threads(threads)
            seen.append(outcome(steppe, module, lambda t, m, draw: m(draw(9, batch, 5))))
    finally:
        steppe.set_num_threads(before)
    for first, *others in zip(*seen, strict=True):
        assert all(np.array_equal(first, other) for other in others)


@pytest.mark.usefixtures("either_cpu")
@pytest.mark.parametrize("kind", KINDS)
def test_vanishing_gradients_keep_their_subnormals(kind):
    def gradient(t, module, dtype):
        x = t.tensor(np.random.default_rng(0).standard_normal((400, 2, 8)), dtype=dtype)
        x = x.float().to(dtype).requires_grad_()
        module.to(dtype)(x)[0][-1].sum().backward()
        return x.grad.double().numpy()

    torch = pytest.importorskip("torch")
    ours, theirs = twins(lambda t: getattr(t.nn, kind)(8, 8), "float32")
    got, want = gradient(steppe, ours, steppe.float32), gradient(torch, theirs, torch.float64)
    sizes = np.abs(want).max(axis=(1, 2), keepdims=True)
    assert ((sizes > 1e-41) & (sizes < 1e-38)).any()
    assert (np.abs(got - want) <= 1e-3 * sizes + 2e-44).all()


@pytest.mark.usefixtures("either_cpu")
@pytest.mark.parametrize("steps", [1, 6])
def test_saturated_gates_keep_their_subnormals(steps):
    module = nn.LSTM(1, 20)
    with steppe.no_grad():
        for parameter in module.parameters():
            parameter.zero_()
        module.bias_ih_l0.copy_(steppe.tensor([200.0, -200, 200, -92]).repeat_interleave(20))
    output, (_, cell) = module(steppe.zeros(steps, 3, 1))
    np.testing.assert_allclose(output.detach().numpy(), np.exp(-92.0) * np.tanh(1), rtol=1e-4)
    assert (cell == 1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_nan_stays_in_its_sequence(kind):
    x = steppe.ones(5, 3, 2)
    x[2, 1, 0] = float("nan")
    spoilt = getattr(nn, kind)(2, 19)(x)[0].isnan()
    assert spoilt[2:, 1].all()
    assert spoilt.sum() == 3 * 19


@pytest.mark.parametrize("sizes", [[2, 3], [3, 1], [3, 3], [5, 0], [6, -1], [2**62] * 4])
def test_bad_batch_sizes_are_refused(sizes):
    weights = nn.GRU(2, 3).all_weights[0]
    given = steppe.ones(5, 2), steppe.tensor(sizes), steppe.zeros(1, 3, 3), weights
    with pytest.raises(RuntimeError, match="batch_sizes"):
        steppe.gru(*given, True, 1, 0.0, False, False)


@pytest.mark.parametrize("which", range(7))
def test_each_operand_of_a_wrong_shape_or_dtype_is_refused(which):
    good = [steppe.zeros(1, 2, 3), steppe.zeros(1, 2, 4)]
    good += nn.LSTM(2, 4, proj_size=3).all_weights[0]
    for bad in (good[which][..., 1:], good[which].unsqueeze(0), good[which].double()):
        given = [*good[:which], bad, *good[which + 1 :]]
        with pytest.raises(RuntimeError, match="lstm: expected"):
            steppe.lstm(steppe.ones(5, 2, 2), given[:2], given[2:], True, 1, 0, False, False, False)
