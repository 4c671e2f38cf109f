"""Local attention among neighbouring tiles (Reisenbüchler et al. 2022)."""

from torch import Tensor, nn

from carmil.layout import Layouts, join_groups
from carmil.mil.base import MilOutput, masked_mean
from wsi_graphs import NeighbourAttention


class LaMIL(nn.Module):
    """Two residual attention layers, each on its own spatial graph, and then the mean."""

    uses_layouts = True

    def __init__(self, dim: int, width: int = 512, neighbours: tuple[int, ...] = (16, 64)) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.embed = nn.Linear(dim, width)
        self.layers = nn.ModuleList(NeighbourAttention(width) for _ in neighbours)
        self.head = nn.Linear(width, 1)

    def forward(self, features: Tensor, mask: Tensor, layouts: Layouts) -> MilOutput:
        tiles = self.embed(features).relu()
        for k, layer in zip(self.neighbours, self.layers, strict=True):
            parts = [(g, nodes + layer(g.edges, nodes)) for g, nodes in layouts.split(tiles, k)]
            tiles = join_groups(parts, mask.shape[1])
        return MilOutput(self.head(masked_mean(tiles, mask))[:, 0])
