"""A network that solves u'' = -u by its own derivatives, with Adam and then L-BFGS."""

import torch
from _common import report, seeded
from torch import nn

layers = nn.Linear(1, 20), nn.Tanh(), nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 1)
net = seeded(nn.Sequential(*layers)).double()
x = torch.linspace(0, 3, 40, dtype=torch.float64)[:, None].requires_grad_()
adam = torch.optim.Adam(net.parameters(), lr=1e-2)
lbfgs = torch.optim.LBFGS(net.parameters(), max_iter=8, line_search_fn="strong_wolfe")


def slope(y):
    return torch.autograd.grad(y, x, grad_outputs=torch.ones_like(y), create_graph=True)[0]


def closure():
    net.zero_grad()
    u = net(x)
    du = slope(u)
    loss = torch.mean((slope(du) + u) ** 2) + u[0, 0] ** 2 + (du[0, 0] - 1) ** 2
    loss.backward()
    return loss


def train():
    losses = [adam.step(closure).item() for _ in range(80)]
    return [*losses[::20], lbfgs.step(closure).item(), closure().item()]


report(train)
