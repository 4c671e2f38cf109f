"""Attention pooling at three depths (Wibawa et al. 2022)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from carmil.mil.base import MilOutput, mlp, softmax_over_tiles, weighted_sum


class MultiDeepMIL(nn.Module):
    """Each layer's tiles are pooled by their own attention, and the three results are added."""

    def __init__(self, dim: int, width: int = 128) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([dim, *[width] * 3]))
        self.scores = nn.ModuleList(mlp(width, 128, 1, activation=nn.Tanh) for _ in self.layers)
        self.head = nn.Linear(width, 1)

    def forward(self, features: Tensor, mask: Tensor) -> MilOutput:
        tiles, attention, pooled = features, [], []
        for layer, score in zip(self.layers, self.scores, strict=True):
            tiles = layer(tiles).relu()
            attention.append(softmax_over_tiles(score(tiles), mask))
            pooled.append(weighted_sum(attention[-1], tiles))
        return MilOutput(self.head(sum(pooled))[:, 0], torch.stack(attention).mean(0))
