"""Scanner formats, through OpenSlide."""

from pathlib import Path

import openslide
from PIL import Image


class OpenSlideReader:
    def __init__(self, path: Path) -> None:
        try:
            self._slide = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            raise OSError(error) from error
        stated = self._slide.properties
        self.vendor = stated["openslide.vendor"]
        self.size_px = width, height = self._slide.dimensions
        self.bounds_px = (
            int(stated.get("openslide.bounds-x", 0)),
            int(stated.get("openslide.bounds-y", 0)),
            int(stated.get("openslide.bounds-width", width)),
            int(stated.get("openslide.bounds-height", height)),
        )
        self.downsamples = self._slide.level_downsamples
        x, y = stated.get("openslide.mpp-x"), stated.get("openslide.mpp-y")
        self.stated_mpp = (float(x), float(y or x)) if x else None
        power = stated.get("openslide.objective-power")
        self.objective_power = float(power) if power else None

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        try:
            region = self._slide.read_region((x, y), level, size)
        except openslide.OpenSlideError as error:
            raise OSError(error) from error
        image = Image.new("RGB", size, "white")
        image.paste(region, mask=region)
        return image

    def close(self) -> None:
        self._slide.close()
