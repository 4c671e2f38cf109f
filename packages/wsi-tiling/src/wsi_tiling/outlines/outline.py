"""One labelled region of a slide."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wsi_tiling.masks import place
from wsi_tiling.readers.base import Box

IGNORED = ("ignore", "ignore*")
"""QuPath's class for regions that are to be left out."""


@dataclass(frozen=True)
class Outline:
    label: str | None
    """None for a region that was given no class."""
    geometry: BaseGeometry
    """A valid polygon or multipolygon, in level-0 pixels."""
    measurements: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_ignored(self) -> bool:
        return (self.label or "").casefold() in IGNORED


@dataclass(frozen=True)
class Frame:
    """What a reader needs to know of the slide to put a file's coordinates on it."""

    bounds_px: Box | None = None
    size_px: tuple[int, int] | None = None
    scale: float = 1.0
    """Level-0 pixels per unit of the file's coordinates."""

    def placed(
        self, geometries: NDArray[np.object_], *, from_bounds: bool = False
    ) -> NDArray[np.object_]:
        origin = self.bounds_px[:2] if from_bounds and self.bounds_px else (0, 0)
        return place(geometries, origin, self.scale)
