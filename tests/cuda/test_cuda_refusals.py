"""What CUDA refuses, beyond the table of ops, and that the docs list it."""

import re
from pathlib import Path

import pytest

import steppe
import steppe.distributed as dist
import steppe.nn.functional as F
from ops import all_ops
from steppe import distributions, nn
from support.cuda_refusals import REFUSED, listed_name, refusal_of
from support.on_cuda import needs_cuda

COMPLEX = "this function of complex tensors"


def test_the_docs_list_what_the_tests_do():
    page = Path(__file__).parents[2] / "docs/reference/cuda.md"
    rows = re.findall(r"^\| (.+) \| (.+) \|$", page.read_text().split("## Limits")[1], re.M)[1:]
    listed = {first.strip("`").lower(): set(re.findall("`(.+?)`", ops)) for first, ops in rows}
    assert listed == {feature.lower(): set(names) for feature, names in REFUSED.items()}


def test_each_listed_op_is_tried():
    listed = {name for feature in REFUSED.keys() - {COMPLEX} for name in REFUSED[feature]}
    assert not listed - set(map(listed_name, all_ops()))


@needs_cuda
@pytest.mark.parametrize("name", REFUSED[COMPLEX])
def test_functions_of_complex_tensors(name):
    z = steppe.ones(3, dtype=steppe.cfloat, device="cuda")
    with pytest.raises(
        NotImplementedError, match=f"^{name}: there is no CUDA kernel for {COMPLEX}"
    ):
        getattr(z, name)(*[z][: name == "pow"])


# The table makes the operands of the first four with other factorisations.
BUILT_ON_FACTORISATIONS = {
    "lu_solve": lambda x, pivots: steppe.linalg.lu_solve(x, pivots, x),
    "ldl_solve": lambda x, pivots: steppe.linalg.ldl_solve(x, pivots, x),
    "lu_unpack": steppe.lu_unpack,
    "orgqr": lambda x, _: steppe.orgqr(x, x[0]),
    "MultivariateNormal": lambda x, _: distributions.MultivariateNormal(x[0], x),
    "LowRank": lambda x, _: distributions.LowRankMultivariateNormal(x[0], x, x.diag()),
    "Wishart": lambda x, _: distributions.Wishart(3.0, x),
    "positive_definite": lambda x, _: distributions.constraints.positive_definite.check(x),
    "orthogonal": lambda x, _: nn.utils.parametrizations.orthogonal(nn.Linear(2, 3).cuda())(x),
}


@needs_cuda
@pytest.mark.parametrize("name", BUILT_ON_FACTORISATIONS)
def test_what_is_built_on_factorisations(name):
    pivots = steppe.tensor([1, 2], dtype=steppe.int32, device="cuda")
    with pytest.raises(NotImplementedError, match=refusal_of("factorisations")):
        BUILT_ON_FACTORISATIONS[name](steppe.eye(2, device="cuda"), pivots)


@needs_cuda
@pytest.mark.parametrize(
    "call",
    [
        steppe.complex,
        steppe.polar,
        lambda a, b: a * 1j + b,
        lambda a, b: (a * 1j).mul_(b),
        lambda a, b: F.grid_sample(a[None, None], b[None, None], align_corners=True),
        lambda a, b: F.embedding_bag(a.long(), b),
        lambda a, b: a.scatter_reduce(0, a.long(), b, "amax"),
    ],
)
def test_compositions_do_not_mix_devices(call):
    on_gpu, on_cpu = steppe.ones(2, 2, device="cuda"), steppe.ones(2, 2)
    for operands in ((on_gpu, on_cpu), (on_cpu, on_gpu)):
        with pytest.raises(RuntimeError, match=r"(?s)(?=.*cuda:0)(?=.*cpu)"):
            call(*operands)


@needs_cuda
def test_what_runs_only_on_the_cpu():
    model = nn.Linear(2, 2).cuda()
    with pytest.raises(ValueError, match=r"nuts: .*CPU"):
        steppe.infer.nuts(lambda p: -p["x"].square().sum(), {"x": model.bias.detach()})
    with pytest.raises(NotImplementedError, match=r"DataParallel: .* between GPUs"):
        nn.DataParallel(model, [0, 1])
    dist.init_process_group(rank=0, world_size=1)
    try:
        with pytest.raises(RuntimeError, match=r"all_reduce: .* CUDA"):
            dist.all_reduce(model.bias)
        with pytest.raises(NotImplementedError, match=r"DistributedDataParallel: .* cuda:0"):
            nn.parallel.DistributedDataParallel(model)
    finally:
        dist.destroy_process_group()
