"""Runs a program on the CPU and on CUDA, and compares."""

import pytest

import steppe
from support.harness import leaves

needs_cuda = pytest.mark.skipif(not steppe.cuda.is_available(), reason="needs CUDA")


class Place:
    """A device, and inputs there that have the same values on any other."""

    def __init__(self, device):
        self.device = device

    def __call__(self, item):
        """Moves a module or a tensor, or makes a tensor of numbers."""
        return (item if hasattr(item, "to") else steppe.tensor(item)).to(self.device)

    def normal(self, *shape, dtype=None):
        return self(steppe.randn(shape, dtype=dtype))

    def leaf(self, *shape, dtype=None):
        return self.normal(*shape, dtype=dtype).requires_grad_()

    def indices(self, *shape, high):
        return self(steppe.randint(high, shape))


def with_gradients(function, *inputs):
    """The results of a call, and the gradients of its inputs and of a module's parameters."""
    results = leaves(function(*inputs))
    ends = [x for x in results if x is not None and x.requires_grad]
    parameters = function.parameters() if isinstance(function, steppe.nn.Module) else []
    sources = [x for x in (*inputs, *parameters) if x.requires_grad]
    seeds = [steppe.randn(x.shape).to(x) + (1j if x.is_complex() else 0) for x in ends]
    return results, steppe.autograd.grad(ends, sources, seeds, allow_unused=True)


def assert_as_on_the_cpu(program, tolerance=1e-4):
    """Each tensor that `program(place)` returns must be on the place's device."""
    outcomes = []
    for device in ("cuda", "cpu"):
        steppe.manual_seed(0)
        outcomes.append(leaves(program(Place(device))))
    assert any(isinstance(each, steppe.Tensor) for each in outcomes[0])
    for got, want in zip(*outcomes, strict=True):
        if not isinstance(want, steppe.Tensor):
            assert got == want
            continue
        assert got.is_cuda
        got, want = (steppe.view_as_real(x) if x.is_complex() else x for x in (got, want))
        steppe.testing.assert_close(got.cpu(), want, rtol=tolerance, atol=tolerance, equal_nan=True)
