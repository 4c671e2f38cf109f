"""Outlines drawn over a small picture of the slide."""

import math
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image
from shapely.geometry.base import BaseGeometry

from wsi_core import TileGrid, atomic_path
from wsi_tiling import Slide, Tissue
from wsi_tiling.masks import polygons_of
from wsi_tiling.tiles import tile_squares

TISSUE_COLOUR = (0, 130, 130)
TILES_COLOUR = (255, 190, 0)
_INK_COLOUR, _FRAGMENT_COLOUR = (0, 235, 255), (0, 0, 0)
TISSUE_LEGEND = {
    "tissue": TISSUE_COLOUR,
    "dropped: ink": _INK_COLOUR,
    "dropped: too small": _FRAGMENT_COLOUR,
}
_SIDE_PX = 900
_SHIFT = 4
"""Bits of a pixel that a corner keeps."""
_MAX_DRAWN_TILES_ACROSS = 25


def preview(slide: Slide, tissue: Tissue | None = None) -> Image.Image:
    """The slide's bounds, at most 900 pixels a side. The tissue's overview serves if it can."""
    if tissue is not None and max(tissue.overview.shape) >= _SIDE_PX:
        image = Image.fromarray(tissue.overview)
    else:
        downsample = max(1, math.floor(max(slide.bounds_px[2:]) / _SIDE_PX))
        image = Image.fromarray(slide.overview(downsample)[0])
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    return image


def draw_outlines(
    image: Image.Image,
    bounds_px: tuple[int, int, int, int],
    shapes: Iterable[tuple[BaseGeometry, tuple[int, int, int]]],
    width: int = 3,
    halo: bool = True,
) -> Image.Image:
    """A copy of `image`, which shows `bounds_px`, with each shape's border in its colour.

    Red and blue are lost on H&E without a white `halo`.
    """
    pixels = np.array(image.convert("RGB"))
    scale = image.width / bounds_px[2], image.height / bounds_px[3]
    for geometry, colour in shapes:
        rings = [
            np.rint(((shapely.get_coordinates(ring) - bounds_px[:2]) * scale - 0.5) * 2**_SHIFT)
            for ring in shapely.get_rings(np.array(polygons_of(geometry), object))
        ]
        lines = [ring.clip(-(2**30), 2**30).astype(np.int32) for ring in rings]
        # OpenCV's smoothing adds a pixel to the width.
        for own, thickness in [((255, 255, 255), 2 * width - 1)] * halo + [(colour, width - 1)]:
            cv2.polylines(pixels, lines, True, own, thickness, cv2.LINE_AA, _SHIFT)
    return Image.fromarray(pixels)


def draw_tissue(
    image: Image.Image, bounds_px: tuple[int, int, int, int], tissue: Tissue
) -> Image.Image:
    """A copy with the tissue's border, and what was dropped hatched over."""
    pixels = np.array(image)
    stripes = np.add.outer(np.arange(image.height), np.arange(image.width)) % 8 < 3
    for dropped, colour, pattern in (
        (tissue.ink, _INK_COLOUR, stripes),
        (tissue.fragments, _FRAGMENT_COLOUR, True),
    ):
        shown = Image.fromarray(dropped.view(np.uint8) * 255).resize(
            image.size, Image.Resampling.BOX
        )
        pixels[(np.asarray(shown) > 0) & pattern] = colour
    return draw_outlines(Image.fromarray(pixels), bounds_px, [(tissue.geometry, TISSUE_COLOUR)])


def draw_tiles(
    image: Image.Image, bounds_px: tuple[int, int, int, int], grid: TileGrid
) -> Image.Image:
    """A grid too fine to see through is drawn as its border."""
    squares = tile_squares(grid)
    if len(grid) and max(bounds_px[2:]) > _MAX_DRAWN_TILES_ACROSS * (grid.span_px or 0):
        squares = np.array([shapely.coverage_union_all(squares)])
    return draw_outlines(
        image, bounds_px, ((square, TILES_COLOUR) for square in squares), 2, halo=False
    )


def save_picture(path: Path, image: Image.Image) -> None:
    with atomic_path(path) as partial:
        image.save(partial, "JPEG", quality=88)
