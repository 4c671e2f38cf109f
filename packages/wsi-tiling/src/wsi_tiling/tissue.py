"""Finding the stained tissue on an overview of the slide."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wsi_core import InputError
from wsi_tiling.masks import place, rasterise, repair, trace
from wsi_tiling.slide import Slide

_OVERVIEW_MPP = 8.0
_MAX_OVERVIEW_PIXELS = 4096**2
_MIN_STAIN = 0.03
_CLOSING_UM = 60.0


@dataclass(frozen=True, eq=False)
class Tissue:
    geometry: BaseGeometry
    """In level-0 pixels."""
    area_mm2: float
    overview: NDArray[np.uint8]
    """A small picture of the slide's bounds."""
    mask: NDArray[np.bool_]
    """The tissue on `overview`."""
    downsample: int
    """Level-0 pixels per pixel of `overview`."""


def find_tissue(
    slide: Slide,
    *,
    roi: BaseGeometry | None = None,
    min_area_mm2: float = 0.005,
    min_hole_mm2: float = 0.05,
) -> Tissue:
    """Outline H&E-stained tissue, inside `roi` (level-0 pixels) if one is given.

    Smaller pieces than `min_area_mm2` are dropped, and smaller holes than `min_hole_mm2` filled.
    """
    x, y, width, height = slide.bounds_px
    downsample = max(
        round(_OVERVIEW_MPP / slide.mpp),
        math.ceil(math.sqrt(width * height / _MAX_OVERVIEW_PIXELS)),
    )
    overview = slide.overview(downsample)
    _require_brightfield(slide, overview)

    pixel_um = downsample * slide.mpp
    reach = 2 * max(1, round(_CLOSING_UM / pixel_um / 2)) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (reach, reach))
    mask = cv2.morphologyEx(_stained(overview).view(np.uint8), cv2.MORPH_CLOSE, disc) > 0
    mask = ~_without_small(~mask, min_hole_mm2 * 1e6 / pixel_um**2, keep_if_alone=True)
    mask = _without_small(mask, min_area_mm2 * 1e6 / pixel_um**2)

    geometry = place(trace(mask), (x, y), downsample)
    geometry = geometry.intersection(shapely.box(x, y, x + width, y + height))
    if roi is not None:
        geometry = geometry.intersection(roi)
        rows, columns = mask.shape
        mask &= rasterise(roi, (x, y, columns * downsample, rows * downsample), (columns, rows))
    geometry = repair(geometry)
    return Tissue(geometry, geometry.area * slide.mpp**2 / 1e6, overview, mask, downsample)


def _require_brightfield(slide: Slide, overview: NDArray[np.uint8]) -> None:
    # Pure white is where nothing was scanned, whatever the microscope.
    grey = cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY)
    scanned = grey[grey < 255]
    if (scanned < 40).sum() > 0.25 * grey.size and (scanned > 140).mean() < 0.02:
        raise InputError(
            slide.path,
            "it is not a brightfield slide: its background is dark, as in fluorescence",
            "Leave it out; only H&E slides can be analysed.",
        )


def _stained(overview: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Both dyes absorb green more than red or blue; glass, shadows and most inks do not.

    The threshold is absolute: one from the histogram would halve a slide that is all tissue.
    """
    density = cv2.LUT(overview, -np.log((np.arange(256, dtype=np.float32) + 16) / 271))
    red, green, blue = cv2.split(density)
    stain = green - (red + blue) / 2
    is_ink = (red > green + 0.25) | (stain < 0.06 * green)
    return (stain > _MIN_STAIN) & ~is_ink


def _without_small(
    mask: NDArray[np.bool_], min_pixels: float, *, keep_if_alone: bool = False
) -> NDArray[np.bool_]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    keep = stats[:, cv2.CC_STAT_AREA] >= min_pixels
    keep[0] = False
    # A small picture of bare glass is not a hole.
    return mask if keep_if_alone and mask.all() else keep[labels]
