"""These tests run where `torch` is steppe: see scripts/package-check."""

import os

import pytest
import torch

import steppe

assert torch.Tensor is steppe.Tensor, "run these tests with scripts/package-check"
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", USE_HUB_KERNELS="0")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    """Packages write their logs and checkpoints where they run."""
    monkeypatch.chdir(tmp_path)
