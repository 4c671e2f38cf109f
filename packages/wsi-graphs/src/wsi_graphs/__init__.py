"""DGL graphs of tiles, and message passing on them."""

from wsi_graphs._dgl import DGLGraph, dgl
from wsi_graphs.build import grid_graph, knn_graph
from wsi_graphs.edges import Edges
from wsi_graphs.layers.attention import NeighbourAttention
from wsi_graphs.layers.chebyshev import ChebyshevGraphConv
from wsi_graphs.layers.convolution import MeanGraphConv, SymmetricGraphConv
from wsi_graphs.layers.softmax import SoftmaxGraphConv
from wsi_graphs.subgraphs import Subgraph, batch_graphs, khop_subgraph

__all__ = [
    "ChebyshevGraphConv",
    "DGLGraph",
    "Edges",
    "MeanGraphConv",
    "NeighbourAttention",
    "SoftmaxGraphConv",
    "Subgraph",
    "SymmetricGraphConv",
    "batch_graphs",
    "dgl",
    "grid_graph",
    "khop_subgraph",
    "knn_graph",
]
