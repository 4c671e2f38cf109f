"""Graphs from tile positions. Node i is row i; edges run from a neighbour to the tile."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from graph_metrics import nearest_neighbours
from wsi_graphs._dgl import DGLGraph, dgl

# Other tools' corners are rounded to pixels, so their steps are only nearly one tile.
_SLACK = 0.02
_RING = 8


def knn_graph(positions: ArrayLike, k: int = 8, *, sampled: bool | None = None) -> DGLGraph:
    """Link each tile to its k nearest, with `edata["weight"]` = exp(−distance / 2).

    `positions` is (n, 2) in tile widths. In a sample of a slide's tiles, distances are divided by
    the sample's spacing, so that neighbours weigh as much as on a full grid. Unless `sampled`
    says, tiles count as a full grid if most of them touch two others.
    """
    indices, distances = nearest_neighbours(positions, max(k, _RING) if k > 0 else k)
    spacing = 1.0
    if distances.size:
        if sampled is None:
            sampled = bool(abs(np.median(distances[:, :2][:, -1]) - 1) > _SLACK)
        if sampled:
            spacing = float(np.median(distances[:, :_RING][:, -1])) / math.sqrt(2) or 1.0
    indices, distances = indices[:, :k], distances[:, :k]
    return _graph(indices, np.ones_like(indices, bool), np.exp(-distances / spacing / 2))


def grid_graph(positions: ArrayLike) -> DGLGraph:
    """Link tiles that share a side, in both directions, with weights of 1."""
    indices, _ = nearest_neighbours(positions, _RING)
    points = torch.as_tensor(positions).detach().cpu().double().numpy()
    offsets = np.sort(np.abs(points[indices] - points[:, None]), axis=2)
    touching = (np.abs(offsets - (0, 1)) <= _SLACK).all(axis=2)
    return _graph(indices, touching, np.ones(indices.shape))


def _graph(
    neighbours: NDArray[np.intp], keep: NDArray[np.bool_], weights: NDArray[np.float64]
) -> DGLGraph:
    tiles = np.ascontiguousarray(np.nonzero(keep)[0])
    edges = torch.from_numpy(neighbours[keep]), torch.from_numpy(tiles)
    graph = dgl.graph(edges, num_nodes=len(neighbours))
    graph.edata["weight"] = torch.from_numpy(weights[keep]).float()
    return graph
