"""Options and fixtures that all the tests share."""

import gc
import sys

import pytest

import steppe
from support.harness import SIMD_TARGETS, simd


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device that runs the table of ops")


def pytest_collection_finish():
    """Spares each later garbage collection a walk through PyTorch's modules and all the tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(params=SIMD_TARGETS)
def simd_target(request):
    """Runs the test once on each SIMD target that this CPU has."""
    with simd(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _seeded():
    steppe.manual_seed(0)


@pytest.fixture(autouse=True)
def _oracle_validates():
    """torch.compile turns the validation of distributions off for the whole process."""
    yield
    if distributions := sys.modules.get("torch.distributions"):
        distributions.Distribution.set_default_validate_args(True)
