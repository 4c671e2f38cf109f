"""Telling H&E, ink and glass apart by colour, on an overview.

Everything works on optical densities against the slide's own glass. Both dyes absorb green more
than red or blue; shadows, dust and most inks do not. Thresholds are absolute, since one from the
histogram would halve a slide that is all tissue, or lose a pale section beside a dark one.
"""

from typing import NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from wsi_tiling.readers.base import Pixels

Mask: TypeAlias = NDArray[np.bool_]
Plane: TypeAlias = NDArray[np.float32]
_USUAL_GLASS = (243, 243, 243)
_STRAY_LIGHT = 8


class Densities(NamedTuple):
    red: Plane
    green: Plane
    blue: Plane

    @property
    def stain(self) -> Plane:
        """How much more green is absorbed than the other colours."""
        return self.green - (self.red + self.blue) / 2


def is_brightfield(overview: Pixels) -> bool:
    # Pure white is where nothing was scanned, whatever the microscope.
    grey = cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY)
    scanned = grey[grey < 255]
    return not ((scanned < 40).sum() > 0.25 * grey.size and (scanned > 140).mean() < 0.02)


def densities(overview: Pixels) -> Densities:
    sample = overview[::3, ::3].reshape(-1, 3)
    darkest, brightest = sample.min(axis=1), sample.max(axis=1)
    clear = sample[(darkest > 190) & (darkest < 255) & (brightest - darkest <= 10)]
    # Pure white is the glass only where little else could be.
    white = np.count_nonzero(darkest == 255)
    glass = (255, 255, 255) if white > 0.02 * len(sample) else _USUAL_GLASS
    if len(clear) > max(0.02 * len(sample), 0.1 * white):
        glass = tuple(np.quantile(clear, 0.6, axis=0))
    # Tinted glass has the colour of pale tissue, but is wide and has no texture at all.
    is_flat = cv2.morphologyEx(overview[..., 1].copy(), cv2.MORPH_GRADIENT, np.ones((5, 5))) <= 5
    tinted = sample[
        is_flat[::3, ::3].ravel() & (darkest > 190) & (darkest < 255) & (brightest - darkest <= 30)
    ]
    if len(tinted) > max(0.2 * len(sample), 2 * len(clear)):
        glass = tuple(np.median(tinted, axis=0))
    light = np.arange(256) + _STRAY_LIGHT
    tables = (
        np.log((level + _STRAY_LIGHT) / light).clip(min=0).astype(np.float32) for level in glass
    )
    return Densities(*map(cv2.LUT, cv2.split(overview), tables))


def find_stained(density: Densities, pixel_um: float) -> Mask:
    """Plainly stained tissue, and fat: nearly clear, but meshed with faintly stained walls."""
    stain = density.stain
    stained = (stain > 0.03) & (stain > 0.22 * density.green)
    ridges = cv2.morphologyEx(density.green, cv2.MORPH_TOPHAT, _square(70, pixel_um))
    walls = (ridges > 0.016) & (stain > 0.003) & ~(density.green > 0.3)
    window = _square(260, pixel_um).shape
    wall_share, mean_stain, mean_green = (
        cv2.blur(plane, window)
        for plane in (
            walls.astype(np.float32),
            stain.clip(-0.03, 0.03),
            density.green.clip(max=0.1),
        )
    )
    # The grey of a bubble or of dirt can be streaked too, but has next to no stain for its density.
    meshed = (wall_share > 0.07) & (mean_stain > 0.003) & (mean_stain > 0.19 * mean_green)
    # The colour noise of a shadow passes for faint stain pixel by pixel, but not on average.
    in_shadow = cv2.blur(stain.clip(-0.1, 0.1), window) < 0.17 * cv2.blur(
        density.green.clip(max=0.3), window
    )
    stained &= (stain > 0.1) | ~in_shadow
    meshed &= ~in_shadow
    # The window reaches past an edge, onto the glass.
    return stained | _morph(stained | meshed, cv2.MORPH_ERODE, 130, pixel_um)


def find_ink(density: Densities, pixel_um: float) -> Mask:
    """Pen marks, and opaque margins.

    Thin black ink over tissue has the colour of dense lymphoid tissue, and thin red ink that of
    collagen. So those colours count only where they continue a stroke that is ink beyond doubt.
    """
    smooth = Densities(*(cv2.blur(plane, _square(24, pixel_um, 1).shape) for plane in density))
    (red, green, blue), stain = smooth, smooth.stain

    def stroke(sure: Mask, likely: Mask) -> Mask:
        sure = _morph(sure, cv2.MORPH_OPEN, 40, pixel_um)
        if not sure.any():
            return sure
        likely = _morph(
            _morph(sure | likely, cv2.MORPH_CLOSE, 40, pixel_um), cv2.MORPH_OPEN, 100, pixel_um
        )
        count, parts = cv2.connectedComponents((sure | likely).view(np.uint8))
        return (np.bincount(parts[sure], minlength=count) > 0)[parts]

    dark = stroke(
        sure=((np.maximum(red, green) > 0.3) & (stain < 0.1 * green))
        | ((red > 0.4) & (red > 1.15 * green))
        | ((green > 2.4) & (stain < 0.27 * green)),
        likely=(green > 0.8) & (stain < 0.36 * green) & (blue > 0.64 * green),
    )
    scarlet = stroke(
        sure=(green > 1.5) & (red < 0.2 * green) & (blue > 0.8 * green),
        likely=(green > 0.45) & (red < 0.28 * green) & (blue > 0.62 * green),
    )
    # A smudge of red ink has the colour of blood, but none of its grain. Even so, it counts
    # only on a slide that has red ink.
    grain = cv2.blur(np.abs(density.green - cv2.blur(density.green, (3, 3))), (5, 5))
    is_smudge = (green > 0.4) & (red < 0.28 * green) & (blue > 0.75 * green) & (grain < 0.1 * green)
    return _morph(
        dark | scarlet | _morph(is_smudge & scarlet.any(), cv2.MORPH_OPEN, 40, pixel_um),
        cv2.MORPH_DILATE,
        40,
        pixel_um,
    )


def is_dyed(density: Densities, parts: NDArray[np.int32]) -> Mask:
    """For each numbered part, whether as a whole it has the colour of H&E and not of a shadow."""
    stain, green = (
        np.bincount(parts.ravel(), plane.ravel()) for plane in (density.stain, density.green)
    )
    return stain > 0.2 * green


def close_gaps(mask: Mask, gap_um: float, pixel_um: float) -> Mask:
    return _morph(mask, cv2.MORPH_CLOSE, gap_um, pixel_um)


def _square(side_um: float, pixel_um: float, least: int = 3) -> NDArray[np.uint8]:
    side = max(least, 2 * round((side_um / pixel_um - 1) / 2) + 1)
    return np.ones((side, side), np.uint8)


def _morph(mask: Mask, operation: int, side_um: float, pixel_um: float) -> Mask:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, _square(side_um, pixel_um).shape)
    return cv2.morphologyEx(mask.view(np.uint8), operation, disc).view(np.bool_)
