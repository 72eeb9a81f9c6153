"""L-BFGS tries the points that PyTorch's tries."""

import numpy as np
import pytest
import torch

import steppe


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def ripples(x):
    return ((3 * x).sin() + 0.1 * x**2).sum()


def shallow(x):
    return 1e-3 * (1 + (x - 30) ** 2).sqrt().sum()


def trials(t, objective, options, resume=False):
    parameters = [
        t.tensor(start, dtype=t.float64, requires_grad=True)
        for start in ([-1.2, 1.0, 0.3], [[0.5], [2.0]], 4.0)  # the last gets no gradient
    ]
    optimizer, seen = t.optim.LBFGS(parameters, **options), []

    def closure():
        optimizer.zero_grad()
        x = t.nn.utils.parameters_to_vector(parameters[:2])
        seen.append(x.tolist())
        # On a nearly straight stretch the loss's last bit steers the search, so one library sums.
        point = torch.tensor(seen[-1], dtype=torch.float64, requires_grad=True)
        loss = -objective(point) if options.get("maximize") else objective(point)
        x.backward(t.tensor(torch.autograd.grad(loss, point)[0].tolist(), dtype=t.float64))
        return t.tensor(loss.item(), dtype=t.float64)

    losses = []
    for _ in range(3):
        losses.append(optimizer.step(closure).item())
        if resume:
            saved, optimizer = optimizer.state_dict(), t.optim.LBFGS(parameters)
            optimizer.load_state_dict(saved)
    state = optimizer.state[parameters[0]]
    return seen, losses, [state["n_iter"], state["func_evals"]]


@pytest.mark.parametrize("objective", [rosenbrock, ripples, shallow])
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.05, "max_iter": 3},
        {"line_search_fn": "strong_wolfe", "max_iter": 6, "history_size": 3},
        {"line_search_fn": "strong_wolfe", "max_iter": 4, "max_eval": 40, "lr": 30},
        {"line_search_fn": "strong_wolfe", "max_eval": 3, "lr": 1e-2, "maximize": True},
        {"line_search_fn": "strong_wolfe", "tolerance_grad": 0.5, "tolerance_change": 1e-2},
    ],
)
def test_trial_points(objective, options):
    got = trials(steppe, objective, options)
    for ours, theirs in zip(got, trials(torch, objective, options)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)
    assert trials(steppe, objective, options, resume=True) == got


def test_bad_arguments():
    p, q = steppe.zeros(1), steppe.zeros(1)
    with pytest.raises(ValueError, match="one parameter group"):
        steppe.optim.LBFGS([{"params": [p]}, {"params": [q]}])
    with pytest.raises(TypeError, match="closure"):
        steppe.optim.LBFGS([p]).step()
    with pytest.raises(RuntimeError, match="strong_wolfe"):
        steppe.optim.LBFGS([p], line_search_fn="armijo").step(lambda: 0)
