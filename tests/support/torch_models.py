"""PyTorch models for the tests and the benchmark of the torch.compile back end."""

import runpy
from pathlib import Path

import torch
from torch import nn

resnet18 = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet18.py"))["make_model"]


def conv(inputs, outputs, size, stride=1, groups=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def mobilenet():
    """Inverted residual blocks with depthwise convolutions, in-place ReLU6 and dropout."""

    def unit(inputs, outputs, size, stride=1, groups=1):
        layers = conv(inputs, outputs, size, stride, groups), nn.BatchNorm2d(outputs)
        return nn.Sequential(*layers, nn.ReLU6(inplace=True))

    def block(inputs, outputs, stride):
        wide = 4 * inputs
        layers = unit(inputs, wide, 1), unit(wide, wide, 3, stride, wide), conv(wide, outputs, 1)
        kind = Residual if inputs == outputs else nn.Sequential
        return kind(*layers, nn.BatchNorm2d(outputs))

    blocks = block(8, 8, 1), block(8, 16, 2), block(16, 16, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(16, 5)
    return nn.Sequential(unit(3, 8, 3, 2), *blocks, *head)


class FaceNet(nn.Module):
    """PReLU layers and overhanging pools, with a head for scores and one for an embedding."""

    def __init__(self):
        super().__init__()
        first = nn.Conv2d(3, 14, 3), nn.PReLU(14), nn.MaxPool2d(3, 2, ceil_mode=True)
        second = nn.Conv2d(14, 24, 3), nn.PReLU(24), nn.MaxPool2d(3, 2, ceil_mode=True)
        self.body = nn.Sequential(*first, *second)
        self.dense, self.slope = nn.Linear(384, 32), nn.PReLU(32)
        self.scores, self.embedding = nn.Linear(32, 2), nn.Linear(32, 8)

    def forward(self, x):
        x = self.body(x).permute(0, 3, 2, 1).contiguous()
        x = self.slope(self.dense(x.view(x.size(0), -1)))
        return self.scores(x).softmax(1), nn.functional.normalize(self.embedding(x))


class TextCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 12)
        self.convs = nn.ModuleList(nn.Conv2d(1, 6, (width, 12)) for width in (3, 4, 5))
        self.dropout, self.head = nn.Dropout(0.5), nn.Linear(18, 2)

    def forward(self, words):
        x = self.table(words).unsqueeze(1)
        maps = [conv(x).relu().squeeze(3) for conv in self.convs]
        pooled = [nn.functional.max_pool1d(m, m.size(2)).squeeze(2) for m in maps]
        return self.head(self.dropout(torch.cat(pooled, 1)))


class Decoder(nn.Module):
    """Causal attention with grouped heads, and then attention under a mask."""

    def __init__(self):
        super().__init__()
        self.table, self.split, self.norm = (
            nn.Embedding(50, 16),
            nn.Linear(16, 32),
            nn.LayerNorm(16),
        )

    def forward(self, words):
        attend = nn.functional.scaled_dot_product_attention
        parts = self.split(self.table(words)).split([16, 8, 8], 2)
        q, k, v = (part.unflatten(2, (-1, 4)).transpose(1, 2) for part in parts)
        x = attend(q, k, v, is_causal=True, enable_gqa=True)
        x = attend(x, q, x, (words > 10)[:, None, None], scale=0.3)
        return self.norm(x.transpose(1, 2).flatten(2))
