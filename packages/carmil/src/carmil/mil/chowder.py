"""A risk from the highest and lowest tile scores (Courtiol et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from carmil.mil.base import MilOutput, mlp


class Chowder(nn.Module):
    """Its attention is shared equally by the extreme tiles. Extremes that a bag lacks are 0."""

    def __init__(self, dim: int, extremes: int = 10) -> None:
        super().__init__()
        self.extremes = extremes
        self.score = mlp(dim, 128, 1, activation=nn.Sigmoid)
        self.head = mlp(2 * extremes, 128, 64, 1, activation=nn.Sigmoid)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor, mask: Tensor) -> MilOutput:
        scores, chosen = self.score(features)[..., 0], torch.zeros_like(mask)
        count, ends = min(self.extremes, mask.shape[1]), []
        for sign in (1, -1):
            values, tiles = (sign * scores).masked_fill(~mask, -torch.inf).topk(count)
            values = (sign * values).where(mask.gather(1, tiles), 0)
            ends.append(functional.pad(values, (0, self.extremes - count)))
            chosen = chosen.scatter(1, tiles, True) & mask
        return MilOutput(self.head(torch.cat(ends, 1))[:, 0], chosen / chosen.sum(1, keepdim=True))
