"""A slide: its scale, its bounds, and any region of it at any size."""

import math
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsi_core import InputError
from wsi_tiling.readers.base import Box, Reader
from wsi_tiling.readers.registry import open_reader
from wsi_tiling.scale import MAX_GIVEN_MPP, PLAUSIBLE_MPP, Scale, decide_scale

# Odd image sizes give factors such as 4.0003, which must still serve a request for 4.
_LEVEL_TOLERANCE = 1.02
_BLOCK_PX = 2048


class Slide:
    """Coordinates are level-0 pixels in OpenSlide's frame. Threads may share one slide."""

    def __init__(self, path: Path, reader: Reader, scale: Scale) -> None:
        self.path = path
        self.scale = scale
        self.vendor = reader.vendor
        self.size_px = reader.size_px
        self.bounds_px = reader.bounds_px
        self.downsamples = reader.downsamples
        self._reader = reader

    @property
    def mpp(self) -> float:
        """µm per level-0 pixel. Raises InputError where that is unknown."""
        if self.scale.mpp is None:
            raise InputError(
                self.path,
                str(self.scale.problem),
                "Give its µm per pixel with --slide-mpp, or in the slide table's mpp column.",
            )
        return self.scale.mpp

    def read(self, box: Box, size: tuple[int, int]) -> NDArray[np.uint8]:
        """The region `box`, resampled to `size` (width, height): uint8 (height, width, 3)."""
        x, y, width, height = box
        level = self._level_for(min(width / size[0], height / size[1]))
        extent = (width / self.downsamples[level], height / self.downsamples[level])
        # An extent a hair off a whole number is that number, and is worth no resampling.
        extent_x, extent_y = (round(e) if abs(e - round(e)) < 0.1 < e else e for e in extent)
        try:
            image = self._reader.read(x, y, level, (math.ceil(extent_x), math.ceil(extent_y)))
        except OSError as error:
            cause = f"the pixels at ({x}, {y}) are damaged ({error})"
            raise InputError(self.path, cause, "Copy or scan the slide again.") from error
        return np.asarray(image.resize(size, Image.Resampling.BICUBIC, (0, 0, extent_x, extent_y)))

    def overview(self, downsample: int) -> NDArray[np.uint8]:
        """The slide's bounds, `downsample` times smaller, read in blocks to bound memory."""
        left, top, width, height = self.bounds_px
        columns, rows = math.ceil(width / downsample), math.ceil(height / downsample)
        step = max(1, int(_BLOCK_PX * self.downsamples[self._level_for(downsample)] / downsample))
        picture = np.empty((rows, columns, 3), np.uint8)
        for row in range(0, rows, step):
            for column in range(0, columns, step):
                block = picture[row : row + step, column : column + step]
                x, y = column * downsample, row * downsample
                # The last block stops at the bounds, so that no white leaks into the rim.
                span_x = min(block.shape[1] * downsample, width - x)
                span_y = min(block.shape[0] * downsample, height - y)
                size = (block.shape[1], block.shape[0])
                block[:] = self.read((left + x, top + y, span_x, span_y), size)
        return picture

    def _level_for(self, downsample: float) -> int:
        limit = downsample * _LEVEL_TOLERANCE
        return max((i for i, factor in enumerate(self.downsamples) if factor <= limit), default=0)

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_slide(
    path: str | Path,
    mpp: float | None = None,
    *,
    default_mpp: float | None = None,
    need_scale: bool = True,
) -> Slide:
    """Open a slide or a plain picture.

    `mpp` overrides the header. `default_mpp` applies only where the header has no usable scale.
    A slide left with no scale is refused, unless `need_scale` is false.
    """
    path = Path(path)
    for given in (mpp, default_mpp):
        if given is not None and not PLAUSIBLE_MPP[0] <= given <= MAX_GIVEN_MPP:
            cause = f"{given:g} µm per pixel is not a possible scale"
            raise InputError(path, cause, "A 20x scan has about 0.5, and a 40x scan 0.25.")
    reader = open_reader(path)
    slide = Slide(path, reader, decide_scale(reader, mpp, default_mpp))
    if need_scale:
        _ = slide.mpp
    return slide
