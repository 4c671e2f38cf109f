"""Drawing a patient's tiles. Several slides make one bag, with no edge between slides."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsi_core import TileBag, reading_order
from wsi_graphs import Edges, batch_graphs, knn_graph


def drawn_features(
    bags: Sequence[TileBag], rows: Sequence[NDArray[np.intp]], device: torch.device
) -> Tensor:
    parts = [bag.features[taken] for bag, taken in zip(bags, rows, strict=True)]
    return torch.from_numpy(np.concatenate(parts)).to(device)


def drawn_graph(
    bags: Sequence[TileBag], rows: Sequence[NDArray[np.intp]], k: int, device: torch.device
) -> Edges:
    grids = [bag.grid.take(taken) for bag, taken in zip(bags, rows, strict=True)]
    graphs = [knn_graph(grid.positions, k, sampled=bool(grid.sampled_from)) for grid in grids]
    return Edges.of(batch_graphs(graphs), device)


def covering_rows(bags: Sequence[TileBag], tiles: int) -> Iterator[list[NDArray[np.intp]]]:
    """Disjoint draws of `tiles` from each slide, until every tile has been in one.

    A slide's last draw is topped up from its first, so that all are as dense as in training.
    The draws depend on nothing but the slide's own tiles.
    """
    per_slide = []
    for bag in bags:
        shuffled = np.random.default_rng(0).permutation(len(bag))
        shape = math.ceil(len(bag) / tiles), min(tiles, len(bag))
        per_slide.append(reading_order(bag.grid.positions)[np.sort(np.resize(shuffled, shape))])
    for index in range(max(map(len, per_slide))):
        yield [draws[index % len(draws)] for draws in per_slide]
