"""Programs that give the same result in one process and on two ranks, which share each batch.

As a script, it runs the program that its argument names and saves each rank's result.
"""

import os
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from packages.oracle import normal, seeded

RANKS = int(os.environ.get("WORLD_SIZE", "1"))
BATCH = 8 // RANKS


def network():
    return seeded(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)))


def loader():
    return DataLoader(TensorDataset(normal(32, 4), normal(32, 3, seed=1).argmax(1)), BATCH)


def in_order():
    """Lightning's own sampler would shuffle the training data."""
    data = loader().dataset
    rank = int(os.environ.get("RANK", "0"))
    sampler = torch.utils.data.DistributedSampler(data, RANKS, rank, shuffle=False)
    return DataLoader(data, BATCH, sampler=sampler)


def lightning_trainer():
    import lightning
    import torchmetrics

    class Classifier(lightning.LightningModule):
        def __init__(self, is_automatic):
            super().__init__()
            self.automatic_optimization = is_automatic
            self.network = network()
            self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
            self.auroc = torchmetrics.AUROC("multiclass", num_classes=3)  # gathers its lists

        def training_step(self, batch):
            loss = nn.functional.cross_entropy(self.network(batch[0]), batch[1])
            if not self.automatic_optimization:
                self.optimizers().zero_grad()
                self.manual_backward(loss)
                self.optimizers().step()
            return loss

        def validation_step(self, batch):
            logits = self.network(batch[0])
            self.accuracy(logits, batch[1])
            self.auroc.update(logits.softmax(1), batch[1])
            self.log("loss", nn.functional.cross_entropy(logits, batch[1]), sync_dist=True)
            self.log_dict({"accuracy": self.accuracy, "auroc": self.auroc})

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

    def fitted(is_automatic, strategy, **options):
        model = Classifier(is_automatic)
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=RANKS,
            strategy=strategy if RANKS > 1 else "auto",
            max_epochs=2,
            logger=False,
            enable_progress_bar=False,
            callbacks=[lightning.pytorch.callbacks.EarlyStopping("loss")],
            **options,
        )
        trainer.fit(model, in_order(), loader())
        return trainer.validate(model, loader(), ckpt_path="best"), model.state_dict()

    return (
        fitted(True, "ddp", accumulate_grad_batches=2, gradient_clip_val=0.5),
        fitted(False, "ddp"),
        fitted(False, lightning.pytorch.strategies.DDPStrategy(static_graph=True)),
    )


def fabric():
    import lightning

    fabric = lightning.Fabric(accelerator="cpu", devices=RANKS)
    fabric.launch()
    model = network()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    losses = []
    for step, (x, y) in enumerate(fabric.setup_dataloaders(in_order())):
        with fabric.no_backward_sync(model, enabled=step % 2 == 0):
            loss = nn.functional.cross_entropy(model(x), y)
            fabric.backward(loss)
        if step % 2:
            optimizer.step()
            optimizer.zero_grad()
        losses.append([fabric.all_reduce(loss.detach().clone()), fabric.all_gather(loss).mean()])
    # Each rank's loss depends on the other's rows, as a contrastive one does.
    rows = fabric.all_gather(model(x), sync_grads=True).reshape(-1, 3)
    fabric.backward((rows @ rows.T).square().mean())
    fabric.save("fabric.ckpt", {"model": model})
    return losses, [p.grad for p in model.parameters()], fabric.load("fabric.ckpt")["model"]


def accelerator():
    import accelerate

    accelerator = accelerate.Accelerator(
        cpu=True,
        gradient_accumulation_steps=2,
        kwargs_handlers=[accelerate.DistributedDataParallelKwargs(find_unused_parameters=True)],
    )
    assert accelerator.num_processes == RANKS
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, batches = accelerator.prepare(model, optimizer, loader())
    logits = []
    for x, y in batches:
        with accelerator.accumulate(model):
            output = model(x)
            accelerator.backward(nn.functional.cross_entropy(output, y))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
        logits.append(accelerator.gather_for_metrics(output))
    accelerator.save_state("state")
    accelerator.wait_for_everyone()
    accelerator.load_state("state")
    weights = accelerator.unwrap_model(model).state_dict()
    accelerator.end_training()
    return logits, weights


def transformers_trainer():
    import transformers

    def trainer(folder):
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        config = transformers.LlamaConfig(vocab_size=20, num_hidden_layers=1, **sizes)
        data = [{"input_ids": row, "labels": row} for row in normal(32, 6, 20).argmax(2)]
        arguments = transformers.TrainingArguments(
            folder,
            use_cpu=True,
            max_steps=4,
            save_steps=2,
            logging_steps=1,
            optim="sgd",
            learning_rate=0.1,
            per_device_train_batch_size=BATCH,
            gradient_accumulation_steps=2,
            train_sampling_strategy="sequential",
            report_to="none",
            disable_tqdm=True,
        )
        assert arguments.world_size == RANKS
        model = seeded(transformers.LlamaForCausalLM(config))
        return transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:7])

    whole, resumed = trainer("whole"), trainer("resumed")
    loss = whole.train().training_loss
    resumed.train(resume_from_checkpoint="whole/checkpoint-2")
    predictions = whole.predict(whole.eval_dataset).predictions
    return loss, torch.from_numpy(predictions), whole.model.state_dict(), resumed.model.state_dict()


if __name__ == "__main__":
    torch.save(globals()[sys.argv[1]](), f"rank{os.environ.get('RANK', 0)}.pt")
