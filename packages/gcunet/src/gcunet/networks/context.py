"""Contextual information aggregation (GCUNet, section 3.3)."""

from torch import Tensor, nn

from gcunet.settings import TlsSettings
from wsi_graphs import DGLGraph, Edges, SoftmaxGraphConv, SymmetricGraphConv


class ContextAggregator(nn.Module):
    """Each layer lets a tile see one step further over the 4-connected graph of tiles."""

    def __init__(self, feature_dim: int, settings: TlsSettings) -> None:
        super().__init__()
        width, depth = settings.context_width, settings.context_layers
        self.project = nn.Sequential(
            nn.LayerNorm(feature_dim), nn.Linear(feature_dim, width), nn.ReLU()
        )
        is_softmax = settings.context_layer == "softmax"
        self.layers = nn.ModuleList(
            SoftmaxGraphConv(width) if is_softmax else SymmetricGraphConv(width, width)
            for _ in range(depth)
        )
        # As in Patch-GCN, softmax layers after the first are normalised and residual.
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth - 1) if is_softmax)

    def forward(self, graph: DGLGraph, features: Tensor) -> Tensor:
        """(nodes, feature_dim) to (nodes, context_width)."""
        edges = Edges.of(graph, features.device)
        state = self.project(features)
        for index, layer in enumerate(self.layers):
            update = layer(edges, state)
            state = state + self.norms[index - 1](update).relu() if index and self.norms else update
        return state
