"""The schedulers, against PyTorch's."""

import copy

import numpy as np
import pytest
import torch

import steppe

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch")

SCHEDULES = {
    "lambda": lambda s, o, **k: s.LambdaLR(o, [lambda e: 1 / (1 + e), lambda e: 0.9**e], **k),
    "multiplicative": lambda s, o, **k: s.MultiplicativeLR(o, lambda e: 1 - 1 / (2 + e), **k),
    "step": lambda s, o, **k: s.StepLR(o, 3, 0.7, **k),
    "multi-step": lambda s, o, **k: s.MultiStepLR(o, [9, 2, 2], **k),
    "constant": lambda s, o, **k: s.ConstantLR(o, total_iters=7, **k),
    "linear": lambda s, o, **k: s.LinearLR(o, 0.9, 0, 8, **k),
    "exponential": lambda s, o, **k: s.ExponentialLR(o, 0.8, **k),
    "polynomial": lambda s, o, **k: s.PolynomialLR(o, 9, 2, **k),
    "cosine": lambda s, o, **k: s.CosineAnnealingLR(o, 4, 0.01, **k),
    "restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 6, 2, 0.01, **k),
    "one-cycle": lambda s, o, **k: s.OneCycleLR(o, [1, 2], 15, **k),
    "three-phase": lambda s, o, **k: s.OneCycleLR(
        o, 1, epochs=3, steps_per_epoch=5, anneal_strategy="linear", three_phase=True, **k
    ),
}
COMBINED = {
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 6), s.ExponentialLR(o, 0.5)], [3, 8]
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.CosineAnnealingLR(o, 9)]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=[0, 0.02]),
    "plateau-max": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 0, 0.6, "abs", eps=0.01),
}
METRICS = [5, 4, 4, 4.5, 4, 3, 3.5, 3.5, 6, 6.5, 3, 3, 3, 7]


def make_optimizer(t, name="SGD"):
    groups = [{"params": [t.zeros(1)]}, {"params": [t.zeros(1)], "lr": 0.1}]
    return getattr(t.optim, name)(groups, lr=0.5)


def advance(scheduler, metrics=METRICS):
    history = []
    for metric in metrics:
        groups = scheduler.optimizer.param_groups
        assert scheduler.get_last_lr() == [group["lr"] for group in groups]
        history.append(
            [[g["lr"], g["betas"][0] if "betas" in g else g["momentum"]] for g in groups]
        )
        scheduler.optimizer.step()
        scheduler.step(*[metric] * hasattr(scheduler, "patience"))
    return history


def assert_same_rates(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES | COMBINED)
def test_rates(name, optimizer):
    make = (SCHEDULES | COMBINED)[name]
    assert_same_rates(
        *(
            advance(make(t.optim.lr_scheduler, make_optimizer(t, optimizer)))
            for t in (steppe, torch)
        )
    )


@pytest.mark.parametrize(("source", "target"), [(steppe, steppe), (torch, steppe), (steppe, torch)])
@pytest.mark.parametrize("name", SCHEDULES | COMBINED)
def test_state_resumes_in_either_library(name, source, target):
    make = (SCHEDULES | COMBINED)[name]
    first, second = (make(t.optim.lr_scheduler, make_optimizer(t)) for t in (source, target))
    advance(first, METRICS[:5])
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert_same_rates(advance(second, METRICS[5:]), advance(first, METRICS[5:]))


@pytest.mark.parametrize("name", SCHEDULES)
def test_last_epoch_and_jumps(name):
    def history(t):
        optimizer = make_optimizer(t)
        advance(SCHEDULES[name](t.optim.lr_scheduler, optimizer), METRICS[:4])
        scheduler = SCHEDULES[name](t.optim.lr_scheduler, optimizer, last_epoch=3)
        rates = advance(scheduler, METRICS[:4])
        scheduler.step(6.5 if name == "restarts" else 6)
        return rates + advance(scheduler, METRICS[:4])

    assert_same_rates(history(steppe), history(torch))


def test_a_tensor_rate_is_changed_in_place():
    rate = steppe.tensor(1.0)
    scheduler = steppe.optim.lr_scheduler.LambdaLR(
        steppe.optim.SGD([steppe.zeros(1)], lr=rate), lambda epoch: 0.5**epoch
    )
    scheduler.step()
    scheduler.step()
    assert rate.item() == 0.25


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda s, o: s.StepLR(None, 1), TypeError),
        (lambda s, o: s.StepLR(o, 1, last_epoch=3), KeyError),
        (lambda s, o: s.LambdaLR(o, [abs]), ValueError),
        (lambda s, o: s.LinearLR(o, 0), ValueError),
        (lambda s, o: s.ConstantLR(o, 2), ValueError),
        (lambda s, o: s.CosineAnnealingWarmRestarts(o, 0), ValueError),
        (lambda s, o: s.OneCycleLR(o, 1), ValueError),
        (lambda s, o: s.OneCycleLR(o, 1, 10).step(11), ValueError),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [1]), ValueError),
        (lambda s, o: s.SequentialLR(o, [s.ReduceLROnPlateau(o)], []), ValueError),
        (lambda s, o: s.ReduceLROnPlateau(o, "least"), ValueError),
    ],
)
@pytest.mark.parametrize("t", [steppe, torch])
def test_bad_arguments(make, error, t):
    with pytest.raises(error):
        make(t.optim.lr_scheduler, make_optimizer(t))
