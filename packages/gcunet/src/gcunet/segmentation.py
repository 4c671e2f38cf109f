"""Outlining a whole slide, with the screen or with a trained model."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import shapely
from numpy.typing import NDArray

from gcunet.objects import assemble_objects
from wsi_core import Progress, TileGrid, no_progress
from wsi_tiling import Outline, Slide, Tissue, plan_tiles
from wsi_tiling.masks import repair
from wsi_tiling.tiles import tile_squares

TileMaps: TypeAlias = Generator[tuple[int, NDArray[np.float32] | None], None, int | None]
"""Each row that can be read, with its map (1 + classes, side, side), background first; or with None
if the gate passed it over. It returns the number of tiles that it embedded, if any."""


@dataclass(frozen=True, kw_only=True)
class ObjectRules:
    """What counts as one object. Densities depend on these."""

    min_area_um2: float
    merge_um: float = 0.0
    min_hole_um2: float = 0.0


class Segmenter(Protocol):
    classes: tuple[str, ...]
    """Without background."""
    mpp: float
    tile_px: int
    rules: ObjectRules

    def probabilities(self, slide: Slide, grid: TileGrid, workers: int | None) -> TileMaps: ...


class Segmentation(NamedTuple):
    outlines: list[Outline]
    analysed: Tissue
    """The tissue, less any tiles that could not be decoded."""
    tiles: int
    damaged_tiles: int
    kept_tiles: int = 0
    """Those that the network ran on."""
    embedded_tiles: int | None = None


def segment_slide(
    slide: Slide,
    tissue: Tissue,
    segmenter: Segmenter,
    *,
    rules: ObjectRules | None = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> Segmentation:
    """The objects in all of `tissue`. Without `rules`, the segmenter's own apply."""
    grid = plan_tiles(slide, tissue, segmenter.mpp, segmenter.tile_px, min_tissue=0)
    if not len(grid):
        return Segmentation([], tissue, 0, 0)
    missing, rules = set(range(len(grid))), rules or segmenter.rules
    kept, embedded = 0, None

    def maps() -> TileMaps:
        nonlocal embedded
        embedded = yield from segmenter.probabilities(slide, grid, workers)
        return None

    def tiles() -> Iterator[tuple[int, NDArray[np.float32]]]:
        nonlocal kept
        for row, chances in maps():
            missing.remove(row)
            progress("Segmenting tiles", len(grid) - len(missing), len(grid))
            if chances is not None:
                kept += 1
                yield row, chances

    outlines = assemble_objects(
        tiles(),
        grid,
        segmenter.classes,
        tissue.geometry,
        rules.min_area_um2 / slide.mpp**2,
        merge_px=rules.merge_um / slide.mpp,
        min_hole_px=rules.min_hole_um2 / slide.mpp**2,
    )
    if missing:
        lost = shapely.union_all(tile_squares(grid)[sorted(missing)])
        area = repair(tissue.geometry.difference(lost))
        tissue = replace(tissue, geometry=area, area_mm2=area.area * slide.mpp**2 / 1e6)
    return Segmentation(outlines, tissue, len(grid) - len(missing), len(missing), kept, embedded)
