"""The recurrent modules, and nn.utils.rnn."""

import copy
import io

import numpy as np
import pytest
import torch

import steppe
from steppe import nn
from support.comparing import like_pytorch, raised
from support.compiling import assert_replays, batches, compare, gradients
from support.twins import assert_twins_agree, twins

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

LAYERS = [
    ("RNN", {}),
    ("RNN", {"nonlinearity": "relu", "bias": False, "num_layers": 2}),
    ("GRU", {"num_layers": 3, "bidirectional": True, "batch_first": True}),
    ("LSTM", {"num_layers": 2, "bidirectional": True}),
    ("LSTM", {"num_layers": 2, "bidirectional": True, "proj_size": 3, "batch_first": True}),
    ("LSTM", {"num_layers": 2, "dropout": 1.0}),
]


def first_state(module, draw, *batch):
    count = module.num_layers * (1 + module.bidirectional)
    hidden = draw(count, *batch, module.proj_size or 5)
    return (hidden, draw(count, *batch, 5)) if module.mode == "LSTM" else hidden


def packed(t, module, draw):
    sequences = [draw(length, 4) for length in (2, 6, 1, 4)]
    given = t.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False)
    output, state = module(given, first_state(module, draw, 4))
    return t.nn.utils.rnn.pad_packed_sequence(output)[0], state


def penalised(t, module, draw):
    x = draw(4, 4, 4)
    (slope,) = t.autograd.grad(module(x)[0].square().sum(), x, create_graph=True)
    return slope


CALLS = {
    "no state": lambda t, module, draw: module(draw(6, 7, 4)),
    "state": lambda t, module, draw: module(draw(6, 6, 4), first_state(module, draw, 6)),
    "only the last state": lambda t, module, draw: module(draw(6, 7, 4))[1],
    "unbatched": lambda t, module, draw: module(draw(6, 4), first_state(module, draw)),
    "changed in place": lambda t, module, draw: module(draw(6, 7, 4))[0].mul_(2),
    "packed": packed,
    "second derivatives": penalised,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
@pytest.mark.parametrize(("kind", "options"), LAYERS, ids=str)
def test_layer(kind, options, call):
    assert_twins_agree(lambda t: getattr(t.nn, kind)(4, 5, **options), call)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("kind", ["RNNCell", "GRUCell", "LSTMCell"])
def test_cell(kind, batch):
    assert_twins_agree(
        lambda t: getattr(t.nn, kind)(4, 5),
        lambda t, cell, draw: cell(draw(*batch, 4), cell(draw(*batch, 4))),
    )


@like_pytorch
def test_descriptions(t):
    modules = [getattr(t.nn, kind)(4, 5, **options) for kind, options in LAYERS]
    cells = [t.nn.RNNCell(2, 3, False, "relu"), t.nn.LSTMCell(2, 3)]
    return [(m._all_weights, m.mode) for m in modules], list(map(repr, modules + cells))


@like_pytorch
def test_an_empty_batch(t):
    output, (hidden, _) = t.nn.LSTM(4, 5, 2, bidirectional=True)(t.ones(3, 0, 4))
    output.sum().backward()
    return tuple(output.shape), tuple(hidden.shape)


@like_pytorch
def test_errors(t):
    gru, lstm, x = t.nn.GRU(4, 5), t.nn.LSTM(4, 5), t.ones(3, 2, 4)
    rnn = t.nn.utils.rnn
    found = [
        raised(t.nn.GRU, 4, 0),
        raised(t.nn.GRU, 4, 5.0),
        raised(t.nn.RNN, 4, 5, 1, "gelu"),
        raised(lambda: t.nn.GRU(4, 5, proj_size=2)),
        raised(lambda: t.nn.LSTM(4, 5, proj_size=5)),
        raised(lambda: t.nn.LSTM(4, 5, 2, dropout=1.5)),
        raised(gru, t.ones(4)),
        raised(gru, t.ones(3, 2, 5)),
        raised(gru, t.ones(0, 2, 4)),
        raised(gru, x, t.ones(1, 3, 5)),
        raised(gru, x[:, 0], t.ones(1, 1, 5)),
        raised(lstm, x, (t.ones(1, 2, 5), t.ones(1, 2, 4))),
        raised(t.nn.GRUCell(4, 5), x),
        raised(t.nn.GRUCell(4, 5), x[0], t.ones(3, 5)),
        raised(rnn.pack_padded_sequence, x, [1, 3]),
        raised(rnn.pack_padded_sequence, x, [3, 0]),
        raised(rnn.pack_padded_sequence, x, [3]),
        raised(rnn.pad_packed_sequence, rnn.pack_padded_sequence(x, [3, 1]), False, 0.0, 2),
        raised(rnn.pad_sequence, []),
        raised(rnn.pad_sequence, [t.ones(2, 3), t.ones(2, 4)]),
    ]
    assert None not in found
    return found


@like_pytorch
def test_packing_and_padding(t):
    rnn = t.nn.utils.rnn
    items = [t.arange(2 * length).view(length, 2) + length for length in (2, 4, 1)]
    found = [rnn.pad_sequence(items, padding_value=-1, padding_side="left")]
    for batch_first in (False, True):
        padded = rnn.pad_sequence(items, batch_first, 7)
        found += rnn.unpad_sequence(padded.clone(), t.tensor([2, 4, 1]), batch_first)
        for given, first in ((padded, batch_first), (padded.transpose(0, 1), not batch_first)):
            sequence = rnn.pack_padded_sequence(given, [2, 4, 1], first, enforce_sorted=False)
            found += [*sequence.float(), *rnn.pad_packed_sequence(sequence, first, 9, 6)]
    found += rnn.unpack_sequence(rnn.pack_sequence([items[1], items[0]]))
    return [(x.tolist(), x.is_floating_point()) for x in found]


def test_dropout_acts_only_in_training():
    module, x = nn.GRU(4, 5, 2, dropout=0.5), steppe.ones(6, 3, 4)
    assert not steppe.equal(module(x)[0], module(x)[0])
    assert steppe.equal(module.eval()(x)[0], module(x)[0])


def test_a_weight_may_be_replaced_by_a_function_of_another():
    def call(t, module, draw):
        module.raw = module.weight_hh_l0
        del module.weight_hh_l0
        module.weight_hh_l0 = module.raw.tanh() * 3
        module.flatten_parameters()
        return module(draw(5, 2, 4))

    def make(t):
        return t.nn.LSTM(4, 5)

    def run(t, module):
        output = call(t, module, lambda *shape: t.ones(shape, dtype=t.float64))[0]
        return t.autograd.grad(output.sum(), module.raw)[0].numpy()

    ours, theirs = twins(make)
    np.testing.assert_allclose(run(steppe, ours), run(torch, theirs), rtol=1e-10)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell"])
def test_autocast_lets_a_narrow_input_meet_float32_weights(kind):
    steppe.manual_seed(0)
    module, x = getattr(nn, kind)(4, 5), steppe.randn(3, 4).bfloat16()
    with steppe.autocast("cpu", dtype=steppe.bfloat16):
        got = module(x)[0]
    with torch.autocast("cpu", dtype=torch.bfloat16):
        theirs = getattr(torch.nn, kind)(4, 5)(torch.ones(3, 4).bfloat16())[0]
    assert (got.dtype, theirs.dtype) == (steppe.bfloat16, torch.bfloat16)
    assert (got - module(x.float())[0]).abs().max() < 0.02


def test_copies_and_pytorchs_whole_module_run():
    ours, theirs = twins(lambda t: t.nn.LSTM(4, 5, 2), "float32")
    torch.save(theirs, file := io.BytesIO())
    file.seek(0)
    x = steppe.ones(3, 2, 4)
    for other in (copy.deepcopy(ours), steppe.load(file, weights_only=False)):
        assert steppe.equal(other(x)[0], ours(x)[0])


@pytest.mark.parametrize(("kind", "options"), LAYERS[:5], ids=str)
def test_a_compiled_training_step_is_replayed(kind, options):
    def scenario(compile):
        module = getattr(nn, kind)(4, 5, **options)

        @compile
        def step(x):
            module.zero_grad()
            output = module(x)[0]
            output.square().sum().backward()
            return output.detach()

        for x in batches(6, 3, 4):
            yield step(x), gradients(module)

    assert_replays(scenario)


def test_a_plan_sees_a_replaced_weight():
    def scenario(compile):
        module = nn.GRU(4, 5)
        run = compile(module)
        yield from map(run, batches(6, 3, 4))
        module.weight_hh_l0 = nn.Parameter(steppe.randn(15, 5))
        yield from map(run, batches(6, 3, 4))
        del module.bias_hh_l0
        for _ in range(2):
            module.bias_hh_l0 = steppe.randn(15)
            yield from map(run, batches(6, 3, 4))

    assert_replays(scenario, at_least=12)


def test_a_loop_over_a_cell_is_replayed():
    def scenario(compile):
        cell = nn.LSTMCell(4, 5)

        @compile
        def run(x):
            return cell(x[1], cell(x[0]))

        yield from map(run, batches(2, 3, 4))

    assert_replays(scenario)


def test_compiled_code_follows_the_lengths():
    def scenario(compile):
        module = nn.GRU(4, 5)
        run = compile(lambda data, sizes: module(nn.utils.rnn.PackedSequence(data, sizes))[1])
        for sizes in [[3, 2, 1]] * 4 + [[3, 3], [4, 1, 1]]:
            yield run(steppe.randn(6, 4), steppe.tensor(sizes))

    assert compare(scenario).counts.eager_calls > 0
