"""Large Aperio-style slides, built by repeating a mosaic of real tissue."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from real_data import real_data

_TILE_PX = 256
_MOSAIC_PX = 3072
_CODECS: dict[str, tuple[str | int, str, Callable[[np.ndarray], Any]]] = {
    # compression, photometric and the encoder
    "jpeg": ("jpeg", "ycbcr", lambda tile: imagecodecs.jpeg8_encode(tile, 80, subsampling="420")),
    "jpeg-rgb": (
        "jpeg",
        "rgb",
        lambda tile: imagecodecs.jpeg8_encode(tile, 70, outcolorspace="rgb", subsampling="444"),
    ),
    "jpeg2000": (
        33005,
        "rgb",
        lambda tile: imagecodecs.jpeg2k_encode(tile, 38, codecformat="j2k", reversible=False),
    ),
    "deflate": ("zlib", "rgb", lambda tile: imagecodecs.zlib_encode(tile.tobytes())),
}


@cache
def _mosaic(enlargement: int) -> Image.Image:
    """Kather et al.'s tiles were scanned at 20x, so a 40x slide holds them enlarged."""
    files = [
        f
        for f in sorted(real_data().glob("kather2016/*/*.jpg"))
        if f.parent.name not in ("empty", "adipose")
    ]
    rng, side = np.random.default_rng(0), _MOSAIC_PX // enlargement
    mosaic = Image.new("RGB", (side, side))
    for corner in product(range(0, side, 150), repeat=2):
        mosaic.paste(Image.open(files[rng.integers(len(files))]), (corner[0], corner[1]))
    return mosaic.resize((_MOSAIC_PX, _MOSAIC_PX), Image.Resampling.LANCZOS)


def build_slide(
    path: Path, side_px: int, mpp: float, codec: str = "jpeg", factors: tuple[int, ...] = (1, 4, 16)
) -> Path:
    compression, photometric, encode = _CODECS[codec]
    with tifffile.TiffWriter(path, bigtiff=side_px > 60_000) as file:
        for factor in factors:
            pattern = np.asarray(_mosaic(2 if mpp < 0.35 else 1).reduce(factor))
            period = math.lcm(len(pattern), _TILE_PX) // _TILE_PX
            pattern = np.tile(pattern, (period * _TILE_PX // len(pattern),) * 2 + (1,))
            tiles = [
                [bytes(encode(tile.copy())) for tile in np.hsplit(row, period)]
                for row in np.vsplit(pattern, period)
            ]
            side = side_px // factor
            file.write(
                _repeated(tiles, math.ceil(side / _TILE_PX)),
                shape=(side, side, 3),
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression=compression,
                photometric=photometric,
                compressionargs={"outcolorspace": "rgb"} if codec == "jpeg-rgb" else None,
                description=f"Aperio Image Library\n{side}x{side} |MPP = {mpp}",
                metadata=None,
            )
    return path


def _repeated(tiles: list[list[bytes]], count: int) -> Iterator[bytes]:
    return (
        tiles[row % len(tiles)][column % len(tiles)] for row, column in np.ndindex(count, count)
    )
