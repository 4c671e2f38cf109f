"""Close views of objects on a slide."""

from collections.abc import Sequence

from PIL import Image
from shapely.geometry.base import BaseGeometry

from wsi_core import InputError
from wsi_tiling import Slide
from wsi_tiling.readers.base import Box

CROP_PX = 280
_LEAST_SIDE_UM = 280
_ROOM = 1.4


def close_view(slide: Slide, shape: BaseGeometry) -> tuple[Image.Image, Box]:
    """A square picture with `shape` in its middle, and the level-0 box that it shows."""
    left, top, right, bottom = shape.bounds
    side = round(max(_ROOM * max(right - left, bottom - top), _LEAST_SIDE_UM / slide.mpp))
    box = round((left + right - side) / 2), round((top + bottom - side) / 2), side, side
    try:
        return Image.fromarray(slide.read(box, (CROP_PX, CROP_PX))), box
    except InputError:
        return Image.new("RGB", (CROP_PX, CROP_PX), "lightgrey"), box


def side_by_side(images: Sequence[Image.Image]) -> Image.Image:
    width, height = images[0].size
    step = width + max(6, width // 45)
    joined = Image.new("RGB", (step * (len(images) - 1) + width, height), "white")
    for index, image in enumerate(images):
        joined.paste(image, (index * step, 0))
    return joined
