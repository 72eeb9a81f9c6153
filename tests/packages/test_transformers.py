"""transformers generates, saves, loads and trains as it does on PyTorch."""

import runpy
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, pipeline

from packages.oracle import assert_agrees, normal, published
from packages.test_transformers_models import labelled_text, text, tiny, tokens

GPT2 = "distilbert/distilgpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

STRATEGIES = {
    "greedy": {},
    "no cache": {"use_cache": False},
    "static cache": {"cache_implementation": "static"},
    "beams": {"num_beams": 3, "num_return_sequences": 2},
    "penalties": {
        "repetition_penalty": 1.5,
        "no_repeat_ngram_size": 2,
        "bad_words_ids": [[5], [7, 8]],
        "suppress_tokens": [9],
        "min_new_tokens": 4,
    },
    # The libraries draw different numbers, so the filters leave one token to draw.
    "sampling": {"do_sample": True, "temperature": 0.7, "top_k": 5, "top_p": 0.01, "min_p": 0.1},
}


def generated(name, strategy):
    prompt = {key: value.flip(1) for key, value in text().items()}  # padded on the left
    result = tiny(name).generate(
        **prompt,
        **STRATEGIES[strategy],
        max_new_tokens=8,
        output_scores=True,
        return_dict_in_generate=True,
    )
    return result.sequences, result.scores


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", [pytest.param("llama", marks=pytest.mark.quick), "gpt2", "t5"])
def test_generation(name, strategy):
    assert_agrees(generated, name, strategy)


@pytest.mark.parametrize("name", ["mistral", "gemma2", "mixtral", "mamba", "bart"])
def test_generation_with_other_caches(name):
    assert_agrees(generated, name, "beams")


@pytest.mark.filterwarnings("error::steppe.jit.TracerWarning")
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
def test_a_trace_replays(name):
    model = tiny(name)
    model.config.use_cache = False
    unpadded = {"input_ids": tokens(seed=1), "attention_mask": torch.ones(2, 9).long()}
    traced = torch.jit.trace(model, example_kwarg_inputs=unpadded, strict=False)
    torch.testing.assert_close(traced(**text())["logits"], model(**text()).logits)
    assert traced.explain().startswith("1 plans, 2 recordings, 2 replays")


def speculated():
    model, options = tiny("llama"), {"inputs": tokens()[:1], "max_new_tokens": 8}
    assisted = model.generate(**options, assistant_model=tiny("qwen3"))
    return assisted, model.generate(**options, prompt_lookup_num_tokens=3)


def test_speculative_decoding():
    assert_agrees(speculated)


def test_sampling_follows_the_seed_and_the_probabilities():
    model, prompt = tiny("llama"), tokens()[:1, :2]

    def draw():
        transformers.set_seed(0)
        options = {"do_sample": True, "top_k": 0, "num_return_sequences": 2000}
        return model.generate(prompt, max_new_tokens=1, **options)[:, -1]

    drawn, expected = draw(), model(prompt).logits[0, -1].softmax(0)
    assert torch.equal(drawn, draw())
    errors = drawn.bincount(minlength=64) / 2000 - expected
    assert (errors.abs() < 5 * (expected / 2000).sqrt()).all()


def reloaded(name, saving, loading):
    with tempfile.TemporaryDirectory() as folder:
        tiny(name).save_pretrained(folder, **saving)
        model = AutoModelForCausalLM.from_pretrained(folder, **loading)
        files = sorted(path.name for path in Path(folder).iterdir())
        tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
        return files, tied, model.state_dict(), dict(model.named_buffers())


@pytest.mark.parametrize(
    ("name", "saving", "loading"),
    [
        pytest.param("gpt2", {}, {}, marks=pytest.mark.quick),
        ("llama", {"max_shard_size": "20KB"}, {}),
        ("llama", {}, {"dtype": "bfloat16"}),
        ("llama", {}, {"device_map": "auto"}),
        ("mixtral", {}, {}),  # its experts are split when saved, and stacked when loaded
    ],
)
def test_saving_and_loading(name, saving, loading):
    assert_agrees(reloaded, name, saving, loading)


def logits_from(folder, options):
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(folder, **options)(**text()).logits


def test_pytorch_reads_what_steppe_saved():
    tiny("gpt2").save_pretrained("saved")
    assert_agrees(logits_from, "saved", {})


def test_a_pickled_checkpoint_loads():
    model = tiny("gpt2")
    model.config.save_pretrained("saved")
    torch.save(model.state_dict(), "saved/pytorch_model.bin")
    assert_agrees(logits_from, "saved", {})


def test_layers_are_offloaded_to_disk():
    tiny("llama").save_pretrained("saved")
    places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb"], "cpu")
    places |= {"model.layers": "disk", "lm_head": "cpu"}
    assert_agrees(logits_from, "saved", {"device_map": places, "offload_folder": "offloaded"})


def test_training_a_loaded_model_leaves_its_file_alone():
    tiny("gpt2").save_pretrained("saved")
    before = logits_from("saved", {})
    model = AutoModelForCausalLM.from_pretrained("saved")
    model(**labelled_text()).loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert torch.equal(logits_from("saved", {}), before)
    model.save_pretrained("saved")  # over the file that it came from
    torch.testing.assert_close(logits_from("saved", {}), model(**text()).logits.detach())
    assert not torch.equal(logits_from("saved", {}), before)


def test_weights_that_a_checkpoint_lacks_are_initialized():
    tiny("bert").save_pretrained("saved")
    kind = transformers.AutoModelForSequenceClassification
    head = kind.from_pretrained("saved", num_labels=100).classifier
    assert head.weight.std().item() == pytest.approx(0.02, rel=0.1)
    assert not head.bias.any()


def with_more_tokens():
    model = tiny("gpt2")
    model.resize_token_embeddings(70)
    return model.lm_head.weight.shape, model(**text()).logits[..., :64]


def test_resizing_the_embeddings():
    assert_agrees(with_more_tokens)


def trainer(folder, name="llama", **options):
    rows = torch.cat([tokens(seed=seed) for seed in range(8)])
    data = [{"input_ids": row, "labels": row} for row in rows]
    settings = {"max_steps": 6, "per_device_train_batch_size": 4, "learning_rate": 1e-3}
    settings |= {"logging_steps": 1, "save_steps": 3, "report_to": "none", "disable_tqdm": True}
    arguments = TrainingArguments(folder, **settings | options)
    return Trainer(tiny(name), arguments, train_dataset=data, eval_dataset=data[:6])


def trained(options):
    with tempfile.TemporaryDirectory() as folder:
        run = trainer(folder, train_sampling_strategy="sequential", **options)
        run.train()
        steps = [(log["loss"], log["grad_norm"]) for log in run.state.log_history if "loss" in log]
        return steps, run.evaluate()["eval_loss"], run.predict(run.eval_dataset).predictions


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, marks=pytest.mark.quick),
        {"gradient_accumulation_steps": 2, "activation_checkpointing": True, "warmup_steps": 2},
        {"optim": "adafactor", "label_smoothing_factor": 0.1},
        {"eval_strategy": "steps", "eval_steps": 3, "load_best_model_at_end": True},
        {"dataloader_num_workers": 1, "lr_scheduler_type": "cosine", "weight_decay": 0.1},
    ],
)
def test_trainer(options):
    assert_agrees(trained, options)


def test_trainer_in_bfloat16():
    assert_agrees(trained, {"bf16": True, "use_cpu": True}, tolerance=4 * 2**-7)


def test_trainer_resumes_with_the_same_shuffling_and_dropout():
    whole, resumed = trainer("whole", "gpt2"), trainer("resumed", "gpt2")
    whole.train()
    resumed.train(resume_from_checkpoint="whole/checkpoint-3")
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def features_of_speech_and_images():
    speech = transformers.WhisperFeatureExtractor(chunk_length=1)
    pixels = (normal(40, 50, 3).sigmoid() * 255).byte().numpy()
    image = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    return (
        speech(normal(8000).numpy(), sampling_rate=16000, return_tensors="pt").input_features,
        image(pixels, return_tensors="pt").pixel_values,
    )


def test_preprocessors():
    assert_agrees(features_of_speech_and_images)


def piped(task, model, options):
    return pipeline(task, model)(["The ferry leaves the harbour", "It is late"], **options)


@pytest.mark.parametrize(
    ("task", "model", "options"),
    [
        ("text-generation", GPT2, {"max_new_tokens": 12, "do_sample": False}),
        ("feature-extraction", MINILM, {"return_tensors": True, "batch_size": 2}),
    ],
)
def test_pipelines_of_published_models(task, model, options):
    assert_agrees(piped, task, published(model), options)


def classified_image():
    from PIL import Image

    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    image = Image.fromarray(np.arange(4800, dtype="uint8").reshape(40, 40, 3))
    return pipeline("image-classification", tiny("vit"), image_processor=processor)(image)


def test_image_pipeline():
    assert_agrees(classified_image)


def test_the_example_finds_the_nearest_sentence(capsys, monkeypatch):
    published(MINILM)
    monkeypatch.setattr("sys.argv", ["embed_sentences.py"])
    runpy.run_path(Path(__file__).parents[2] / "examples/embed_sentences.py", run_name="__main__")
    assert "ferry" in capsys.readouterr().out.splitlines()[1]
