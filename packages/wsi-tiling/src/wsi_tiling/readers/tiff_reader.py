"""The fast path: the stored tiles of SVS and plain tiled TIFF, decoded directly.

OpenSlide still opens the file, states its metadata, and serves any level that fails to match it.
"""

import math
import os
import struct
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import simplejpeg
import tifffile
from tifffile import COMPRESSION

from wsi_tiling.readers.base import REDUCTIONS, Level, Pixels, reduced
from wsi_tiling.readers.openslide_reader import OpenSlideReader

FAST_VENDORS = ("aperio", "generic-tiff")
_JPEG_2000 = (COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.APERIO_JP2000_YCBC)
_JPEG_2000_START = b"\xff\x4f\xff\x51"
# Adobe's marker for "these channels are RGB". TIFF says so in a tag, which a codec never sees.
_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_MAX_TILE_BYTES = 64 * 2**20
_MIN_AGREEMENT_DB = 40


class TiffReader(OpenSlideReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        self._reductions: dict[int, Sequence[Level]] = {}

    def reductions(self, stored: int) -> Sequence[Level]:
        if stored not in self._reductions:
            self._reductions[stored] = self._direct_levels(
                self.levels[stored]
            ) or super().reductions(stored)
        return self._reductions[stored]

    def _direct_levels(self, reference: Level) -> list[Level]:
        try:
            with tifffile.TiffFile(self._path) as file:
                shape = (*reference.size_px[::-1], 3)
                page = next(
                    (p.aspage() for p in file.pages if p.shape == shape and p.aspage().is_tiled),
                    None,
                )
                if page is None or page.dtype != np.uint8:
                    return []
                tiles = _StoredTiles(self, page, reference)
            if not tiles.match_reference():
                return []
        except Exception:  # Whatever is wrong with the header, OpenSlide reads it or reports it.
            return []
        full = replace(
            reference,
            block_px=(tiles.width, tiles.height),
            block=partial(tiles.decode, 1),
            window=None,
        )
        smaller = [
            reduced(full, f) for f in REDUCTIONS if not (tiles.width % f or tiles.height % f)
        ]
        # A JPEG can skip its finer coefficients. imagecodecs' JPEG 2000 cannot, and at full size
        # it is still faster than Pillow's at half.
        if page.compression == COMPRESSION.JPEG:
            smaller = [
                replace(level, block=partial(tiles.decode, level.reduction)) for level in smaller
            ]
        return [full, *smaller]

    def read_bytes(self, offset: int, count: int) -> bytes:
        count = min(count, _MAX_TILE_BYTES)
        if hasattr(os, "pread"):  # Not on Windows.
            return os.pread(self._file.fileno(), count, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(count)

    def close(self) -> None:
        self._file.close()
        super().close()


def _jpeg_2000_size(data: bytes) -> tuple[int, int]:
    right, bottom, left, top = struct.unpack_from(">4I", data, data.index(_JPEG_2000_START) + 8)
    return right - left, bottom - top


class _StoredTiles:
    def __init__(self, reader: TiffReader, page: tifffile.TiffPage, reference: Level) -> None:
        self._reader, self._reference = reader, reference
        self.width, self.height = page.tilewidth, page.tilelength
        self._columns = math.ceil(page.imagewidth / self.width)
        self._offsets, self._counts = page.dataoffsets, page.databytecounts
        self._compression, self._decode_any = page.compression, page.decode
        is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB
        self._header = b"\xff\xd8" + _RGB_MARKER * is_rgb + (page.jpegtables or b"")[2:-2]

    def decode(self, reduction: int, column: int, row: int) -> Pixels:
        index = row * self._columns + column
        width, height = self.width // reduction, self.height // reduction
        if index >= len(self._counts) or not self._counts[index]:
            # A tile that was never stored: what stands in for it depends on the format.
            return cv2.resize(
                self._from_reference(column, row), (width, height), interpolation=cv2.INTER_AREA
            )
        try:
            data = self._reader.read_bytes(self._offsets[index], self._counts[index])
            # A tile states its own size, which must not decide how much memory is taken.
            if self._compression == COMPRESSION.JPEG:
                pixels = simplejpeg.decode_jpeg(
                    self._header + data[2:],
                    min_height=height,
                    min_width=width,
                    buffer=np.empty(height * width * 3, np.uint8),
                )
            elif self._compression in _JPEG_2000:
                if (size := _jpeg_2000_size(data)) != (width, height):
                    raise ValueError(f"a stored tile has the size {size}")
                pixels = imagecodecs.jpeg2k_decode(data, numthreads=1)
            else:
                pixels = np.asarray(self._decode_any(data, index)[0])[0]
        except (RuntimeError, ValueError, struct.error) as error:
            raise OSError(error) from error
        if pixels.shape != (height, width, 3) or pixels.dtype != np.uint8:
            raise OSError(f"a stored tile is {pixels.dtype} of shape {pixels.shape}")
        if self._compression == COMPRESSION.APERIO_JP2000_YCBC:
            return cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
        return pixels

    def _from_reference(self, column: int, row: int) -> Pixels:
        assert self._reference.window is not None
        return self._reference.window(
            (column * self.width, row * self.height, self.width, self.height)
        )

    def match_reference(self) -> bool:
        """Whether the fullest tile comes out as OpenSlide gives it; writers bend the format."""
        row, column = divmod(int(np.argmax(self._counts)), self._columns)
        width, height = self._reference.size_px
        inside = np.s_[: height - row * self.height, : width - column * self.width]
        ours, theirs = (
            self.decode(1, column, row)[inside],
            self._from_reference(column, row)[inside],
        )
        # Blurred, since OpenSlide interpolates on a level whose factor is not whole.
        return cv2.PSNR(cv2.blur(ours, (5, 5)), cv2.blur(theirs, (5, 5))) > _MIN_AGREEMENT_DB
