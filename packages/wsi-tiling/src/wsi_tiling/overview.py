"""A small picture of a whole slide, built in parts so that memory stays bounded."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import cv2
import numpy as np

from wsi_tiling.levels import blank, read_box
from wsi_tiling.readers.base import Box, Level, Pixels

_PART_BLOCKS = 8
_PART_PX = 4096


def build_overview(
    level: Level, factors: tuple[float, float], bounds_px: Box, downsample: int, workers: int
) -> tuple[Pixels, float]:
    """The bounds, `downsample` times smaller, and the share of blocks that are damaged (white)."""
    left, top, width, height = bounds_px
    picture = np.empty((math.ceil(height / downsample), math.ceil(width / downsample), 3), np.uint8)
    side = min(_PART_BLOCKS * max(level.block_px), _PART_PX + max(level.block_px))
    step = max(1, int(side * min(factors) / downsample))
    seen, damaged = set(), set()

    def block(column: int, row: int) -> Pixels:
        seen.add((column, row))
        try:
            return level.block(column, row)
        except OSError:
            damaged.add((column, row))
            return np.full((*level.block_px[::-1], 3), 255, np.uint8)

    def span(start: int, origin: int, extent: int, factor: float) -> tuple[int, int]:
        # The last part stops at the bounds, so that no white leaks into the rim.
        first = int((origin + start * downsample) / factor)
        return first, max(
            1, round((origin + min((start + step) * downsample, extent)) / factor) - first
        )

    def fill(corner: tuple[int, int]) -> None:
        row, column = corner
        (x, columns), (y, rows) = (
            span(column, left, width, factors[0]),
            span(row, top, height, factors[1]),
        )
        part = picture[row : row + step, column : column + step]
        pixels = read_box(level, (1, 1), (x, y, columns, rows), blank((columns, rows)), block)
        part[:] = cv2.resize(pixels, part.shape[1::-1], interpolation=cv2.INTER_AREA)

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(fill, product(*(range(0, side, step) for side in picture.shape[:2]))))
    return picture, len(damaged) / max(1, len(seen))
