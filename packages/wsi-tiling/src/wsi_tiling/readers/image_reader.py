"""Plain pictures (JPEG, PNG, untiled TIFF), held in memory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from wsi_tiling.readers.base import Level, Pixels
from wsi_tiling.readers.tiff_layout import check_page

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")


class ImageReader:
    vendor = "image"
    # A picture's dpi describes a printer or a screen, not the tissue.
    stated_mpp: tuple[float, float] | None = None
    objective_power: float | None = None

    def __init__(self, path: Path) -> None:
        pixels = _pixels(path)
        size = pixels.shape[1], pixels.shape[0]
        self.bounds_px = (0, 0, *size)
        self.levels = [Level(size_px=size, stored=0, block_px=size, block=lambda *_: pixels)]

    def reductions(self, stored: int) -> Sequence[Level]:
        return self.levels

    def close(self) -> None:
        self.levels = []


def _pixels(path: Path) -> Pixels:
    with Image.open(path, formats=_FORMATS) as file:
        if file.format == "TIFF":
            with tifffile.TiffFile(path) as tiff:
                check_page(path, tiff.pages.first)
        if file.mode[0] in "IF":
            # Pillow would clip it to white.
            raise ValueError("it is a grey picture of more than 8 bits, not a colour one")
        if not file.has_transparency_data:
            return np.asarray(file if file.mode == "RGB" else file.convert("RGB"))
        white, rgba = Image.new("RGB", file.size, "white"), file.convert("RGBA")
        white.paste(rgba, mask=rgba)
        return np.asarray(white)
