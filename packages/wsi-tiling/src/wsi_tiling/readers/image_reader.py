"""Plain pictures (JPEG, PNG, untiled TIFF), held in memory."""

from pathlib import Path

from PIL import Image


class ImageReader:
    vendor = "image"
    downsamples: tuple[float, ...] = (1.0,)
    # A picture's dpi describes a printer or a screen, not the tissue.
    stated_mpp: tuple[float, float] | None = None
    objective_power: float | None = None

    def __init__(self, path: Path) -> None:
        try:
            with Image.open(path) as file:
                picture = file.convert("RGBA")
        except (Image.DecompressionBombError, SyntaxError, ValueError) as error:
            raise OSError(error) from error
        self._image = Image.new("RGB", picture.size, "white")
        self._image.paste(picture, mask=picture)
        self.size_px = picture.size
        self.bounds_px = (0, 0, *picture.size)

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        region = Image.new("RGB", size, "white")
        region.paste(self._image, (-x, -y))
        return region

    def close(self) -> None:
        self._image.close()
