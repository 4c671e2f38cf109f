"""Gated attention pooling (Ilse et al. 2018)."""

from torch import Tensor, nn

from carmil.mil.base import MilOutput, mlp, softmax_over_tiles, weighted_sum


class ABMIL(nn.Module):
    """aᵢ = softmax(w · (tanh(V hᵢ) ⊙ sigmoid(U hᵢ))); risk = MLP(Σ aᵢ hᵢ)."""

    def __init__(self, dim: int, width: int = 128) -> None:
        super().__init__()
        self.embed = nn.Linear(dim, width)
        self.content = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)
        self.score = nn.Linear(width, 1)
        self.head = mlp(width, 128, 64, 1)

    def forward(self, features: Tensor, mask: Tensor) -> MilOutput:
        tiles = self.embed(features)
        scores = self.score(self.content(tiles).tanh() * self.gate(tiles).sigmoid())
        attention = softmax_over_tiles(scores, mask)
        return MilOutput(self.head(weighted_sum(attention, tiles))[:, 0], attention)
