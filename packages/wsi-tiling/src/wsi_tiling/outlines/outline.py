"""One labelled region of a slide."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shapely.geometry.base import BaseGeometry


@dataclass(frozen=True)
class Outline:
    label: str | None
    """None for a region that was given no class."""
    geometry: BaseGeometry
    """A valid polygon or multipolygon, in level-0 pixels."""
    measurements: Mapping[str, float] = field(default_factory=dict)
