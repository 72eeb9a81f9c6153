"""The collectives of `distributed.nn` have the gradient of the sum of all ranks' losses."""

SCRIPT = """
import pytest, torch, torch.distributed as dist
from torch.distributed.nn.functional import all_gather, all_reduce

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)

def derivatives(loss, x):
    (first,) = torch.autograd.grad(loss, x, create_graph=True)
    return first, torch.autograd.grad(first.square().sum(), x)[0]

for shape in [(), (3, 2)]:
    for on_ranks, at_once in [
        (all_reduce, lambda rows: rows.sum(0)),
        (lambda x: all_reduce(x, dist.ReduceOp.AVG), lambda rows: rows.mean(0)),
        (lambda x: torch.stack(all_gather(x)), lambda rows: rows),
        (lambda x: all_gather(x)[-1].mul_(2), lambda rows: 2 * rows[-1]),
    ]:
        rows = torch.randn(size, *shape, dtype=torch.float64, requires_grad=True)
        x = rows[rank].detach().t().clone().t().requires_grad_()
        loss = lambda y, rank: (y + rank).sin().sum()
        result, expected = on_ranks(x), at_once(rows)
        torch.testing.assert_close([result, x], [expected, rows[rank]])
        whole = derivatives(sum(loss(expected, each) for each in range(size)), rows)
        torch.testing.assert_close(derivatives(loss(result, rank), x), [d[rank] for d in whole])

with pytest.raises(NotImplementedError, match="no gradient for ReduceOp.MAX"):
    all_reduce(x, dist.ReduceOp.MAX).sum().backward()
"""


def test_first_and_second_derivatives(run_ranks):
    run_ranks(2, SCRIPT)
