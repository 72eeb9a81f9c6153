import numpy as np
import pytest
import torch

import steppe
from steppe._view_copies import FUNCTIONS

ARGUMENTS = {
    "as_strided_copy": ((2, 2), (1, 2), 1),
    "expand_copy": ((4, -1, 2),),
    "narrow_copy": (0, 1, 2),
    "permute_copy": ((1, 0),),
    "select_copy": (1, -1),
    "slice_copy": (-2, 0, 9, 2),
    "split_copy": (2,),
    "split_with_sizes_copy": ([1, 2],),
    "transpose_copy": (0, 1),
    "unfold_copy": (0, 2, 1),
    "unsqueeze_copy": (1,),
    "view_copy": ((2, 3),),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_copy_of_a_view_matches_pytorch(name):
    def run(lib):
        leaf = lib.arange(6.0).reshape(3, 2)
        # PyTorch has no gradient for these.
        leaf.requires_grad_(name not in ("detach_copy", "view_as_complex_copy"))
        x = leaf * (1 + 2j if name == "view_as_real_copy" else 1)
        result = getattr(lib, name)(x, *ARGUMENTS.get(name, ()))
        parts = [result] if isinstance(result, lib.Tensor) else result
        x.detach().zero_()
        assert all(part.is_contiguous() for part in parts)
        if leaf.requires_grad:
            sum(part.abs().sum() for part in parts).backward()
            parts = [*parts, leaf.grad]
        return [part.detach().numpy() for part in parts]

    for ours, theirs in zip(run(steppe), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)


def test_narrow_copy_is_a_method_too():
    x = steppe.arange(4)
    assert x.narrow_copy(0, 1, 2).add_(1).tolist() == [2, 3]
    assert x.tolist() == [0, 1, 2, 3]
