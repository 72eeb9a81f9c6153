"""An actor and a critic that learn to walk to the origin."""

import numpy as np
import torch
import torch.nn.functional as F
from _common import report, rng, seeded
from torch import nn
from torch.distributions.categorical import Categorical

net = seeded(nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 4))).double()
optimizer = torch.optim.RMSprop(net.parameters(), lr=1e-3)


def episode():
    position, steps = rng.normal(), []
    for time in range(20):
        out = net(torch.from_numpy(np.array([position, time / 20])))
        policy = Categorical(F.softmax(out[:3], dim=-1))
        action = (policy.probs.cumsum(0) < rng.random()).sum().clamp(max=2)
        position += 0.2 * (action.item() - 1)
        steps.append((policy.log_prob(action), policy.entropy(), out[3], -abs(position)))
    *tensors, rewards = zip(*steps)
    return *map(torch.stack, tensors), torch.tensor(rewards, dtype=torch.float64)


def train():
    losses = []
    for _ in range(15):
        log_probs, entropies, values, rewards = episode()
        returns = rewards.flip(0).cumsum(0).flip(0)
        returns = (returns - returns.mean()) / (returns.std() + 1e-8)
        loss = -(log_probs * (returns - values.detach())).sum() - 0.01 * entropies.mean()
        loss += F.smooth_l1_loss(values, returns)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
        losses.append(loss.item())
    return losses


report(train)
