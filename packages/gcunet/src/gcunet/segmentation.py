"""Outlining a whole slide, with the screen or with a trained model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import shapely
from numpy.typing import NDArray

from gcunet.objects import assemble_objects
from wsi_core import Progress, TileGrid, no_progress
from wsi_tiling import Outline, Slide, Tissue, plan_tiles
from wsi_tiling.masks import repair
from wsi_tiling.tiles import tile_squares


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


class Segmentation(NamedTuple):
    outlines: list[Outline]
    analysed: Tissue
    """The tissue, less any tiles that could not be decoded."""
    tiles: int
    damaged_tiles: int


def segment_slide(
    slide: Slide,
    tissue: Tissue,
    segmenter: Segmenter,
    *,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> Segmentation:
    """The objects in all of `tissue`."""
    grid = plan_tiles(slide, tissue, segmenter.mpp, segmenter.tile_px, min_tissue=0)
    if not len(grid):
        return Segmentation([], tissue, 0, 0)
    missing = set(range(len(grid)))

    def tiles() -> Iterator[tuple[int, NDArray[np.float32]]]:
        for row, chances in segmenter.probabilities(slide, grid, workers):
            missing.remove(row)
            progress("Segmenting tiles", row + 1, len(grid))
            yield row, chances

    min_area_px = segmenter.min_area_um2 / slide.mpp**2
    outlines = assemble_objects(tiles(), grid, segmenter.classes, tissue.geometry, min_area_px)
    if missing:
        lost = shapely.union_all(tile_squares(grid)[sorted(missing)])
        area = repair(tissue.geometry.difference(lost))
        tissue = replace(tissue, geometry=area, area_mm2=area.area * slide.mpp**2 / 1e6)
    return Segmentation(outlines, tissue, len(grid) - len(missing), len(missing))
