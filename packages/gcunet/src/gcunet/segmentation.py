"""Outlining a whole slide, with the screen or with a trained model."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gcunet.objects import assemble_objects
from wsi_core import Progress, TileGrid, no_progress
from wsi_tiling import Outline, Slide, Tissue, plan_tiles


class Segmenter(Protocol):
    classes: tuple[str, ...]
    """Without background."""
    mpp: float
    tile_px: int
    min_area_um2: float

    def probabilities(
        self, slide: Slide, grid: TileGrid, workers: int | None
    ) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """Each row of `grid` with its map (1 + classes, side, side), background first."""
        ...


def segment_slide(
    slide: Slide,
    tissue: Tissue,
    segmenter: Segmenter,
    *,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> tuple[list[Outline], TileGrid]:
    """The objects in all of `tissue`, and the tiles that were analysed."""
    grid = plan_tiles(slide, tissue, segmenter.mpp, segmenter.tile_px, min_tissue=0)
    if not len(grid):
        return [], grid

    def tiles() -> Iterator[tuple[int, NDArray[np.float32]]]:
        for done, tile in enumerate(segmenter.probabilities(slide, grid, workers), 1):
            progress("Segmenting tiles", done, len(grid))
            yield tile

    min_area_px = segmenter.min_area_um2 / slide.mpp**2
    return assemble_objects(tiles(), grid, segmenter.classes, tissue.geometry, min_area_px), grid
