"""einops takes steppe's tensors for PyTorch's."""

import einops
import pytest
import torch
from einops.layers.torch import EinMix, Rearrange, Reduce

from packages.oracle import assert_agrees, normal, seeded

pytestmark = pytest.mark.quick


def functions():
    x = normal(2, 4, 6).requires_grad_()
    packed, shapes = einops.pack([x, x[:, 0]], "b * w")
    results = [
        einops.rearrange(x, "b (h p) (w q) -> b (h w) (p q)", p=2, q=3),
        einops.rearrange([x, x], "n b h w -> b h (n w)"),
        einops.repeat(x, "b h w -> b (h 2) w c", c=3),
        einops.einsum(x, x, "b i w, b j w -> b i j"),
        *(
            einops.reduce(x, "b (h 2) w -> h b", how)
            for how in ("min", "max", "sum", "mean", "prod")
        ),
        *einops.unpack(packed, shapes, "b * w"),
    ]
    gradient = torch.autograd.grad(sum(result.square().sum() for result in results), x)
    return results, gradient, einops.asnumpy(x)


def layers():
    model = torch.nn.Sequential(
        Rearrange("b c (h 1) -> b h c"),
        EinMix("b h c -> b h d", weight_shape="c d", bias_shape="d", c=4, d=5),
        Reduce("b h d -> b d", "mean"),
    )
    return seeded(model)(normal(2, 4, 6))


@pytest.mark.parametrize("program", [functions, layers])
def test_results_and_gradients(program):
    assert_agrees(program)
