"""A variational autoencoder."""

import torch
import torch.nn.functional as F
from _common import normal, report, seeded
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.utils.data import DataLoader, TensorDataset

encoder = seeded(nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 8)))
decoder = seeded(nn.Sequential(nn.Linear(4, 32), nn.LayerNorm(32), nn.SiLU(), nn.Linear(32, 64)))
optimizer = torch.optim.AdamW([*encoder.parameters(), *decoder.parameters()], lr=3e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
loader = DataLoader(TensorDataset((normal(256, 1, 8, 8) > 0.5).float()), batch_size=16)


def train():
    losses = []
    for _ in range(6):
        for (images,) in loader:
            mean, spread = encoder(images).chunk(2, dim=1)
            posterior = Normal(mean, F.softplus(spread) + 1e-3)
            guess = torch.sigmoid(decoder(mean + posterior.scale * normal(*mean.shape)))
            loss = F.binary_cross_entropy(guess, images.view(-1, 64), reduction="sum")
            loss = loss + kl_divergence(posterior, Normal(0.0, 1.0)).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


report(train)
