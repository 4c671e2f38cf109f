"""Spectral graph convolutions with attention pooling, after DeepGraphSurv (Li et al. 2018)."""

from torch import Tensor, nn

from carmil.layout import Layouts, join_groups
from carmil.mil.base import MilOutput, softmax_over_tiles, weighted_sum
from wsi_graphs import ChebyshevGraphConv


class DeepGraphSurv(nn.Module):
    """Two Chebyshev branches on the spatial graph: one for features, and one for attention."""

    uses_layouts = True

    def __init__(self, dim: int, attention_width: int = 128, k: int = 8) -> None:
        super().__init__()
        self.k, self.widths = k, [dim, attention_width]
        # Both branches take the same polynomials of the input, so they are one layer.
        self.branches = ChebyshevGraphConv(dim, sum(self.widths))
        self.score = nn.Linear(attention_width, 1)
        self.head = nn.Linear(dim, 1)

    def forward(self, features: Tensor, mask: Tensor, layouts: Layouts) -> MilOutput:
        parts = (
            (group, self.branches(group.edges, nodes).relu())
            for group, nodes in layouts.split(features, self.k)
        )
        tiles, keys = join_groups(parts, mask.shape[1]).split(self.widths, dim=2)
        attention = softmax_over_tiles(self.score(keys), mask)
        return MilOutput(self.head(weighted_sum(attention, tiles))[:, 0], attention)
