"""Gated attention pooling (Ilse et al. 2018)."""

import torch
from torch import Tensor, nn

from carmil.mil.base import MilOutput


class ABMIL(nn.Module):
    """aᵢ = softmax(w · (tanh(V hᵢ) ⊙ sigmoid(U hᵢ))); risk = MLP(Σ aᵢ hᵢ)."""

    def __init__(self, dim: int, width: int = 128) -> None:
        super().__init__()
        self.embed = nn.Linear(dim, width)
        self.content = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)
        self.score = nn.Linear(width, 1)
        self.head = nn.Sequential(
            nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, features: Tensor, mask: Tensor) -> MilOutput:
        tiles = self.embed(features)
        scores = self.score(self.content(tiles).tanh() * self.gate(tiles).sigmoid())[..., 0]
        attention = scores.masked_fill(~mask, -torch.inf).softmax(dim=1)
        pooled = torch.einsum("pt,ptw->pw", attention, tiles)
        return MilOutput(self.head(pooled)[:, 0], attention)
