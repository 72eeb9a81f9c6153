"""Checkpoints that one library writes and the other resumes from."""

import glob

import pytest
import torch

from packages.oracle import assert_agrees, normal, on_pytorch, seeded

WRITERS = pytest.mark.parametrize(
    "run", [lambda program: program(), on_pytorch], ids=["steppe", "pytorch"]
)


def use_settings(path):
    state = torch.load(path, weights_only=False)
    layer, loss = state["activation"](), state["loss"]
    optimizer = state["optimizer"](state["model"].parameters())
    result = loss(state["function"](layer(state["model"](normal(2, 3)))), torch.tensor([0, 1]))
    return result, type(optimizer).__name__, isinstance(state["model"], torch.nn.Module)


@pytest.mark.quick
def test_pytorch_opens_the_layers_and_classes_in_a_checkpoint():
    state = {
        "activation": torch.nn.GELU,
        "function": torch.nn.functional.softplus,
        "optimizer": torch.optim.AdamW,
        "loss": torch.nn.CrossEntropyLoss(label_smoothing=0.1),
        "model": seeded(torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.LayerNorm(4))),
    }
    torch.save(state, "a.pt")
    assert_agrees(use_settings, "a.pt")


def fit(epochs=1, checkpoint=None):
    import lightning

    class Net(lightning.LightningModule):
        def __init__(self, activation=torch.nn.Tanh, dtype=torch.float32):
            super().__init__()
            self.save_hyperparameters()
            self.body = seeded(torch.nn.Sequential(torch.nn.Linear(3, 2), activation()))

        def training_step(self, batch):
            loss = self.body(batch).square().mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), 0.1)
            return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)]

    net = Net.load_from_checkpoint(checkpoint, weights_only=False) if checkpoint else Net()
    keeper = lightning.pytorch.callbacks.ModelCheckpoint("kept", monitor="loss")
    trainer = lightning.Trainer(max_epochs=epochs, logger=False, callbacks=keeper)
    loader = torch.utils.data.DataLoader(normal(8, 3), 4)
    trainer.fit(net, loader, ckpt_path=checkpoint, weights_only=False)
    if checkpoint is None:
        trainer.save_checkpoint("first.ckpt")
    return net.state_dict(), trainer.global_step


@WRITERS
def test_lightning(run):
    run(fit)
    assert_agrees(fit, 3, "first.ckpt")


def train(checkpoint=None):
    import transformers

    config = transformers.GPT2Config(vocab_size=11, n_positions=4, n_embd=8, n_layer=1, n_head=2)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0.0
    config.bos_token_id = config.eos_token_id = 0
    model = seeded(transformers.GPT2LMHeadModel(config))
    row = torch.tensor([1, 4, 2, 7])
    arguments = transformers.TrainingArguments(
        "again" if checkpoint else "first", max_steps=4, save_steps=2, learning_rate=0.01
    )
    rows = [{"input_ids": row, "labels": row}] * 16
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.train(checkpoint)
    return model(row[None]).logits


def open_all(folder):
    """The kinds of what the pickles hold, and the files' names."""
    paths = sorted(glob.glob(f"{folder}/*.pt*") + glob.glob(f"{folder}/*.bin"))
    return {path: type(torch.load(path, weights_only=False)).__name__ for path in paths}


@WRITERS
def test_the_trainer(run):
    run(train)
    assert_agrees(open_all, "first/checkpoint-2")
    assert_agrees(train, "first/checkpoint-2", tolerance=1e-3)
