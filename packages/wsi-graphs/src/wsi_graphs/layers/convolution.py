"""The two papers' graph convolutions."""

from torch import Tensor, nn

from wsi_graphs._dgl import DGLGraph
from wsi_graphs.edges import Edges


class MeanGraphConv(nn.Module):
    """CARMIL's eq. 6, Â · ReLU(X) · W, where Â is A + I with rows that sum to 1.

    `rectify=False` keeps the negative half of the features.
    """

    def __init__(self, dim_in: int, dim_out: int, *, rectify: bool = True) -> None:
        super().__init__()
        self.rectify = rectify
        self.linear = nn.Linear(dim_in, dim_out, bias=False)

    def forward(self, graph: DGLGraph | Edges, features: Tensor) -> Tensor:
        """(nodes, dim_in) to (nodes, dim_out)."""
        edges = Edges.of(graph, features.device).row_normalised
        return self.linear(edges @ (features.relu() if self.rectify else features))


class SymmetricGraphConv(nn.Module):
    """GCUNet's section 3.3, ReLU(D^-½ (A + I) D^-½ · X · W), for undirected graphs."""

    def __init__(self, dim_in: int, dim_out: int) -> None:
        super().__init__()
        self.linear = nn.Linear(dim_in, dim_out, bias=False)

    def forward(self, graph: DGLGraph | Edges, features: Tensor) -> Tensor:
        """(nodes, dim_in) to (nodes, dim_out)."""
        edges = Edges.of(graph, features.device).symmetrically_normalised
        return (edges @ self.linear(features)).relu()
