"""Colour scales and their keys. Matplotlib takes longer over a figure than a risk takes."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

TEXT_PX = 22
_BAR_PX, _TICK_PX = 22, 6


class ColourScale(NamedTuple):
    colour_map: str
    low: float
    high: float

    def colours(self, values: NDArray[np.float64]) -> NDArray[np.uint8]:
        shares = (values - self.low) / (self.high - self.low)
        return matplotlib.colormaps[self.colour_map](shares, bytes=True)[..., :3]


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), TEXT_PX)


def write(image: Image.Image, place: tuple[float, float], text: str, anchor: str) -> None:
    ImageDraw.Draw(image).text(place, text, "black", _font(), anchor)


def colour_bar(scale: ColourScale, label: str, height: int) -> Image.Image:
    """Upright, with its ticks and then its label on the right."""
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(scale.low, scale.high)
    texts = {t: f"{t:z.6g}".replace("-", "−") for t in ticks if scale.low <= t <= scale.high}
    left, top, length = TEXT_PX, TEXT_PX, height - 2 * TEXT_PX
    right = left + _BAR_PX
    label_left = right + 3 * _TICK_PX + round(max(map(_font().getlength, texts.values())))
    image = Image.new("RGB", (label_left + 2 * TEXT_PX, height), "white")
    ramp = scale.colours(np.linspace(scale.high, scale.low, length)[:, None].repeat(_BAR_PX, 1))
    image.paste(Image.fromarray(ramp), (left, top))
    pen = ImageDraw.Draw(image)
    pen.rectangle((left, top, right, top + length), outline="black")
    for tick, text in texts.items():
        y = top + length * (scale.high - tick) / (scale.high - scale.low)
        pen.line((right, y, right + _TICK_PX, y), "black")
        write(image, (right + 2 * _TICK_PX, y), text, "lm")
    lying = Image.new("RGB", (height, 2 * TEXT_PX), "white")
    write(lying, (height / 2, TEXT_PX), label, "mm")
    image.paste(lying.rotate(90, expand=True), (label_left, 0))
    return image
