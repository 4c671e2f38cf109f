"""Finding the tissue of a slide, and accounting for what is dropped."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_core import InputError
from wsi_tiling import stain
from wsi_tiling.masks import place, rasterise, repair, trace
from wsi_tiling.readers.base import Pixels
from wsi_tiling.slide import MAX_DAMAGED_SHARE, Slide
from wsi_tiling.stain import Mask

_OVERVIEW_MPP = 8.0
_MAX_OVERVIEW_PIXELS = 3500**2
_GAP_UM = 60.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Tissue:
    geometry: BaseGeometry
    """In level-0 pixels."""
    area_mm2: float
    overview: Pixels
    """A small picture of the slide's bounds. The masks lie on it."""
    downsample: int
    """Level-0 pixels per pixel of `overview`."""
    mask: Mask
    ink: Mask
    """Pen marks and opaque margins, which were dropped."""
    fragments: Mask
    """Pieces that were dropped for being too small."""
    pixel_mm2: float
    damaged_share: float
    """Of the overview, which could not be decoded there."""

    @property
    def ink_mm2(self) -> float:
        return np.count_nonzero(self.ink) * self.pixel_mm2

    @property
    def fragments_mm2(self) -> float:
        return np.count_nonzero(self.fragments) * self.pixel_mm2


def find_tissue(
    slide: Slide,
    *,
    mask: BaseGeometry | None = None,
    roi: BaseGeometry | None = None,
    min_area_mm2: float = 0.005,
    min_hole_mm2: float = 0.05,
    workers: int | None = None,
) -> Tissue:
    """Outline H&E-stained tissue, without ink. Geometries are in level-0 pixels.

    `mask` is the user's own outline, taken as it is. `roi` keeps only the tissue inside it.
    Smaller pieces than `min_area_mm2` are dropped, and smaller holes than `min_hole_mm2` filled.
    """
    x, y, width, height = slide.bounds_px
    downsample = max(
        round(_OVERVIEW_MPP / slide.mpp),
        math.ceil(math.sqrt(width * height / _MAX_OVERVIEW_PIXELS)),
    )
    overview, damaged_share = slide.overview(downsample, workers)
    if damaged_share > MAX_DAMAGED_SHARE:
        raise slide.damage(f"{damaged_share:.0%} of it cannot be decoded")
    if not stain.is_brightfield(overview):
        raise InputError(
            slide.path,
            "it is not a brightfield slide: its background is dark, as in fluorescence",
            "Leave it out; only H&E slides can be analysed.",
        )
    rows, columns = overview.shape[:2]
    frame = (x, y, columns * downsample, rows * downsample), (columns, rows)
    pixel_um = downsample * slide.mpp
    pixel_mm2 = pixel_um**2 / 1e6

    if mask is None:
        density = stain.densities(overview)
        ink = stain.find_ink(density, pixel_um)
        found = stain.close_gaps(stain.find_stained(density, pixel_um) & ~ink, _GAP_UM, pixel_um)
        _, parts = cv2.connectedComponents(found.view(np.uint8))
        found &= stain.is_dyed(density, parts)[parts]
        # A small picture of bare glass is not a hole.
        if found.any():
            found = ~_large_parts(~found, min_hole_mm2 / pixel_mm2) & ~ink
        kept = _large_parts(found, min_area_mm2 / pixel_mm2)
        geometry = place(trace(kept), (x, y), downsample)
    else:
        geometry = repair(mask)
        found = kept = rasterise(geometry, *frame)
        ink = np.zeros_like(kept)

    geometry = repair(geometry.intersection(shapely.box(x, y, x + width, y + height)))
    if roi is not None:
        geometry = repair(geometry.intersection(repair(roi)))
        inside = rasterise(roi, *frame)
        found, kept, ink = found & inside, kept & inside, ink & inside
    return Tissue(
        geometry=geometry,
        area_mm2=geometry.area * slide.mpp**2 / 1e6,
        overview=overview,
        downsample=downsample,
        mask=kept,
        ink=ink,
        fragments=found & ~kept,
        pixel_mm2=pixel_mm2,
        damaged_share=damaged_share,
    )


def _large_parts(mask: Mask, min_pixels: float) -> Mask:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    keep = stats[:, cv2.CC_STAT_AREA] >= min_pixels
    keep[0] = False
    return keep[labels]
