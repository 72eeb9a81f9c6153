"""MultiheadAttention, and the Transformer's layers."""

import io

import pytest
import torch

import steppe
from steppe import nn
from steppe.nn.attention import SDPBackend, sdpa_kernel
from support.comparing import like_pytorch
from support.compiling import assert_replays, batches, gradients
from support.twins import assert_twins_agree, twins

pytestmark = pytest.mark.filterwarnings(
    "ignore:enable_nested_tensor", "ignore:Support for mismatched"
)

OPTIONS = [
    {},
    {"batch_first": True, "bias": False},
    {"add_bias_kv": True, "add_zero_attn": True},
    {"kdim": 3, "vdim": 5, "add_bias_kv": True, "batch_first": True},
]


def later(t, queries, keys):
    return t.ones(queries, keys, dtype=t.bool).triu(1)


def padding(t, keys):
    return t.arange(keys) >= t.tensor([[keys], [2], [3]])


MASKS = {
    "none": lambda t, draw: {},
    "causal": lambda t, draw: {"attn_mask": later(t, 4, 6), "is_causal": True},
    "learned": lambda t, draw: {"attn_mask": draw(6, 4, 6), "key_padding_mask": draw(3, 6)},
    "both": lambda t, draw: {
        "attn_mask": later(t, 4, 6),
        "key_padding_mask": padding(t, 6),
        "is_causal": True,
    },
}


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("masks", MASKS.values(), ids=list(MASKS))
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_attention(options, masks, need_weights):
    def call(t, module, draw):
        def sequence(length, width):
            return draw(3, length, width) if module.batch_first else draw(length, 3, width)

        inputs = sequence(4, 8), sequence(6, module.kdim), sequence(6, module.vdim)
        return module(*inputs, need_weights=need_weights, **masks(t, draw))

    assert_twins_agree(lambda t: t.nn.MultiheadAttention(8, 2, **options), call)


@pytest.mark.parametrize("shape", [(5, 8), (5, 5, 8)])
@pytest.mark.parametrize("pattern", ["xxx", "xxy", "xyy", "xyx"])
def test_inputs_that_are_one_tensor(pattern, shape):
    def call(t, module, draw):
        named = {name: draw(*shape) for name in sorted(set(pattern))}
        return module(*(named[name] for name in pattern), average_attn_weights=False)

    assert_twins_agree(lambda t: t.nn.MultiheadAttention(8, 4, batch_first=True), call)


@pytest.mark.parametrize("need_weights", [False, True])
def test_dropout_acts_only_in_training(need_weights):
    module, x = nn.MultiheadAttention(8, 2, dropout=0.5), steppe.randn(9, 2, 8)

    def repeats():
        return steppe.equal(*(module(x, x, x, need_weights=need_weights)[0] for _ in range(2)))

    assert not repeats()
    module.eval()
    assert repeats()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": steppe.ones(4, 3, 6)}, "8 features"),
        ({"key": steppe.ones(5, 3, 8)}, "as many keys as values"),
        ({"query": steppe.ones(4, 1, 8)}, "one batch size"),
        ({"attn_mask": steppe.ones(3, 4, 6)}, "attn_mask of shape"),
        ({"attn_mask": steppe.ones(4, 6, dtype=steppe.int64)}, "bool or floating attn_mask"),
        ({"key_padding_mask": steppe.ones(6, 3)}, "key_padding_mask of shape"),
        ({"is_causal": True}, "is_causal"),
    ],
)
def test_bad_arguments(change, message):
    memory = steppe.ones(6, 3, 8)
    given = {"query": steppe.ones(4, 3, 8), "key": memory, "value": memory}
    with pytest.raises(RuntimeError, match=message):
        nn.MultiheadAttention(8, 2)(**given | change)


def small(t, **options):
    return t.nn.Transformer(8, 2, 2, 2, 12, 0.0, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"norm_first": True, "activation": "gelu", "bias": False}, {"batch_first": True}],
    ids=str,
)
def test_transformer(options):
    def call(t, model, draw):
        src, tgt = (draw(3, n, 8) if model.batch_first else draw(n, 3, 8) for n in (6, 4))
        return model(
            src,
            tgt,
            tgt_mask=model.generate_square_subsequent_mask(4, dtype=src.dtype),
            memory_mask=later(t, 4, 6),
            src_key_padding_mask=padding(t, 6),
            tgt_key_padding_mask=padding(t, 4),
            memory_key_padding_mask=padding(t, 6),
        )

    assert_twins_agree(lambda t: small(t, **options), call)


@like_pytorch
def test_the_same_parts(t):
    return [(name, type(part).__name__) for name, part in small(t).named_modules()]


def test_pytorchs_whole_module_runs():
    ours, theirs = twins(small, "float32")
    torch.save(theirs, file := io.BytesIO())
    file.seek(0)
    x = steppe.randn(5, 2, 8)
    assert steppe.equal(steppe.load(file, weights_only=False)(x, x), ours(x, x))


@pytest.mark.parametrize("training", [False, True])
def test_it_is_replayed(training):
    def scenario(compile):
        model = nn.Transformer(8, 2, 2, 1, 12, batch_first=True).train(training)

        @compile
        def step(x, hidden):
            model.zero_grad()
            mask = model.generate_square_subsequent_mask(6)
            with sdpa_kernel([SDPBackend.MATH]), steppe.set_grad_enabled(training):
                output = model(x, x, tgt_mask=mask, src_key_padding_mask=hidden)
            if training:
                output[..., 0].sum().backward()
            return output.detach()

        for i, x in enumerate(batches(3, 6, 8)):
            yield step(x, padding(steppe, 6).roll(i, 0)), gradients(model)

    assert_replays(scenario)


def test_a_compiled_encoder_is_replayed():
    def scenario(compile):
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, activation="gelu"), 2)
        yield from map(compile(encoder.eval()), batches(6, 3, 8))

    assert_replays(scenario)


def test_sdpa_kernel_takes_only_backends():
    with pytest.raises(TypeError, match="SDPBackend"):
        sdpa_kernel("math")
