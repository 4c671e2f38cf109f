"""The gate: a copy of the screen that tells a heavy network which tiles are worth its time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsi_core import TileGrid
from wsi_core.models import ShrinkingBatches, mixed_precision
from wsi_tiling import Slide, read_tiles
from wsi_tiling.encoders.tissue_classifier import MARGIN_PX, STRIDE_PX, TissueClassifier

GATE_FILE = "gate.safetensors"
MPP = 2.0
"""Half the screen's resolution, at a quarter of its cost."""
LEAST_OBJECTS, LEAST_SHARE_KEPT = 100, 0.99
# Large enough that the margins cost little, and small enough for the cache.
_BLOCK_UM = 1600


@dataclass(frozen=True, kw_only=True)
class GateTrial:
    """The gate's threshold, and how it did on the validation slides."""

    threshold: float
    objects: int
    """Those whose outlines are evidence: they did not begin as the screen's own."""
    kept: int
    tile_share: float
    """Of the validation tiles, those that it flagged."""

    @property
    def is_passed(self) -> bool:
        return self.objects >= LEAST_OBJECTS and self.kept >= LEAST_SHARE_KEPT * self.objects


class Gate:
    def __init__(self, network: TissueClassifier, threshold: float) -> None:
        self.network, self.threshold = network.eval(), threshold
        self._fast, self._batches = network.for_inference(), ShrinkingBatches()
        self.device = next(network.parameters()).device

    def scores(self, pixels: NDArray[np.uint8]) -> Tensor:
        """Logits (b, h, w) every 32 µm, for pictures that have a margin."""
        with torch.inference_mode(), mixed_precision(self.device):
            parts = self._batches(lambda rows: self._fast.classify(pixels[rows]), len(pixels))
        logits = torch.cat(parts).float()
        margin = MARGIN_PX // STRIDE_PX
        return logits[:, 0, margin:-margin, margin:-margin].cpu()

    def flagged_points(
        self, slide: Slide, grid: TileGrid, workers: int | None = None
    ) -> Iterator[NDArray[np.float64]]:
        """Level-0 places (n, 2). Where it cannot see, it flags every tile of `grid`."""
        assert grid.coords is not None and grid.span_px and grid.slide_mpp
        across = max(1, round(_BLOCK_UM / (grid.span_px * grid.slide_mpp)))
        corners, block_of = np.unique(
            grid.positions[:, ::-1] // across, axis=0, return_inverse=True
        )
        span, origin = across * grid.span_px, grid.coords[0] - grid.positions[0] * grid.span_px
        cells = round(span * grid.slide_mpp / MPP / STRIDE_PX)
        coords = np.rint(corners[:, ::-1] * span + origin).astype(np.int64)
        blocks = replace(
            grid, positions=corners[:, ::-1], coords=coords, span_px=span, size_px=cells * STRIDE_PX
        )
        unseen = np.ones(len(blocks), bool)
        batch_size = 1 if self.device.type == "cpu" else 8
        for rows, pixels in read_tiles(
            slide,
            blocks,
            batch_size=batch_size,
            workers=workers,
            margin_px=MARGIN_PX,
            most_damaged=len(blocks),
        ):
            unseen[rows] = False
            index, y, x = np.nonzero(self.scores(pixels).numpy() >= self.threshold)
            yield coords[rows[index]] + (np.column_stack([x, y]) + 0.5) * span / cells
        yield grid.coords[unseen[block_of.ravel()]] + np.full(2, grid.span_px / 2)

    def flagged_rows(
        self, slide: Slide, grid: TileGrid, workers: int | None = None
    ) -> NDArray[np.intp]:
        places = [tiles_at(grid, points) for points in self.flagged_points(slide, grid, workers)]
        return np.flatnonzero(np.isin(grid.positions @ (1, 1j), np.concatenate(places)))


def tiles_at(grid: TileGrid, points: NDArray[np.float64]) -> NDArray[np.complex128]:
    """The positions, as x + iy, of the tiles that hold these level-0 points."""
    assert grid.coords is not None and grid.span_px
    return np.unique(((points - grid.coords[0]) // grid.span_px + grid.positions[0]) @ (1, 1j))
