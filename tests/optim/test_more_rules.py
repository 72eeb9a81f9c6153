"""Variants of Adam, the optimizers that are written in ops, weight averages and `_foreach_*`."""

import importlib

import pytest
import torch

import steppe
from steppe._foreach import FUNCTIONS
from support.comparing import like_pytorch, raised
from support.compiling import assert_replays, batches

DECAY = {"weight_decay": 0.1, "maximize": True}
ADAMS = [{}, DECAY | {"betas": (0.8, 0.9), "eps": 1e-3}]
RULES = {
    "Adamax": ADAMS,
    "NAdam": [*ADAMS, DECAY | {"decoupled_weight_decay": True, "momentum_decay": 0.5}],
    "RAdam": [*ADAMS, DECAY | {"decoupled_weight_decay": True}],
    "ASGD": [{}, DECAY | {"t0": 3, "lambd": 0.1}],
    "Rprop": [{}, {"maximize": True, "etas": (0.3, 2), "step_sizes": (1e-2, 0.1)}],
    "Adafactor": [{}, DECAY | {"lr": 0.5, "d": 2, "eps": (1e-2, 2)}],
    "Muon": [
        {},
        {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"},
        {"adjust_lr_fn": "spectral_unclamped"},
    ],
}
CASES = [(name, options) for name, listed in RULES.items() for options in listed]


def ours(x):
    return steppe.tensor(x.detach().numpy())


def theirs(x):
    return torch.from_numpy(x.detach().numpy().copy())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_steps_and_state_agree_with_pytorch(name, options, dtype):
    results = []
    for t, convert in ((steppe, ours), (torch, theirs)):
        torch.manual_seed(0)
        shapes = [(7, 11), (5, 3)] + [(37,), (2, 3, 4)] * (name != "Muon")
        parameters = [t.nn.Parameter(convert(torch.randn(s, dtype=dtype))) for s in shapes]
        optimizer = getattr(t.optim, name)(parameters, **options)
        for step in range(12):
            for i, p in enumerate(parameters):  # so that their counts differ
                p.grad = convert(torch.randn(*p.shape, dtype=dtype)) if step >= i else None
            optimizer.step()
            if step == 8 and dtype == torch.float32:
                optimizer.load_state_dict(optimizer.state_dict())
        state = [{k: theirs(v) for k, v in optimizer.state[p].items()} for p in parameters]
        results.append(([theirs(p) for p in parameters], state, set(optimizer.param_groups[0])))
    assert results[0][2] == results[1][2]
    # Muon's iterations are in bfloat16, and the scalars in the state are float32.
    tolerance = 2e-4 if name == "Muon" else 1e-5 if dtype == torch.float32 else 1e-7
    torch.testing.assert_close(results[0][:2], results[1][:2], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", RULES)
def test_a_compiled_step_follows_the_learning_rate(name):
    def scenario(compile):
        layer = steppe.nn.Linear(3, 4, bias=name != "Muon")
        optimizer = getattr(steppe.optim, name)(layer.parameters())

        @compile
        def step(x):
            optimizer.zero_grad()
            layer(x).sin().sum().backward()
            optimizer.step()

        for optimizer.param_groups[0]["lr"] in (0.01, 0.03):
            for x in batches(5, 3):
                step(x)
                yield list(layer.parameters())

    assert_replays(scenario, tolerance=1e-3 if name == "Muon" else 1e-5)


@pytest.mark.parametrize("name", RULES)
def test_half_parameters_have_float32_state_and_bad_rates_are_refused(name):
    p = steppe.nn.Parameter(steppe.ones(2, 2, dtype=steppe.bfloat16))
    optimizer = getattr(steppe.optim, name)([p], lr=0.5)
    p.grad = steppe.ones_like(p)
    optimizer.step()
    assert (p < 1).all() and {x.dtype for x in optimizer.state[p].values()} == {steppe.float32}
    with pytest.raises(ValueError, match=f"{name}.*lr"):
        type(optimizer)([p], lr=-1)


def swa_utils(t):
    return importlib.import_module(f"{t.__name__}.optim.swa_utils")


def rounded(values):
    return [round(float(value), 4) for value in values]


@like_pytorch
def test_averaged_models(t):
    utils, seen = swa_utils(t), []
    ema = {"multi_avg_fn": utils.get_ema_multi_avg_fn(0.5), "use_buffers": True}
    for options in ({}, ema, {"avg_fn": utils.get_ema_avg_fn(0.75)}):
        model = t.nn.BatchNorm1d(1)
        average = utils.AveragedModel(model, **options)
        for value in (1, 3, 8):
            for tensor in model.state_dict().values():
                tensor.fill_(value)
            average.update_parameters(model)
        seen += list(average.state_dict()), rounded(average.state_dict().values())
        utils.update_bn([(t.arange(4.0).view(4, 1) * i, None) for i in (1, 2)], average.eval())
        seen += rounded(average.state_dict().values()), average.training, average.module.momentum
    return seen


@like_pytorch
def test_the_averaging_schedule(t):
    seen = []
    for options in ((4, "cos"), (3, "linear"), (0, "cos")):
        optimizer = t.optim.SGD([t.ones(1, requires_grad=True)], lr=1)
        scheduler = swa_utils(t).SWALR(optimizer, 0.1, *options)
        for _ in range(6):
            seen += rounded(scheduler.get_last_lr())
            optimizer.step()
            scheduler.step()
    return seen


@pytest.mark.parametrize("name", FUNCTIONS)
def test_foreach_functions_agree_with_pytorch(name):
    stem = name.removeprefix("_foreach_").rstrip("_")
    forms = [lambda a, b, c: (a,)]
    if stem in "add clamp_max clamp_min div maximum minimum mul pow sub".split():
        forms = [lambda a, b, c: (a, b), lambda a, b, c: (a, 0.5), lambda a, b, c: (a, [0.3, 2])]
    elif stem in ("addcdiv", "addcmul"):
        forms = [lambda *x: x, lambda *x: (*x, -2), lambda *x: (*x, [0.5, 2])]
    elif stem in ("lerp", "copy"):
        forms = [lambda a, b, c: (a, b, 0.25) if stem == "lerp" else (a, b)]
    for form in forms:
        results = []
        for t, convert in ((steppe, ours), (torch, theirs)):
            torch.manual_seed(0)
            lists = [[convert(torch.rand(3)), convert(torch.rand(2, 2))] for _ in range(3)]
            result = getattr(t, name)(*form(*lists))
            results.append([theirs(x) for x in (lists[0] if name.endswith("_") else result)])
        torch.testing.assert_close(*results)


@like_pytorch
def test_foreach_refuses_lists_that_differ(t):
    return [raised(t._foreach_add, x, [t.ones(1)] * 2) for x in ([], [t.ones(1)])]
