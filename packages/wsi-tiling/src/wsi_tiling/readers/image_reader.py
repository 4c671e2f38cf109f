"""Plain pictures (JPEG, PNG, untiled TIFF), held in memory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from wsi_tiling.readers.base import Level


class ImageReader:
    vendor = "image"
    # A picture's dpi describes a printer or a screen, not the tissue.
    stated_mpp: tuple[float, float] | None = None
    objective_power: float | None = None

    def __init__(self, path: Path) -> None:
        try:
            with Image.open(path) as file:
                white = Image.new("RGBA", file.size, "white")
                pixels = np.asarray(
                    Image.alpha_composite(white, file.convert("RGBA")).convert("RGB")
                )
        except (Image.DecompressionBombError, SyntaxError, ValueError) as error:
            raise OSError(error) from error
        self.bounds_px = (0, 0, *file.size)
        self.levels = [
            Level(size_px=file.size, stored=0, block_px=file.size, block=lambda *_: pixels)
        ]

    def reductions(self, stored: int) -> Sequence[Level]:
        return self.levels

    def close(self) -> None:
        self.levels = []
