"""Saving a picture as a slide that OpenSlide and QuPath open."""

from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from wsi_core import atomic_path

_TILE_PX = 256


def write_pyramid(
    path: str | Path,
    pixels: NDArray[np.uint8],
    mpp: float | None,
    *,
    factor: int = 4,
    compression: str = "jpeg",
) -> None:
    """Write RGB pixels as a tiled TIFF with levels `factor` apart. `mpp=None` states no scale."""
    with atomic_path(path) as partial, tifffile.TiffWriter(partial) as file:
        level = 0
        while True:
            per_cm = 1e4 / (mpp * factor**level) if mpp else None
            file.write(
                pixels,
                tile=(_TILE_PX, _TILE_PX),
                photometric="rgb",
                compression=compression,
                compressionargs={"level": 90} if compression == "jpeg" else None,
                subfiletype=min(level, 1),
                resolution=(per_cm, per_cm) if per_cm else None,
                resolutionunit="centimeter" if per_cm else None,
                metadata=None,
            )
            height, width = pixels.shape[:2]
            if min(height, width) < factor * _TILE_PX // 2:
                return
            size = width // factor, height // factor
            whole = pixels[: size[1] * factor, : size[0] * factor]
            pixels, level = cv2.resize(whole, size, interpolation=cv2.INTER_AREA), level + 1
