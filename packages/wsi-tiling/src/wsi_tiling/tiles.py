"""Laying tiles over tissue, and reading them."""

import math
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_core import InputError, TileGrid
from wsi_tiling.readers.base import Box
from wsi_tiling.slide import Slide
from wsi_tiling.tissue import Tissue

MAX_TILES = 5_000_000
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


def tile_box(grid: TileGrid, row: int, margin_px: int = 0) -> Box:
    """The level-0 region of one tile, with `margin_px` pixels of its surroundings on each side."""
    if grid.coords is None or grid.span_px is None or grid.size_px is None:
        raise InputError("the tile grid", "it has no place on a slide", "Use plan_tiles.")
    margin = round(margin_px * grid.span_px / grid.size_px)
    x, y = grid.coords[row].tolist()
    return x - margin, y - margin, grid.span_px + 2 * margin, grid.span_px + 2 * margin


def read_tiles(
    slide: Slide,
    grid: TileGrid,
    *,
    batch_size: int = 64,
    workers: int | None = None,
    margin_px: int = 0,
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.uint8]]]:
    """Yield rows of `grid` with their pixels, uint8 (b, size, size, 3), reading ahead in threads.

    `margin_px` adds that much of each tile's surroundings on every side.
    """
    side = (grid.size_px or 0) + 2 * margin_px
    workers = workers or available_cpus()

    def read(rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
        boxes = (tile_box(grid, row, margin_px) for row in rows)
        return rows, np.stack([slide.read(box, (side, side)) for box in boxes])

    pool = ThreadPoolExecutor(workers)
    ahead: deque[Future[tuple[NDArray[np.intp], NDArray[np.uint8]]]] = deque()
    try:
        for start in range(0, len(grid), batch_size):
            ahead.append(pool.submit(read, np.arange(start, min(start + batch_size, len(grid)))))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def available_cpus() -> int:
    """The CPUs that this process may use, which on a cluster is fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
