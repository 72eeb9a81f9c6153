"""peft's adapters train, save and merge as they do on PyTorch."""

import tempfile

import peft
import pytest
import torch

from packages.oracle import assert_agrees, seeded
from packages.test_transformers_models import labelled_text, text, tiny

ADAPTERS = {
    "lora": lambda: peft.LoraConfig(task_type="CAUSAL_LM", r=4),
    "dora": lambda: peft.LoraConfig(task_type="CAUSAL_LM", r=4, use_dora=True),
    "ia3": lambda: peft.IA3Config(task_type="CAUSAL_LM"),
    "prefix": lambda: peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}


def adapted(kind):
    model = seeded(peft.get_peft_model(tiny("llama"), ADAPTERS[kind]()))
    model(**labelled_text()).loss.backward()
    gradients = {name: value.grad for name, value in model.named_parameters()}
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model.save_pretrained(folder)
        loaded = peft.PeftModel.from_pretrained(tiny("llama"), folder)
        if kind != "prefix":
            loaded = loaded.merge_and_unload()
        return gradients, loaded(**text()).logits


@pytest.mark.parametrize("kind", ADAPTERS)
def test_adapter(kind):
    assert_agrees(adapted, kind)
