"""Deciding a slide's µm per pixel. A scale is never guessed from a magnification."""

from dataclasses import dataclass
from typing import Literal

from wsi_tiling.readers.base import Reader

# From 100x oil to below 1x. Outside this, a header holds a screen's dpi or a slipped decimal.
PLAUSIBLE_MPP = (0.05, 16.0)
MAX_GIVEN_MPP = 200.0
_MAX_PIXEL_ASPECT = 1.02


@dataclass(frozen=True)
class Scale:
    mpp: float | None
    source: Literal["header", "given"] | None
    problem: str | None = None
    """Why there is no scale, or why this one deserves a look."""


def decide_scale(reader: Reader, mpp: float | None) -> Scale:
    """`mpp` beats the header."""
    if mpp is not None:
        return Scale(mpp, "given")
    if reader.stated_mpp is None:
        return Scale(None, None, "it states no scale")
    finest, coarsest = sorted(reader.stated_mpp)
    if not PLAUSIBLE_MPP[0] <= finest <= coarsest <= PLAUSIBLE_MPP[1]:
        return Scale(None, None, f"it claims {finest:.5g} µm/px, which no slide scanner gives")
    if coarsest / finest > _MAX_PIXEL_ASPECT:
        return Scale(None, None, f"its pixels are not square ({finest:.4g} by {coarsest:.4g} µm)")
    mpp, power = (finest + coarsest) / 2, reader.objective_power
    # Scanners give about 10 µm/px over the power of their objective.
    if power and not 1 / 1.5 < mpp * power / 10 < 1.5:
        return Scale(mpp, "header", f"its {mpp:.3g} µm/px is unusual for a {power:g}x objective")
    return Scale(mpp, "header")
