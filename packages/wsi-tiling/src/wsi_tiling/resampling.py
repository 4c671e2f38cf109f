"""A box of a level, at any size, to a fraction of a pixel."""

import math
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from wsi_tiling.readers.base import Pixels

# An offset this small cannot be seen, and shrinking by this little cannot alias.
_NEGLIGIBLE_PX = 0.05
_ALIASES_ABOVE = 1.25


def resample(
    fill: Callable[[int, int, Pixels], None], box: tuple[float, float, float, float], out: Pixels
) -> None:
    """Draw `box` (x, y, width, height) into `out`. `fill(x, y, array)` gives the source's pixels.

    One separable filter removes the detail that would alias and takes out the fractional offset;
    OpenCV's bicubic resize does the rest. Together they take a third of the time of Pillow's.
    """
    x, y, width, height = box
    size_y, size_x, _ = out.shape
    left, top = math.floor(x + _NEGLIGIBLE_PX), math.floor(y + _NEGLIGIBLE_PX)
    same_size = max(abs(width - size_x), abs(height - size_y)) <= _NEGLIGIBLE_PX
    if same_size and max(x - left, y - top) <= _NEGLIGIBLE_PX:
        fill(left, top, out)
        return
    columns, rows = (max(1, math.ceil(extent - _NEGLIGIBLE_PX)) for extent in (width, height))
    across = _kernel(round(x - left, 2), round(width / size_x, 2))
    down = _kernel(round(y - top, 2), round(height / size_y, 2))
    pad_x, pad_y = len(across) // 2, len(down) // 2
    pixels = np.empty((rows + 2 * pad_y, columns + 2 * pad_x, 3), np.uint8)
    fill(left - pad_x, top - pad_y, pixels)
    if pad_x or pad_y:
        pixels = cv2.sepFilter2D(pixels, -1, across, down)[
            pad_y : pad_y + rows, pad_x : pad_x + columns
        ]
    if not same_size:
        # Given as factors, the scale is exact even where the last source pixel is partly used.
        factors = {"fx": size_x / min(width, columns), "fy": size_y / min(height, rows)}
        pixels = cv2.resize(pixels, None, interpolation=cv2.INTER_CUBIC, **factors)
    out[:] = pixels[:size_y, :size_x]


@lru_cache(maxsize=1024)
def _kernel(offset: float, shrink: float) -> NDArray[np.float32]:
    """Keys' cubic, moved by `offset` and widened by `shrink`."""
    if shrink < _ALIASES_ABOVE:
        if abs(offset) <= _NEGLIGIBLE_PX:
            return np.ones(1, np.float32)
        shrink = 1
    reach = math.ceil(2 * shrink)
    t = np.abs(np.arange(-reach, reach + 1) - offset) / shrink
    weights = np.where(t < 1, (1.5 * t - 2.5) * t**2 + 1, -0.5 * (t - 1) * (t - 2) ** 2 * (t < 2))
    return (weights / weights.sum()).astype(np.float32)
