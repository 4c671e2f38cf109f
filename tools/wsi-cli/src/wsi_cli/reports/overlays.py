"""Outlines drawn over a small picture of the slide."""

import math
from collections.abc import Iterable
from pathlib import Path

import shapely
from PIL import Image, ImageDraw
from shapely.geometry.base import BaseGeometry

from wsi_core import atomic_path
from wsi_tiling import Slide, Tissue
from wsi_tiling.masks import polygons_of

TISSUE_COLOUR = (0, 130, 130)
_SIDE_PX = 900


def preview(slide: Slide, tissue: Tissue | None = None) -> Image.Image:
    """The slide's bounds, at most 900 pixels a side. The tissue's overview serves if it can."""
    if tissue is not None and max(tissue.overview.shape) >= _SIDE_PX:
        image = Image.fromarray(tissue.overview)
    else:
        downsample = max(1, math.floor(max(slide.bounds_px[2:]) / _SIDE_PX))
        image = Image.fromarray(slide.overview(downsample))
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    return image


def draw_outlines(
    image: Image.Image,
    bounds_px: tuple[int, int, int, int],
    shapes: Iterable[tuple[BaseGeometry, tuple[int, int, int]]],
    width: int = 3,
) -> Image.Image:
    """A copy of `image`, which shows `bounds_px`, with each shape's border in its colour."""
    image = image.copy()
    pen = ImageDraw.Draw(image)
    scale = image.width / bounds_px[2], image.height / bounds_px[3]
    for geometry, colour in shapes:
        for polygon in polygons_of(geometry):
            for ring in shapely.get_rings(polygon):
                points = (shapely.get_coordinates(ring) - bounds_px[:2]) * scale
                pen.line(points.ravel().tolist(), colour, width, joint="curve")
    return image


def save_picture(path: Path, image: Image.Image) -> None:
    with atomic_path(path) as partial:
        image.save(partial, "JPEG", quality=88)
