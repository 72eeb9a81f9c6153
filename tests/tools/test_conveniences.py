"""Small functions in Python that packages call, each against PyTorch's."""

import numpy as np
import pytest
import torch

import steppe
from support.harness import leaves


def normal(t, *shape, seed=0):
    return t.tensor(np.random.default_rng(seed).standard_normal(shape))


def masked(name, *args, **options):
    def call(t):
        x = normal(t, 3, 5).requires_grad_()
        result = getattr(t.masked, name)(x, *args, mask=normal(t, 5, seed=1) > 0, **options)
        return result, t.autograd.grad(result.sum(), x)

    return call


def jvp(t):
    weight = normal(t, 3, seed=2).requires_grad_()
    value, slope, aux = t.func.jvp(
        lambda x, y: ((x * y * weight).sin(), y + 1),
        (normal(t, 3), normal(t, 3, seed=1)),
        (normal(t, 3, seed=3), normal(t, 3, seed=4)),
        has_aux=True,
    )
    return value, slope, aux, t.autograd.grad(slope.sum(), weight)


def grouped(t):
    tensors = [t.ones(1), t.ones(2).double(), t.ones(3)]
    groups = t.optim.Optimizer._group_tensors_by_device_and_dtype([tensors, [], tensors], True)
    return [groups[t.device("cpu"), dtype] for dtype in (t.float32, t.float64)]


def cyclic(make, **options):
    def call(t):
        optimizer = make(t)([t.ones(1, requires_grad=True)])
        scheduler = t.optim.lr_scheduler.CyclicLR(optimizer, 0.1, 0.5, 3, **options)
        seen = []
        for _ in range(17):
            group = optimizer.param_groups[0]
            seen += [group["lr"], group.get("momentum") or group["betas"][0]]
            optimizer.step()
            scheduler.step()
            scheduler.load_state_dict(scheduler.state_dict())
        return seen

    return call


CALLS = {
    "layer_norm": lambda t: t.layer_norm(normal(t, 2, 3), [3], normal(t, 3), None, 0.1, False),
    "group_norm": lambda t: t.group_norm(normal(t, 2, 4, 3), 2, normal(t, 4), None, 0.1),
    "batch_norm": lambda t: t.batch_norm(
        normal(t, 4, 2),
        normal(t, 2),
        None,
        normal(t, 2),
        normal(t, 2).exp(),
        False,
        0.1,
        0.2,
        False,
    ),
    "embedding": lambda t: t.embedding(normal(t, 4, 2), t.tensor([3, 0])),
    "max_pool2d": lambda t: t.max_pool2d(normal(t, 1, 4, 4), 2, 1),
    "threshold": lambda t: t.threshold(normal(t, 5), 0.1, 2),
    "fill_": lambda t: t.clamp_min_(t.fill_(t.ones(2), -3), -2),
    "sym": lambda t: [t.sym_max(3, 2.0), t.sym_min(1, 2), t.sym_ite(t.sym_not(True), 1, 2)],
    "shape": lambda t: [t._shape_as_tensor(t.ones(2, 3)), t.get_device(t.ones(1))],
    "softmax_backward": lambda t: t._softmax_backward_data(
        normal(t, 2, 3), normal(t, 2, 3, seed=1).softmax(1), 1, t.float64
    ),
    "fan": lambda t: t.nn.init._calculate_correct_fan(t.ones(2, 3, 4), "fan_out"),
    "masked.sum": masked("sum", 1),
    "masked.mean": masked("mean", (0, 1), keepdim=True),
    "masked.var": masked("var", 1, unbiased=False),
    "masked.std": masked("std", 1),
    "jvp": jvp,
    "grouped": grouped,
    "triangular": cyclic(lambda t: t.optim.SGD),
    "triangular2": cyclic(lambda t: t.optim.Adam, step_size_down=2, mode="triangular2"),
    "exp_range": cyclic(lambda t: t.optim.SGD, mode="exp_range", gamma=0.9),
    "scale_fn": cyclic(lambda t: t.optim.SGD, scale_fn=lambda cycle: 1 / cycle),
}


def assert_agree(call):
    ours, theirs = (
        [x.detach().numpy() if hasattr(x, "detach") else x for x in leaves(call(t))]
        for t in (steppe, torch)
    )
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_it_agrees_with_pytorch(name):
    assert_agree(CALLS[name])


@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 5), (2, 4, 3)])
@pytest.mark.parametrize("kind", [None, "matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("trivial", [True, False])
def test_orthogonal_loads_pytorchs_state_and_trains_alike(shape, kind, trivial):
    def make(t):
        module = t.nn.Module()
        module.weight = t.nn.Parameter(normal(t, *shape))
        return t.nn.utils.parametrizations.orthogonal(
            module, "weight", kind, use_trivialization=trivial
        )

    state = make(torch).state_dict()

    def train(t):
        module = make(t)
        start = module.weight
        module.load_state_dict({name: t.tensor(x.numpy()) for name, x in state.items()})
        optimizer = t.optim.SGD(module.parameters(), lr=0.1)
        for _ in range(2):
            (module.weight * normal(t, *shape, seed=1)).sum().backward()
            optimizer.step()
        return start, module.weight

    assert_agree(train)


def test_assert_close_gives_pytorchs_verdicts():
    def verdicts(t):
        x = t.tensor([1.0, 2.0])
        cases = [
            *[(x, x + step, {}) for step in (0, 1e-6, 1e-3, t.nan)],
            *[(x.half(), x + 1e-4, {"check_dtype": check}) for check in (True, False)],
            *[(x * t.nan, x * t.nan, {"equal_nan": equal}) for equal in (True, False)],
            *[(x, x + 0.1, options) for options in ({"rtol": 0, "atol": 0.2}, {"rtol": 1})],
            *[({"a": [x, None]}, other, {}) for other in ({"a": (x, None)}, {"b": x}, {"a": [x]})],
            *[(1, other, {}) for other in (1, 2, x)],
            (x, x[None], {}),
            (x[0], x[1], {}),
            (x.long() << 60, (x.long() << 60) + 1, {}),
            (x > 1, x > 0, {}),
            (x * 1j, x * 1.1j, {}),
            (x.numpy(), x.numpy() + 1, {}),
            (0.1 + 0.2, 0.3, {}),
            (t.nn.Parameter(x), x, {}),
            (t.ones(2, 2), t.ones(2, 2).t(), {"check_stride": True}),
        ]
        for actual, expected, options in cases:
            try:
                yield t.testing.assert_close(actual, expected, **options)
            except (AssertionError, TypeError, ValueError) as error:
                yield type(error)

    assert list(verdicts(steppe)) == list(verdicts(torch))
    with pytest.raises(AssertionError, match=r"^mine: .*\[0\].*1 of 2.*\(1,\): 2.0, where 3.0"):
        steppe.testing.assert_close(
            [steppe.tensor([1.0, 2])], [steppe.tensor([1.0, 3])], msg=lambda text: f"mine: {text}"
        )


@pytest.mark.parametrize("t", [steppe, torch])
def test_checks_raise_their_message(t):
    t._assert(True, "unseen")
    t._check_tensor_all(t.ones(2).bool())
    with pytest.raises(AssertionError, match="why"):
        t._assert(False, "why")
    with pytest.raises(RuntimeError, match="why"):
        t._check(False, lambda: "why")
    with pytest.raises(ValueError, match="why"):
        t._check_tensor_all_with(ValueError, t.tensor([True, False]), lambda: "why")


def test_fork_rng_and_cudnns_flags_are_undone_after_an_error():
    with pytest.raises(KeyError), steppe.random.fork_rng(), steppe.backends.cudnn.flags():
        inside, enabled = steppe.rand(3), steppe.backends.cudnn.enabled
        raise KeyError
    assert steppe.equal(steppe.rand(3), inside)
    assert (enabled, steppe.backends.cudnn.enabled) == (False, True)


def test_the_cpu_capability_is_the_target_in_use(simd_target):
    names = {"avx2": "AVX2", "avx512": "AVX512", "neon": "DEFAULT"}
    assert steppe.backends.cpu.get_cpu_capability() == names[steppe._C._simd_target()]
