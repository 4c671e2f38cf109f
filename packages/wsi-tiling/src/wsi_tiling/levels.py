"""Reading boxes from a pyramid's levels, and finding where each level lies on level 0."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeAlias

import cv2
import numpy as np

from wsi_tiling.readers.base import Box, Level, Pixels, Reader
from wsi_tiling.resampling import resample

Blocks: TypeAlias = Callable[[int, int], Pixels]
"""A stand-in for `Level.block`, such as one with a cache."""

_PROBE_PX = 48
_MAX_PROBE_FACTOR = 17
_MAX_THUMBNAIL_PIXELS = 4096**2


def fill_from(level: Level, block: Blocks | None, x: int, y: int, out: Pixels) -> None:
    """Copy the level's pixels from (x, y) on into `out`; white outside the level."""
    height, width, _ = out.shape
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + width, level.size_px[0]), min(y + height, level.size_px[1])
    if (right - left, bottom - top) != (width, height):
        out.fill(255)
        if right <= left or bottom <= top:
            return
    if block is None and level.window:
        out[top - y : bottom - y, left - x : right - x] = level.window(
            (left, top, right - left, bottom - top)
        )
        return
    block = block or level.block
    columns = _parts(left, right, level.block_px[0], x)
    for row, rows_in, rows_out in _parts(top, bottom, level.block_px[1], y):
        for column, columns_in, columns_out in columns:
            out[rows_out, columns_out] = block(column, row)[rows_in, columns_in]


@lru_cache(maxsize=4096)
def _parts(start: int, stop: int, step: int, origin: int) -> list[tuple[int, slice, slice]]:
    """Along one axis: each block, the part of it that is wanted, and where that part goes."""
    parts = []
    for index in range(start // step, (stop - 1) // step + 1):
        first, last = max(start, index * step), min(stop, (index + 1) * step)
        parts.append(
            (
                index,
                slice(first - index * step, last - index * step),
                slice(first - origin, last - origin),
            )
        )
    return parts


def read_box(
    level: Level, factors: tuple[float, float], box: Box, out: Pixels, block: Blocks | None = None
) -> Pixels:
    """Draw the level-0 `box` into `out`, from a level `factors` times smaller in x and y."""
    x, y, width, height = box
    across, down = factors
    resample(
        partial(fill_from, level, block), (x / across, y / down, width / across, height / down), out
    )
    return out


def blank(size: tuple[int, int]) -> Pixels:
    return np.empty((size[1], size[0], 3), np.uint8)


def stretched_factors(reader: Reader, stored: int) -> tuple[float, float]:
    (width, height), (columns, rows) = reader.levels[0].size_px, reader.levels[stored].size_px
    return width / columns, height / rows


def shows_the_slide(reader: Reader, stored: int) -> bool:
    """A level of another shape than level 0 is padded, damaged, or a picture of something else."""
    across, down = stretched_factors(reader, stored)
    return abs(across / down - 1) <= 0.005 + 2 / min(reader.levels[stored].size_px)


def measure_factors(reader: Reader, stored: int) -> tuple[float, float]:
    """How many level-0 pixels one pixel of a stored level spans, in x and in y.

    A level a quarter the size of an odd-sized slide was either cut to fit (factor 4, as Aperio
    does) or stretched (4.0003), which differ by most of a pixel in the far corner. No header says
    which, so a patch of the level is compared with level 0.
    """
    stretched = stretched_factors(reader, stored)
    whole = round(sum(stretched) / 2)
    sizes = zip(reader.levels[0].size_px, reader.levels[stored].size_px, strict=True)
    if stretched == (whole, whole) or any(abs(full / whole - own) > 1 for full, own in sizes):
        return stretched
    candidates = (float(whole), float(whole)), stretched
    if whole > _MAX_PROBE_FACTOR:
        return candidates[0]
    try:
        box, size = _telling_patch(reader, _PROBE_PX * whole), (_PROBE_PX, _PROBE_PX)
        truth = read_box(reader.reductions(0)[0], (1, 1), box, blank(size))
        level = reader.reductions(stored)[0]
        return min(
            candidates,
            key=lambda factors: -_likeness(read_box(level, factors, box, blank(size)), truth),
        )
    except OSError:
        return candidates[0]


def _likeness(a: Pixels, b: Pixels) -> float:
    return float(cv2.matchTemplate(a, b, cv2.TM_CCOEFF_NORMED)[0, 0])


def _telling_patch(reader: Reader, side: int) -> Box:
    """A level-0 square that is dark with tissue and far from the origin."""
    width, height = reader.levels[0].size_px
    level = reader.reductions(len(reader.levels) - 1)[-1]
    if math.prod(level.size_px) > _MAX_THUMBNAIL_PIXELS:
        return width // 2, height // 2, side, side
    columns, rows = (max(1, min(64, extent // side)) for extent in (width, height))
    green = read_box(level, (1, 1), (0, 0, *level.size_px), blank(level.size_px))[..., 1]
    green = cv2.resize(green, (columns, rows), interpolation=cv2.INTER_AREA)
    stain = np.where(green > 20, (230.0 - green).clip(0, 80), 0)
    row, column = divmod(
        int((stain * np.outer(range(1, rows + 1), range(1, columns + 1))).argmax()), columns
    )
    x, y = (column + 0.5) * width / columns, (row + 0.5) * height / rows
    return round(x - side / 2), round(y - side / 2), side, side
