"""Laying tiles over tissue."""

import math

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_core import InputError, TileGrid
from wsi_core.grid import MAX_TILES
from wsi_tiling.readers.base import Box
from wsi_tiling.slide import Slide
from wsi_tiling.tissue import Tissue

MAX_ENLARGEMENT = 8


def plan_tiles(
    slide: Slide, tissue: Tissue, mpp: float = 0.5, size: int = 224, *, min_tissue: float = 0.25
) -> TileGrid:
    """Tiles of `size` pixels at `mpp` µm/px, in reading order, with `min_tissue` of each covered.

    A tile spans the nearest whole number of level-0 pixels, so tiles meet exactly. With
    `min_tissue=0` they cover all of the tissue.
    """
    if not (0 < mpp < math.inf and size > 0):
        raise InputError(f"{size} px at {mpp} µm/px", "no such tile", "Give positive numbers.")
    if slide.mpp > MAX_ENLARGEMENT * mpp:
        cause = f"at {slide.mpp:g} µm/px it is too coarse for tiles at {mpp:g} µm/px"
        raise InputError(slide.path, cause, "Use the full scan, or a larger --mpp.")
    span = max(1, round(size * mpp / slide.mpp))
    x, y, width, height = slide.bounds_px
    columns, rows = math.ceil(width / span), math.ceil(height / span)
    if columns * rows > MAX_TILES:
        cause = f"it would have {columns * rows:,} tiles, and the limit is {MAX_TILES:,}"
        raise InputError(slide.path, cause, "Check its scale, or use a larger --mpp or --size.")

    share = _tissue_share(tissue, span, columns, rows)
    positions = np.argwhere(share >= max(min_tissue, 1e-9))[:, ::-1]
    coords = (positions * span + (x, y)).astype(np.int64)
    if min_tissue == 0:
        # The mask's last pixels can reach past the bounds.
        shapely.prepare(tissue.geometry)
        inside = shapely.intersects(tissue.geometry, shapely.box(*coords.T, *(coords + span).T))
        positions, coords = positions[inside], coords[inside]
    return TileGrid(
        positions=positions.astype(np.float64),
        coords=coords,
        span_px=span,
        size_px=size,
        mpp=mpp,
        slide_mpp=slide.mpp,
        slide_size_px=slide.size_px,
    )


def _tissue_share(tissue: Tissue, span: int, columns: int, rows: int) -> NDArray[np.float64]:
    """(rows, columns): exact, since a summed-area table is bilinear between its entries."""
    covered = cv2.integral(tissue.mask.view(np.uint8))
    side = span / tissue.downsample
    for count in (rows, columns):
        edges = np.minimum(np.arange(count + 1) * side, len(covered) - 1)
        below = np.minimum(edges.astype(int), len(covered) - 2)
        at_edges = covered[below] + (covered[below + 1] - covered[below]) * (edges - below)[:, None]
        covered = np.diff(at_edges, axis=0).T
    return covered / side**2


def tile_squares(grid: TileGrid) -> NDArray[np.object_]:
    """Each tile as a polygon, in level-0 pixels."""
    assert grid.coords is not None and grid.span_px is not None
    return shapely.box(*grid.coords.T, *(grid.coords + grid.span_px).T)


def tile_box(grid: TileGrid, row: int, margin_px: int = 0) -> Box:
    """The level-0 region of one tile, with `margin_px` pixels of its surroundings on each side."""
    if grid.coords is None or grid.span_px is None or grid.size_px is None:
        raise InputError("the tile grid", "it has no place on a slide", "Use plan_tiles.")
    margin = round(margin_px * grid.span_px / grid.size_px)
    x, y = grid.coords[row].tolist()
    return x - margin, y - margin, grid.span_px + 2 * margin, grid.span_px + 2 * margin
