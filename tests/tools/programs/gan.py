"""A small convolutional GAN."""

import torch
import torch.backends.cudnn as cudnn
import torch.nn as nn
import torch.optim as optim
from _common import normal, report, seeded

cudnn.benchmark = True
maker = nn.Sequential(
    *(nn.ConvTranspose2d(8, 16, 4, bias=False), nn.BatchNorm2d(16), nn.ReLU(True)),
    *(nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Tanh()),
)
judge = nn.Sequential(
    *(nn.Conv2d(1, 16, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(16, 1, 4), nn.Sigmoid())
)
making, judging = (
    optim.Adam(seeded(net).parameters(), lr=2e-4, betas=(0.5, 0.999)) for net in (maker, judge)
)
criterion = nn.BCELoss()


def train():
    losses = []
    for _ in range(40):
        judge.zero_grad()
        label = torch.full((8,), 1.0)
        criterion(judge(normal(8, 1, 8, 8).tanh()).view(-1), label).backward()
        fake = maker(normal(8, 8, 1, 1))
        criterion(judge(fake.detach()).view(-1), label.fill_(0)).backward()
        judging.step()

        maker.zero_grad()
        loss = criterion(judge(fake).view(-1), label.fill_(1))
        loss.backward()
        making.step()
        losses.append(loss.item())
    return losses[::8]


report(train)
