"""accelerate trains, checkpoints and loads large models as it does on PyTorch."""

import tempfile

import accelerate
import pytest
import torch
from accelerate.state import AcceleratorState
from torch import nn

from packages.oracle import assert_agrees, normal, seeded


def network():
    return nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 2))


def trained(precision):
    AcceleratorState._reset_state(reset_partial_state=True)  # it is set once in a process
    accelerator = accelerate.Accelerator(
        cpu=True, mixed_precision=precision, gradient_accumulation_steps=2
    )
    model = seeded(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    data = torch.utils.data.TensorDataset(normal(22, 6), normal(22, 2, seed=1))
    model, optimizer, loader, schedule = accelerator.prepare(
        model,
        optimizer,
        torch.utils.data.DataLoader(data, batch_size=4),
        torch.optim.lr_scheduler.StepLR(optimizer, 2),
    )

    def epoch():
        for inputs, targets in loader:
            with accelerator.accumulate(model):
                loss = nn.functional.mse_loss(model(inputs), targets)
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            yield accelerator.gather_for_metrics(loss).item()

    with tempfile.TemporaryDirectory() as folder:
        first = list(epoch())
        accelerator.save_state(folder)
        second = list(epoch())
        accelerator.load_state(folder)
        assert list(epoch()) == second
    AcceleratorState._reset_state(reset_partial_state=True)
    return first, second


@pytest.mark.quick
@pytest.mark.parametrize(("precision", "tolerance"), [("no", 1e-4), ("bf16", 4 * 2**-7)])
def test_training_and_resuming(precision, tolerance):
    assert_agrees(trained, precision, tolerance=tolerance)


def dispatched(device_map):
    with accelerate.init_empty_weights():
        model = network()
    assert all(parameter.is_meta for parameter in model.parameters())
    with tempfile.TemporaryDirectory() as folder:
        accelerate.Accelerator().save_model(seeded(network()), folder, max_shard_size=400)
        model = accelerate.load_checkpoint_and_dispatch(
            model, folder, device_map, offload_folder=f"{folder}/offloaded"
        )
        return model(normal(3, 6))


@pytest.mark.parametrize("device_map", ["auto", {"0": "cpu", "1": "cpu", "2": "cpu", "3": "disk"}])
def test_loading_into_an_empty_model(device_map):
    assert_agrees(dispatched, device_map)
