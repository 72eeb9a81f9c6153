"""Architectures of transformers give PyTorch's outputs and gradients."""

import pytest
import torch
import transformers
from transformers import AutoConfig

from packages.oracle import assert_agrees, normal, seeded

LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = {**LAYERS, "intermediate_size": 48}
TOKENS = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = {**ENCODER, **TOKENS}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
IMAGE = {**ENCODER, "image_size": 32, "patch_size": 8}
BOTH_SIDES = {
    "d_model": 32,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
EXPERTS = {"num_experts_per_tok": 2, "num_local_experts": 4}


def tokens(length=9, seed=0):
    return (normal(2, length, seed=seed).abs() * 1000).long() % 60 + 3


def text():
    mask = torch.arange(9) < torch.tensor([[9], [6]])
    return {"input_ids": tokens() * mask, "attention_mask": mask.long()}


def labelled_text():
    batch = text()
    return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def text_pair():
    return {**text(), "labels": tokens(5, seed=1)}


def images():
    return {"pixel_values": normal(2, 3, 32, 32)}


def labelled_images():
    return {**images(), "labels": torch.tensor([0, 1])}


def captioned_images():
    return {**images(), **text(), "return_loss": True}


def text_around_images():
    batch = labelled_text()
    batch["input_ids"][:, 1:5] = 63
    return {**batch, **images(), "token_type_ids": (batch["input_ids"] == 63).long()}


def segmented_images():
    return {**images(), "labels": (normal(2, 32, 32) > 0).long()}


def boxed_images():
    boxes = [normal(2, 4, seed=seed).sigmoid() / 2 for seed in (1, 2)]
    return {**images(), "labels": [{"class_labels": torch.arange(2), "boxes": b} for b in boxes]}


def spectrograms():
    return {"input_features": normal(2, 8, 20), "labels": tokens(5)}


def waveforms():
    mask = (torch.arange(400) < torch.tensor([[400], [300]])).long()
    return {"input_values": normal(2, 400), "attention_mask": mask, "labels": tokens(4)}


def masked(**options):
    return "AutoModelForMaskedLM", labelled_text, {**TEXT, **options}


def causal(sizes=DECODER, **options):
    return "AutoModelForCausalLM", labelled_text, {**sizes, **options}


def classifier(**options):
    return "AutoModelForImageClassification", labelled_images, options


# By model type: the class, the batch and a small configuration.
ARCHITECTURES = {
    "bert": masked(),
    "roberta": masked(),
    "albert": masked(embedding_size=16),
    "mpnet": masked(),
    "deberta-v2": masked(relative_attention=True, position_buckets=4, pos_att_type=["c2p", "p2c"]),
    "modernbert": masked(local_attention=4, cls_token_id=1, sep_token_id=2),
    "longformer": masked(attention_window=4),
    "gpt2": causal({**LAYERS, **TOKENS}),
    "gpt_neox": causal(TEXT),
    "bloom": causal({**LAYERS, **TOKENS}),
    "falcon": causal({**LAYERS, **TOKENS}),
    "opt": causal({**LAYERS, **TOKENS}, ffn_dim=48),
    "llama": causal(),
    "mistral": causal(sliding_window=4),
    "qwen3": causal(),
    "gemma2": causal(sliding_window=4),
    "gemma3_text": causal(sliding_window=4),
    "phi3": causal(TEXT),
    "mixtral": causal(**EXPERTS),
    "gpt_oss": causal(**EXPERTS, sliding_window=4),
    "mamba": causal(TOKENS, hidden_size=32, num_hidden_layers=2, state_size=4),
    "t5": (
        "AutoModelForSeq2SeqLM",
        text_pair,
        {
            **TOKENS,
            "d_model": 32,
            "num_layers": 2,
            "d_kv": 4,
            "d_ff": 48,
            "decoder_start_token_id": 0,
        },
    ),
    "bart": ("AutoModelForSeq2SeqLM", text_pair, {**TOKENS, **BOTH_SIDES}),
    "whisper": (
        "AutoModelForSpeechSeq2Seq",
        spectrograms,
        {
            **TOKENS,
            **BOTH_SIDES,
            "num_mel_bins": 8,
            "max_source_positions": 10,
            "decoder_start_token_id": 1,
        },
    ),
    "wav2vec2": (
        "AutoModelForCTC",
        waveforms,
        {
            **TEXT,
            "conv_dim": [8, 8],
            "conv_stride": [5, 2],
            "conv_kernel": [10, 3],
            "num_conv_pos_embeddings": 8,
            "num_conv_pos_embedding_groups": 2,
        },
    ),
    "vit": classifier(**IMAGE),
    "dinov2": classifier(**LAYERS, image_size=48, patch_size=8),  # resizes its positions
    "swin": classifier(image_size=32, embed_dim=8, depths=[2, 2], num_heads=[1, 2], window_size=4),
    "convnext": classifier(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
    "resnet": classifier(**RESNET),
    "clip": ("AutoModel", captioned_images, {"text_config": TEXT, "vision_config": IMAGE}),
    "siglip": ("AutoModel", captioned_images, {"text_config": TEXT, "vision_config": IMAGE}),
    "gemma3": (  # builds its masks with vmap
        "AutoModelForImageTextToText",
        text_around_images,
        {
            "text_config": {**DECODER, "sliding_window": 4},
            "vision_config": IMAGE,
            "mm_tokens_per_image": 4,
            "image_token_index": 63,
        },
    ),
    "segformer": (
        "AutoModelForSemanticSegmentation",
        segmented_images,
        {"hidden_sizes": [8, 8, 10, 16], "depths": [1] * 4, "decoder_hidden_size": 8},
    ),
    "detr": (
        "AutoModelForObjectDetection",
        boxed_images,
        {**BOTH_SIDES, "num_queries": 5, "backbone_config": {"model_type": "resnet", **RESNET}},
    ),
}
QUICK = {"bert", "llama", "vit"}


def tiny(name, **options):
    """A small model with no dropout, and the same weights in both libraries."""
    kind, _, sizes = ARCHITECTURES[name]
    config = AutoConfig.for_model(name, **sizes)
    return seeded(getattr(transformers, kind).from_config(config, **options)).eval()


def outputs_and_gradients(name, options):
    model = tiny(name, **options)
    outputs = model(**ARCHITECTURES[name][1]())
    tensors = {key: value for key, value in outputs.items() if torch.is_tensor(value)}
    outputs.loss.backward()
    return tensors, {key: value.grad for key, value in model.named_parameters()}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.quick] * (n in QUICK)) for n in ARCHITECTURES]
)
def test_outputs_and_gradients(name):
    assert_agrees(outputs_and_gradients, name, {})


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "gemma2", "bart", "whisper", "clip"])
def test_eager_attention(name):
    assert_agrees(outputs_and_gradients, name, {"attn_implementation": "eager"})


@pytest.mark.parametrize("experts", ["eager", "batched_mm", "grouped_mm"])
def test_each_way_to_run_experts(experts):
    assert_agrees(outputs_and_gradients, "mixtral", {"experts_implementation": experts})


def logits_in(name, dtype):
    with torch.inference_mode():
        return tiny(name, dtype=dtype)(**text()).logits


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
@pytest.mark.parametrize(("dtype", "epsilon"), [("bfloat16", 2**-7), ("float16", 2**-10)])
def test_16_bit_weights(name, dtype, epsilon):
    assert_agrees(logits_in, name, dtype, tolerance=4 * epsilon)


def loss_under_autocast():
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return outputs_and_gradients("llama", {})[0]


def test_autocast():
    assert_agrees(loss_under_autocast, tolerance=4 * 2**-7)


def checkpointed_gradients(reentrant):
    model = tiny("llama").train()
    model.activation_checkpointing_enable({"use_reentrant": reentrant})
    model(**labelled_text(), use_cache=False).loss.backward()
    return {key: value.grad for key, value in model.named_parameters()}


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    assert_agrees(checkpointed_gradients, reentrant)
