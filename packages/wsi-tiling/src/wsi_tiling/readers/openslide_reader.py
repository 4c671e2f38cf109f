"""Every scanner format, through OpenSlide."""

import os
from collections.abc import Sequence
from ctypes import c_int32, c_int64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import openslide
from openslide import lowlevel
from openslide_bin import libopenslide1

from wsi_tiling.readers.base import REDUCTIONS, Box, Level, Pixels, reduced
from wsi_tiling.readers.limits import check_size, check_tile_size

# Larger blocks are slower: OpenSlide maps fresh memory for each.
_BLOCK_PX = 256
# The C function itself: the binding's trip through Pillow costs as much as decoding does.
_read_region = libopenslide1["openslide_read_region"]
_read_region.argtypes = (c_void_p, c_void_p, c_int64, c_int64, c_int32, c_int64, c_int64)
_read_region.restype = None


class OpenSlideReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._handle = handle = self._open()
        names = [
            name for name in lowlevel.get_property_names(handle) if name.startswith("openslide.")
        ]
        stated = {name: lowlevel.get_property_value(handle, name) for name in names}
        numbers = range(lowlevel.get_level_count(handle))
        sizes = [lowlevel.get_level_dimensions(handle, number) for number in numbers]
        for number, size in enumerate(sizes):
            check_size(path, *size)
            tile = f"openslide.level[{number}].tile"
            check_tile_size(path, *(int(stated.get(f"{tile}-{s}", 0)) for s in ("width", "height")))
        self.vendor = stated["openslide.vendor"]
        width, height = sizes[0]
        self.bounds_px = (
            int(stated.get("openslide.bounds-x", 0)),
            int(stated.get("openslide.bounds-y", 0)),
            int(stated.get("openslide.bounds-width", width)),
            int(stated.get("openslide.bounds-height", height)),
        )
        check_size(path, *self.bounds_px[2:])
        x, y = stated.get("openslide.mpp-x"), stated.get("openslide.mpp-y")
        self.stated_mpp = (float(x), float(y or x)) if x else None
        power = stated.get("openslide.objective-power")
        self.objective_power = float(power) if power else None
        self._background = bytes.fromhex(stated.get("openslide.background-color", "FFFFFF"))
        self._downsamples = [lowlevel.get_level_downsample(handle, number) for number in numbers]
        self.levels = [
            Level(
                size_px=size,
                stored=index,
                block_px=(_BLOCK_PX, _BLOCK_PX),
                block=partial(self._block, index),
                window=partial(self._window, index),
            )
            for index, size in enumerate(sizes)
        ]

    def reductions(self, stored: int) -> Sequence[Level]:
        level = self.levels[stored]
        return [level, *(reduced(level, factor) for factor in REDUCTIONS)]

    def _open(self) -> Any:
        try:
            return lowlevel.open(os.fspath(self._path))
        except openslide.OpenSlideError as error:
            raise OSError(error) from error

    def _block(self, level: int, column: int, row: int) -> Pixels:
        return self._window(level, (column * _BLOCK_PX, row * _BLOCK_PX, _BLOCK_PX, _BLOCK_PX))

    def _window(self, level: int, box: Box) -> Pixels:
        factor = self._downsamples[level]
        x, y, width, height = round(box[0] * factor), round(box[1] * factor), *box[2:]
        bgra, handle = np.empty((height, width, 4), np.uint8), self._handle
        _read_region(handle, bgra.ctypes.data, x, y, level, width, height)
        if lowlevel.get_error(handle):
            # After one error a handle fails for good, and the error may be another thread's.
            self._handle, handle = self._open(), self._open()
            _read_region(handle, bgra.ctypes.data, x, y, level, width, height)
            if error := lowlevel.get_error(handle):
                raise OSError(error)
        rgb, alpha = cv2.cvtColor(bgra, cv2.COLOR_BGRA2RGB), cv2.extractChannel(bgra, 3)
        if alpha.min() < 255:
            # The colours are already multiplied by their opacity.
            clear = cv2.bitwise_not(alpha)
            shown = cv2.merge([cv2.convertScaleAbs(clear, alpha=c / 255) for c in self._background])
            return cv2.add(rgb, shown)
        return rgb

    def close(self) -> None:
        self._handle = None  # It closes when the last thread that reads from it lets go.
