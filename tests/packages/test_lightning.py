import tempfile
from pathlib import Path

import lightning
import pytest
import torch
import torchmetrics
from lightning.fabric.utilities import measure_flops
from lightning.pytorch import callbacks, loggers, profilers
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import grad_norm
from lightning.pytorch.utilities.model_summary import ModelSummary
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

from packages.oracle import assert_agrees, normal, seeded

quick = pytest.mark.quick
SCHEDULES = {
    "epoch": lambda optimizer: lr_scheduler.StepLR(optimizer, 1, 0.5),
    "step": lambda optimizer: {
        "scheduler": lr_scheduler.OneCycleLR(optimizer, 0.1, 40),
        "interval": "step",
    },
    "plateau": lambda optimizer: {
        "scheduler": lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0),
        "monitor": "loss",
    },
}


class Classifier(lightning.LightningModule):
    def __init__(self, schedule="epoch", lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.body = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh())
        self.head = nn.Linear(8, 3)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        self.example_input_array = torch.zeros(2, 4)

    def forward(self, x):
        return self.head(self.body(x.to(self.dtype)))

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.log("train", loss, on_epoch=True, prog_bar=True)
        return loss

    def on_before_optimizer_step(self, optimizer):
        self.log_dict(grad_norm(self.head, 2))

    def validation_step(self, batch):
        logits = self(batch[0])
        self.accuracy(logits, batch[1])
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.log_dict({"loss": loss, "accuracy": self.accuracy})

    test_step = validation_step

    def predict_step(self, batch):
        return self(batch[0])

    def configure_optimizers(self):
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(trained, self.hparams.lr)
        return [optimizer], [SCHEDULES[self.hparams.schedule](optimizer)]


def loader(**options):
    x = normal(48, 4)
    return DataLoader(TensorDataset(x, x[:, :3].argmax(1)), 8, **options)


def trainer_with(**options):
    defaults = {"max_epochs": 3, "accelerator": "cpu", "log_every_n_steps": 2, "logger": False}
    return lightning.Trainer(default_root_dir=tempfile.mkdtemp(dir="."), **defaults | options)


class Thaw(callbacks.BaseFinetuning):
    def freeze_before_training(self, model):
        self.freeze(model.body)

    def finetune_function(self, model, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(model.body[0], optimizer)


OPTIONS = {
    "plain": dict,
    "accumulated": lambda: {"accumulate_grad_batches": 4, "gradient_clip_val": 0.1},
    "clipped": lambda: {"gradient_clip_val": 0.02, "gradient_clip_algorithm": "value"},
    "double": lambda: {"precision": "64-true"},
    "checked": lambda: {"detect_anomaly": True, "deterministic": True, "benchmark": False},
    "overfit": lambda: {"overfit_batches": 2, "inference_mode": False},
    "stopped": lambda: {"callbacks": callbacks.EarlyStopping("loss", patience=1, mode="max")},
    "swa": lambda: {"callbacks": callbacks.StochasticWeightAveraging(0.01, 2, 2), "max_epochs": 4},
    "ema": lambda: {"callbacks": callbacks.EMAWeightAveraging(decay=0.9)},
    "thawed": lambda: {"callbacks": Thaw()},
    "pruned": lambda: {
        "callbacks": callbacks.ModelPruning(
            "l1_unstructured", parameter_names=["weight"], amount=0.1
        )
    },
    "monitored": lambda: {
        "callbacks": callbacks.LearningRateMonitor(log_momentum=True),
        "logger": loggers.CSVLogger(tempfile.mkdtemp(dir=".")),
    },
    "bf16-mixed": lambda: {"precision": "bf16-mixed"},
}


def run_all_stages(name, schedule="epoch"):
    model, trainer = seeded(Classifier(schedule)), trainer_with(**OPTIONS[name]())
    trainer.fit(model, loader(), loader())
    logged = dict(trainer.callback_metrics)
    if name == "bf16-mixed":  # rounding may tip a label
        return model.state_dict(), logged["loss"], trainer.predict(model, loader())
    stages = [stage(model, loader()) for stage in (trainer.validate, trainer.test, trainer.predict)]
    return model.state_dict(), logged, stages, trainer.global_step


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[quick] * (name in ("plain", "accumulated", "swa")))
        for name in OPTIONS
    ],
)
def test_trainer(name):
    # bfloat16 has 8 bits, and the libraries round at different points.
    assert_agrees(run_all_stages, name, tolerance=2e-2 if name == "bf16-mixed" else 1e-4)


@pytest.mark.parametrize("schedule", ["step", "plateau"])
def test_schedulers(schedule):
    assert_agrees(run_all_stages, "plain", schedule)


def stop_and_resume():
    best = callbacks.ModelCheckpoint(monitor="loss", save_top_k=2, save_last=True)
    trainer_with(max_epochs=2, callbacks=best).fit(seeded(Classifier("step")), loader(), loader())
    model, trainer = Classifier("step"), trainer_with(max_epochs=4)
    trainer.fit(model, loader(num_workers=2), loader(), ckpt_path=best.last_model_path)
    restored = Classifier.load_from_checkpoint(best.best_model_path, map_location="cpu")
    return model.state_dict(), restored.state_dict(), best.best_model_score, trainer.global_step


@quick
def test_checkpoints():
    assert_agrees(stop_and_resume)


def resume_from(path):
    model = Classifier()
    trainer_with().fit(model, loader(), loader(), ckpt_path=path)
    return model.state_dict()


def test_pytorch_resumes_from_steppes_checkpoint():
    trainer = trainer_with(max_epochs=1)
    trainer.fit(Classifier(), loader(), loader())
    assert_agrees(resume_from, trainer.checkpoint_callback.best_model_path)


class Rivals(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.maker, self.judge = nn.Linear(4, 4), nn.Linear(4, 1)

    def training_step(self, batch):
        for sign, optimizer in zip((1, -1), self.optimizers()):

            def closure(sign=sign, optimizer=optimizer):
                optimizer.zero_grad()
                loss = (self.judge(self.maker(batch[0])) - sign).square().mean()
                self.manual_backward(loss)
                return loss

            with optimizer.toggle_model():
                optimizer.step(closure=closure)

    def configure_optimizers(self):
        return torch.optim.SGD(self.maker.parameters(), 0.1, 0.9), torch.optim.LBFGS(
            self.judge.parameters(), 0.1, 2
        )


def optimize_by_hand():
    model = seeded(Rivals())
    trainer_with(max_epochs=1).fit(model, loader())
    return model.state_dict()


def fit_compiled():
    model = seeded(Classifier())
    trainer_with().fit(torch.compile(model, backend="eager"), loader(), loader())
    return model.state_dict()


def find_a_learning_rate():
    model = seeded(Classifier())
    found = Tuner(trainer_with()).lr_find(model, loader(), max_lr=0.1, num_training=24)
    return found.results, model.hparams.lr


def summarize():
    summary = ModelSummary(Classifier(), max_depth=-1)
    with torch.device("meta"):
        model, x = Classifier(), torch.ones(5, 4)
    return str(summary), summary.total_flops, measure_flops(model, lambda: model(x), torch.sum)


def train_with_fabric(precision):
    fabric = lightning.Fabric(accelerator="cpu", precision=precision)
    fabric.seed_everything(0, workers=True)
    with fabric.init_module(empty_init=True):
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    for seed, parameter in enumerate(model.parameters()):
        parameter.data.copy_(normal(*parameter.shape, seed=seed))
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1, 0.9))
    for x, y in fabric.setup_dataloaders(loader()):
        optimizer.zero_grad()
        fabric.backward(nn.functional.cross_entropy(model(x), y))
        norm = fabric.clip_gradients(model, optimizer, max_norm=0.5)
        optimizer.step()
    norm = norm.float()  # steppe's is never in half precision
    state = {"model": model, "optimizer": optimizer, "norm": norm}
    fabric.save("fabric.ckpt", state)
    nn.init.zeros_(model.module[0].weight)
    fabric.load("fabric.ckpt", state)
    return model.state_dict(), fabric.all_reduce(state["norm"]), fabric.all_gather(norm)


@pytest.mark.parametrize(
    "program", [optimize_by_hand, fit_compiled, find_a_learning_rate, summarize]
)
def test_program(program):
    assert_agrees(program)


@pytest.mark.parametrize(
    "precision", [pytest.param("32-true", marks=quick), "64-true", "bf16-mixed", "bf16-true"]
)
def test_fabric(precision):
    assert_agrees(train_with_fabric, precision, tolerance=2e-2 if "bf16" in precision else 1e-4)


@quick
def test_the_default_logger_writes_for_tensorboard():
    trainer = trainer_with(logger=True, max_epochs=1)
    trainer.fit(Classifier(), loader(shuffle=True), loader())
    events = EventAccumulator(trainer.log_dir).Reload()
    assert events.Scalars("loss")[0].value == trainer.callback_metrics["loss"].item()
    assert len(events.PluginTagToContent("hparams")) == 3


@pytest.mark.parametrize("batches", [2, 6])  # with 2, Lightning drops the profiler's schedule
def test_the_profiler_sees_ops(batches):
    profiler = profilers.PyTorchProfiler(".", "profile", row_limit=-1)
    trainer_with(profiler=profiler, limit_train_batches=batches).fit(Classifier(), loader())
    assert "aten::linear" in Path("fit-profile.txt").read_text()
    assert list(Path().glob("*.pt.trace.json"))
