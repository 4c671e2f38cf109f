"""A slide's context features, each computed once, and only when a tile's context reaches it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcunet.networks.base import SegmentationNetwork
from wsi_core import TileGrid
from wsi_graphs import grid_graph, khop_subgraph
from wsi_tiling import Slide
from wsi_tiling.encoders import Encoder, embed_tiles

_TARGETS_AT_ONCE = 4096


class ContextFeatures:
    """`source` is the encoder, or the features of all of `grid` if they are at hand."""

    def __init__(
        self,
        slide: Slide,
        grid: TileGrid,
        source: Encoder | NDArray[np.float32],
        workers: int | None = None,
    ) -> None:
        self._slide, self._grid, self._source, self._workers = slide, grid, source, workers
        self._graph = grid_graph(grid.positions)
        self._features = {} if isinstance(source, Encoder) else dict(enumerate(source))
        self._damaged: set[int] = set()

    @property
    def embedded(self) -> int:
        return len(self._features)

    @torch.inference_mode()
    def contexts(
        self, network: SegmentationNetwork, rows: NDArray[np.intp]
    ) -> tuple[NDArray[np.intp], Tensor]:
        """Those of the rows that can be read, and their contexts, as on the whole slide's graph."""
        self._embed(khop_subgraph(self._graph, rows, network.hops).nodes.tolist())
        rows, device = rows[~np.isin(rows, list(self._damaged))], next(network.parameters()).device
        contexts = []
        for start in range(0, len(rows), _TARGETS_AT_ONCE):
            part = khop_subgraph(self._graph, rows[start : start + _TARGETS_AT_ONCE], network.hops)
            features = torch.from_numpy(np.stack([self._features[n] for n in part.nodes.tolist()]))
            contexts.append(network.context(part.graph, features.to(device))[part.targets])
        return rows, torch.cat(contexts or [torch.empty(0)])

    def _embed(self, rows: list[int]) -> None:
        wanted = np.array(
            [row for row in rows if row not in self._features and row not in self._damaged]
        )
        if not len(wanted):
            return
        assert isinstance(self._source, Encoder)
        part = self._grid.take(wanted)
        bag = embed_tiles(
            self._slide, part, self._source, workers=self._workers, most_damaged=len(part)
        )
        self._features.update(
            zip(wanted[part.rows_of(bag.grid)].tolist(), bag.features, strict=True)
        )
        if lost := [row for row in wanted.tolist() if row not in self._features]:
            self._damaged.update(lost)
            edges = torch.cat(
                [self._graph.in_edges(lost, "eid"), self._graph.out_edges(lost, "eid")]
            )
            self._graph.remove_edges(edges.unique())
