"""Reading a grid's tiles: in threads, ahead of the caller, decoding each stored block once."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from wsi_core import TileGrid, still_alive
from wsi_tiling.levels import Blocks, read_box
from wsi_tiling.readers.base import Level, Pixels
from wsi_tiling.slide import MAX_DAMAGED_SHARE, Slide, available_cpus
from wsi_tiling.tiles import tile_box

Key = TypeVar("Key")
Value = TypeVar("Value")
_CACHE_BYTES = 384 * 2**20
_TILES_PER_TASK = 32


def read_tiles(
    slide: Slide,
    grid: TileGrid,
    *,
    batch_size: int = 64,
    workers: int | None = None,
    margin_px: int = 0,
    most_damaged: int | None = None,
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.uint8]]]:
    """Yield rows of `grid` with their pixels, uint8 (b, size, size, 3), in the grid's order.

    `margin_px` adds that much of each tile's surroundings on every side. A tile that cannot be
    decoded is left out; if more than `most_damaged` (or a tenth) are, InputError is raised.
    """
    if not len(grid):
        return
    span, side = tile_box(grid, 0, margin_px)[2], (grid.size_px or 0) + 2 * margin_px
    workers = workers or available_cpus()
    level, factors = slide.level_for(span / side)
    cached = _block_cache(level, factors, grid, workers * max(batch_size, _TILES_PER_TASK))
    # OpenSlide's blocks are large, so one that is damaged need not cost every tile that it touches.
    sources = (cached, None) if cached and level.window else (cached,)

    def read(rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], Pixels]:
        pixels, whole = np.empty((len(rows), side, side, 3), np.uint8), np.zeros(len(rows), bool)
        for index, row in enumerate(rows.tolist()):
            box = tile_box(grid, row, margin_px)
            for block in sources:
                try:
                    read_box(level, factors, box, pixels[index], block)
                except OSError:
                    continue
                whole[index] = True
                break
        return (rows, pixels) if whole.all() else (rows[whole], pixels[whole])

    starts = range(0, len(grid), batch_size)
    batches = (np.arange(start, min(start + batch_size, len(grid))) for start in starts)
    depth = 2 * workers if batch_size < _TILES_PER_TASK else workers + 1
    lost = 0
    for start, (rows, pixels) in zip(
        starts, read_ahead(read, batches, workers, depth), strict=True
    ):
        lost += min(batch_size, len(grid) - start) - len(rows)
        if lost > (MAX_DAMAGED_SHARE * len(grid) if most_damaged is None else most_damaged):
            raise slide.damage(f"at least {lost} of its {len(grid)} tiles cannot be decoded")
        still_alive()
        if len(rows):
            yield rows, pixels


def read_ahead(
    read: Callable[[Key], Value], keys: Iterable[Key], workers: int, depth: int
) -> Iterator[Value]:
    """`map(read, keys)`, with threads working up to `depth` keys ahead of the caller."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Value]] = deque()
    try:
        for key in keys:
            pending.append(pool.submit(read, key))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _block_cache(
    level: Level, factors: tuple[float, float], grid: TileGrid, tiles_in_flight: int
) -> Blocks | None:
    """Holds blocks until the next row of tiles has used them. None for scattered tiles."""
    assert grid.coords is not None and grid.span_px is not None
    block_px = np.multiply(level.block_px, factors)
    per_tile = float(np.prod(grid.span_px / block_px))
    first, last = grid.coords // block_px, (grid.coords + grid.span_px - 1) // block_px
    corners = np.concatenate(
        [x + 1j * y for x in (first[:, 0], last[:, 0]) for y in (first[:, 1], last[:, 1])]
    )
    needed, uses = len(np.unique(corners)), (last - first + 1).clip(max=2).prod(axis=1).sum()
    # Keeping blocks that no other tile needs only churns memory.
    if needed > (1.5 * per_tile * len(grid) if level.window else 0.9 * uses):
        return None
    across = np.ptp(grid.coords[:, 0]) / block_px[0] + 2
    wanted = across * (math.ceil(grid.span_px / block_px[1]) + 2) + 2 * tiles_in_flight * per_tile
    affordable = _CACHE_BYTES / (3 * math.prod(level.block_px))
    return lru_cache(maxsize=math.ceil(min(wanted, affordable)))(level.block)
