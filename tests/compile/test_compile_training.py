"""A compiled training step follows each change to its model, optimizer and scheduler."""

from types import SimpleNamespace

import pytest

import steppe
from steppe import nn, optim
from steppe.nn import functional as F
from support.compiling import (
    CALLS,
    assert_change_takes_effect,
    assert_falls_back,
    assert_replays,
    batches,
    each,
    error_of,
    gradients,
)


def training(compile, make_optimizer=lambda parameters: optim.Adam(parameters, lr=0.05)):
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
    optimizer = make_optimizer(model.parameters())

    @compile
    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def train(calls=CALLS):
        for x in batches(5, 4, calls=calls):
            yield step(x, steppe.randint(3, (5,))), model.state_dict(), gradients(model)

    return SimpleNamespace(model=model, optimizer=optimizer, step=step, train=train)


@pytest.mark.parametrize(
    "kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad, optim.Adadelta]
)
def test_a_scheduler_needs_no_new_recording(kind):
    def scenario(compile):
        job = training(compile, lambda parameters: kind(parameters, lr=0.05))
        scheduler = optim.lr_scheduler.ExponentialLR(job.optimizer, 0.7)
        for seen in job.train(10):
            yield seen
            scheduler.step()

    assert assert_replays(scenario, at_least=7, tolerance=1e-4).counts.plans == 1


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.RMSprop])
def test_a_scheduler_that_cycles_the_momentum(kind):
    def scenario(compile):
        job = training(compile, lambda parameters: kind(parameters, lr=0.05))
        scheduler = optim.lr_scheduler.OneCycleLR(job.optimizer, 0.05, total_steps=11)
        for seen in job.train(10):
            yield seen
            scheduler.step()

    assert assert_replays(scenario, at_least=7, tolerance=1e-4).counts.plans == 1


def test_each_group_keeps_its_own_learning_rate():
    def scenario(compile):
        job = training(compile, lambda ps: optim.SGD([{"params": [p]} for p in ps], lr=0.1))
        yield from job.train()
        for rate, group in zip((0.3, 0.0, 0.1, 0.02), job.optimizer.param_groups):
            group["lr"] = rate
        yield from job.train()

    assert assert_replays(scenario).counts.plans == 1


def test_a_learning_rate_that_the_function_reads():
    def set_up():
        optimizer = optim.SGD([nn.Parameter(steppe.ones(1))], lr=0.1)
        return (
            lambda x: x * optimizer.param_groups[0]["lr"],
            lambda: optimizer.param_groups[0].update(lr=0.5),
        )

    assert_change_takes_effect(set_up)


@pytest.mark.parametrize("show", [repr, lambda optimizer: f"{optimizer.param_groups[0].copy()}"])
def test_a_learning_rate_that_the_function_shows(show):
    def scenario(compile):
        optimizer = optim.SGD([{"params": []}], lr=0.1)
        run = compile(lambda x: (optimizer.step(), x * len(show(optimizer))))
        for optimizer.param_groups[0]["lr"] in (0.5, 0.125):
            yield from map(run, batches(4))

    assert_replays(scenario)


def reload_optimizer(job):
    saved = job.optimizer.state_dict()
    saved["state"] = {
        index: {name: value * 2 for name, value in state.items()}
        for index, state in saved["state"].items()
    }
    job.optimizer.load_state_dict(saved)


def halve_the_first_parameter(optimizer, args, kwargs):
    optimizer.param_groups[0]["params"][0].detach().mul_(0.5)


TRAINING_CHANGES = {
    "weight_decay": lambda job: job.optimizer.param_groups[0].update(weight_decay=0.5),
    "betas": lambda job: job.optimizer.param_groups[0].update(betas=(0.5, 0.9)),
    "cleared state": lambda job: job.optimizer.state.clear(),
    "loaded state": reload_optimizer,
    "frozen parameter": lambda job: job.model[0].weight.requires_grad_(False),
    "data": lambda job: setattr(job.model[0].weight, "data", steppe.randn(6, 4)),
    "eager step": lambda job: job.optimizer.step(),
    "step hook": lambda job: job.optimizer.register_step_post_hook(halve_the_first_parameter),
}


@each(TRAINING_CHANGES)
def test_a_change_between_training_steps(entry):
    def scenario(compile):
        job = training(compile)
        yield from job.train()
        entry(job)
        yield from job.train()

    assert_replays(scenario, at_least=CALLS, tolerance=1e-4)


def test_a_hook_for_every_optimizer():
    def scenario(compile):
        job = training(compile)
        yield from job.train()
        with optim.optimizer.register_optimizer_step_pre_hook(halve_the_first_parameter):
            yield from job.train()
        yield from job.train()

    assert_replays(scenario, at_least=CALLS, tolerance=1e-4)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradients_accumulate(set_to_none):
    def scenario(compile):
        model = nn.Linear(4, 3)
        run = compile(lambda x: model(x).square().sum().backward())
        for _ in range(3):
            for x in batches(5, 4):
                yield run(x), gradients(model)
            kept = gradients(model)
            model.zero_grad(set_to_none=set_to_none)
            run(x)
            yield kept, gradients(model)

    assert_replays(scenario, at_least=12)


def test_a_hook_added_to_a_parameter_later():
    def scenario(compile):
        job = training(compile, lambda parameters: optim.SGD(parameters, lr=0.1))
        yield from job.train()
        job.model[0].weight.register_hook(lambda gradient: gradient * 5)
        yield from job.train()

    assert assert_falls_back(scenario).counts.replays >= 3


def test_a_failed_step_leaves_the_model_as_it_was():
    def scenario(compile):
        job = training(compile)
        yield from job.train()
        yield error_of(job.step, steppe.ones(5, 4), steppe.tensor([0, 1, 7, 2, 0]))
        yield job.model.state_dict(), job.optimizer.state_dict()
        yield from job.train()

    assert_replays(scenario, at_least=CALLS, tolerance=1e-4)
