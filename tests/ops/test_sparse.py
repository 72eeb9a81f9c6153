"""Sparse tensors in coordinate format."""

import copy
import io

import numpy as np
import pytest
import torch

import steppe

RANDOM = np.random.default_rng(0)
INDICES = np.stack([RANDOM.integers(0, 4, 14), RANDOM.integers(0, 6, 14)]).astype("int32")
VALUES, DENSE = RANDOM.standard_normal(14), RANDOM.standard_normal((6, 5))

USES = {
    "to_dense": lambda t, s, d: s.to_dense(),
    "values": lambda t, s, d: s.coalesce().values(),
    "indices": lambda t, s, d: s.coalesce().indices(),
    "spmm": lambda t, s, d: t.spmm(s, d),
    "sparse.mm": lambda t, s, d: t.sparse.mm(s.t(), d.T),
    "mm": lambda t, s, d: t.mm(s, d) + s.mm(d),
    "on the right": lambda t, s, d: d @ s + t.matmul(d, s),
    "vector": lambda t, s, d: s @ d[:, 0],
    "dense + sparse": lambda t, s, d: d.T + s,
    "sparse + sparse": lambda t, s, d: (s + -s * 3).to_dense(),
    "to_sparse": lambda t, s, d: d.relu().to_sparse() @ d.T,
    "scalar": lambda t, s, d: d[0, 0].detach().to_sparse().to_dense(),
    "float": lambda t, s, d: s.to("cpu").float().to_dense(),
    "integers": lambda t, s, d: (s * 9).long() @ (d * 9).long(),
    "no columns": lambda t, s, d: s.detach() @ d.detach()[:, :0],
    "no entries": lambda t, s, d: (0 * d.detach()).to_sparse() @ d.T,
    "copy": lambda t, s, d: copy.deepcopy(s.detach()).to_dense(),
}


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("use", USES)
def test_agrees_with_pytorch(use):
    def run(t):
        leaves = [t.tensor(array, requires_grad=True) for array in (VALUES, DENSE)]
        result = USES[use](t, t.sparse_coo_tensor(INDICES, leaves[0], (5, 6)), leaves[1])
        if result.requires_grad:
            result.square().sum().backward()
        found = [result, *(leaf.grad for leaf in leaves if leaf.grad is not None)]
        return [each.detach().numpy() for each in found]

    for ours, theirs in zip(run(steppe), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)


def test_the_size_follows_from_the_indices():
    made = steppe.sparse_coo_tensor([[0, 2], [1, 0]], [1, 2], dtype=steppe.float32)
    assert (made.shape, made.dtype, made.layout) == ((3, 2), steppe.float32, steppe.sparse_coo)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda s: steppe.sparse_coo_tensor([[2]], [1.0], (2,)), "do not lie"),
        (lambda s: steppe.sparse_coo_tensor([[-1]], [1.0], (2,)), "do not lie"),
        (lambda s: steppe.sparse_coo_tensor([[0]], [[1.0]]), "values of shape"),
        (lambda s: steppe.sparse_coo_tensor([[0]], [1.0], requires_grad=True), "no grad"),
        (lambda s: steppe.sparse_coo_tensor([[0], [0]], [1.0], (2**32, 2**32)), "too many"),
        (lambda s: s.t().values(), "coalesce"),
        (lambda s: s @ steppe.ones(3, 2), "can be multiplied"),
        (lambda s: s @ steppe.ones(2, 2).double(), "one dtype"),
        (lambda s: s @ s, "product of two"),
        (lambda s: s + 1, "tensor of shape"),
        (lambda s: steppe.add(steppe.eye(2), s, alpha=2), "add is not supported"),
        (lambda s: steppe.eye(2).add_(s), "add_ is not supported"),
        (lambda s: steppe.exp(s), "exp is not supported"),
        (lambda s: s.sum(), "sum is not supported"),
        (lambda s: s == 1, "Comparing"),
        (lambda s: steppe.save(s, io.BytesIO()), "saving"),
    ],
)
def test_all_else_is_refused(use, message):
    with pytest.raises((RuntimeError, AttributeError), match=message):
        use(steppe.eye(2).to_sparse())
