"""Softmax aggregation with a learnt temperature (GENConv; Li et al. 2020)."""

import torch
from torch import Tensor, nn

from wsi_graphs._dgl import DGLGraph
from wsi_graphs.edges import Edges


class SoftmaxGraphConv(nn.Module):
    """MLP(hᵢ + Σⱼ softmaxⱼ(t · mⱼ) · mⱼ), with mⱼ = ReLU(hⱼ) + 1e-7, for each channel apart."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))
        self.mlp = nn.Sequential(
            nn.Linear(dim, 2 * dim), nn.LayerNorm(2 * dim), nn.ReLU(), nn.Linear(2 * dim, dim)
        )

    def forward(self, graph: DGLGraph | Edges, features: Tensor) -> Tensor:
        """(nodes, dim) to (nodes, dim)."""
        edges = Edges.of(graph, features.device)
        features = features.to(self.temperature.dtype)
        messages = (features.relu() + 1e-7).index_select(0, edges.sources)
        logits = self.temperature * messages
        zeros = torch.zeros_like(features)
        rows = edges.targets[:, None].expand_as(logits)
        peaks = zeros.scatter_reduce(0, rows, logits.detach(), "amax", include_self=False)
        weights = (logits - peaks.index_select(0, edges.targets)).exp()
        # A node's largest weight is 1, so the floor touches only nodes with no neighbour.
        totals = zeros.index_add(0, edges.targets, weights).clamp(min=0.5)
        return self.mlp(features + zeros.index_add(0, edges.targets, weights * messages) / totals)
