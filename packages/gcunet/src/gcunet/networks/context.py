"""Contextual information aggregation (GCUNet, section 3.3)."""

import torch
from torch import Tensor, nn

from gcunet.settings import TlsSettings
from wsi_graphs import DGLGraph, Edges, SoftmaxGraphConv, SymmetricGraphConv


class Standardise(nn.Module):
    """By a mean and a deviation that are set before training."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(dim)), nn.Buffer(torch.ones(dim))

    def fit(self, features: Tensor) -> None:
        deviation = features.std(0, correction=0)
        self.mean.copy_(features.mean(0))
        # A feature that hardly varies here must not become huge on another slide.
        self.deviation.copy_(deviation + 0.05 * deviation.mean() + 1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation


class ContextAggregator(nn.Module):
    """Each layer lets a tile see one step further over the 4-connected graph of tiles."""

    def __init__(self, feature_dim: int, settings: TlsSettings) -> None:
        super().__init__()
        width, depth = settings.context_width, settings.context_layers
        self.standardise = (
            Standardise(feature_dim) if settings.standardise_features else nn.Identity()
        )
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
        state = self.project(self.standardise(features))
        for index, layer in enumerate(self.layers):
            update = layer(edges, state)
            state = state + self.norms[index - 1](update).relu() if index and self.norms else update
        return state
