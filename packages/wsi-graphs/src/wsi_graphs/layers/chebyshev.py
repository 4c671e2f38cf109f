"""Spectral graph convolution by Chebyshev polynomials (Defferrard et al. 2016)."""

import torch
from torch import Tensor, nn

from wsi_graphs._dgl import DGLGraph
from wsi_graphs.edges import Edges


class ChebyshevGraphConv(nn.Module):
    """Σ Tⱼ(L − I) · X · Wⱼ over j < `terms`, with the largest eigenvalue of L taken as 2."""

    def __init__(self, dim_in: int, dim_out: int, terms: int = 5) -> None:
        super().__init__()
        self.terms = terms
        self.linear = nn.Linear(terms * dim_in, dim_out)

    def forward(self, graph: DGLGraph | Edges, features: Tensor) -> Tensor:
        """(nodes, dim_in) to (nodes, dim_out)."""
        laplacian = Edges.of(graph, features.device).scaled_laplacian
        terms = [features, laplacian @ features]
        while len(terms) < self.terms:
            terms.append(2 * (laplacian @ terms[-1]) - terms[-2])
        return self.linear(torch.cat(terms[: self.terms], dim=1))
