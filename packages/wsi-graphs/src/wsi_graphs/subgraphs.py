"""Joining graphs into a batch, and cutting out the part that some tiles depend on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from wsi_graphs._dgl import DGLGraph, dgl

DEGREE = "degree"
"""The `ndata` key under which a subgraph keeps each node's in-degree in the whole graph."""


class Subgraph(NamedTuple):
    graph: DGLGraph
    nodes: Tensor
    """For each node of `graph`, its number in the whole graph."""
    targets: Tensor
    """For each target, as they were given, its number in `graph`."""


def batch_graphs(graphs: Sequence[DGLGraph]) -> DGLGraph:
    """One graph with the nodes of each in turn, and no edge between them."""
    return dgl.batch(list(graphs))


def khop_subgraph(graph: DGLGraph, targets: ArrayLike, hops: int) -> Subgraph:
    """The nodes within `hops` edges of `targets`: `hops` layers on it give the whole graph's."""
    targets = torch.as_tensor(targets, dtype=torch.int64).reshape(-1)
    nodes = targets.unique()
    for _ in range(hops):
        nodes = torch.cat([nodes, graph.in_edges(nodes)[0]]).unique()
    part = dgl.node_subgraph(graph, nodes, store_ids=False)
    if DEGREE not in part.ndata:
        part.ndata[DEGREE] = graph.in_degrees(nodes)
    return Subgraph(part, nodes, torch.searchsorted(nodes, targets))
