"""Context-Aware Regularization: a graph autoencoder to put before any MIL model."""

from itertools import pairwise

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from carmil.losses import car_loss
from wsi_graphs import DGLGraph, Edges, MeanGraphConv, knn_graph


class CAR(nn.Module):
    """`z, penalty = CAR(dim)(features, positions)`: the spatial encoder and decoder.

    Give `z` to a model, and add `penalty` to its loss. In evaluation mode the decoder is not run,
    and the penalty is 0.
    """

    def __init__(
        self,
        dim: int,
        *,
        width: int | None = None,
        encoder_layers: int = 1,
        decoder_layers: int = 1,
        k: int = 8,
        rectify_input: bool = True,
    ) -> None:
        super().__init__()
        self.k = k
        self.width = width or dim
        widths = [dim, *[self.width] * encoder_layers]
        self.encoder = nn.ModuleList(
            MeanGraphConv(*sizes, rectify=rectify_input or index > 0)
            for index, sizes in enumerate(pairwise(widths))
        )
        self.decoder = nn.ModuleList(
            MeanGraphConv(self.width, self.width) for _ in range(decoder_layers)
        )

    def forward(
        self, features: Tensor, positions: ArrayLike | DGLGraph | Edges
    ) -> tuple[Tensor, Tensor]:
        """One bag: features (n, dim), with positions (n, 2) in tile widths or a ready graph."""
        graph = (
            positions if isinstance(positions, DGLGraph | Edges) else knn_graph(positions, self.k)
        )
        edges = Edges.of(graph, features.device)
        z = features
        for layer in self.encoder:
            z = layer(edges, z)
        if not self.training:
            return z, torch.zeros((), device=z.device)
        u = z
        for layer in self.decoder:
            u = layer(edges, u)
        return z, car_loss(u, edges)
