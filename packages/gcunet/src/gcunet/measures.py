"""What a study reports of objects: size, shape, place beside the tumour, and densities."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from gcunet.clipping import clip_each
from gcunet.label_scheme import Labels
from gcunet.labels import CANDIDATE
from wsi_tiling import Outline
from wsi_tiling.masks import repair

ZONES = ("inside", "margin", "outside")
LYMPH_NODE_UM = 1500
"""The diameter from which an object may be a lymph node."""
# A tumour's outline that follows the tissue's own edge is no border with other tissue.
_EDGE_UM = 100
_PRECISION_UM = 1
Row = Mapping[str, Any]


def without_overlaps(labels: Labels, classes: Sequence[str]) -> list[Outline]:
    """Each piece of area counts once. A candidate that a graded outline mostly covers is gone."""
    tree, objects = shapely.STRtree([outline.geometry for outline in labels.objects]), []
    in_class = {
        name: iter(clip_each([o.geometry for o in labels.objects if o.label == name], region))
        for name, region in zip(classes, labels.regions.regions, strict=True)
    }
    for index, outline in enumerate(labels.objects):
        earlier = [
            tree.geometries[other]
            for other in tree.query(outline.geometry, "overlaps")
            if other < index and labels.objects[other].label == outline.label
        ]
        own = next(in_class[outline.label or ""])
        own = repair(own.difference(shapely.union_all(earlier))) if earlier else own
        if own.area > outline.geometry.area * (0.5 if outline.label == CANDIDATE or earlier else 0):
            objects.append(replace(outline, geometry=own))
    return objects


def describe_object(outline: Outline, mpp: float) -> dict[str, Any]:
    """The diameter is that of a disc of the same area. Both shapes are 1 for a disc."""
    shape, centre = outline.geometry, outline.geometry.centroid
    diameter = 2 * math.sqrt(shape.area / math.pi) * mpp
    return {
        "class": outline.label,
        "area_mm2": round(shape.area * mpp**2 / 1e6, 8),
        "x_px": round(centre.x),
        "y_px": round(centre.y),
        "confidence": outline.measurements.get("confidence"),
        "diameter_um": round(diameter, 1),
        "circularity": round(4 * math.pi * shape.area / shape.length**2, 3),
        "solidity": round(shape.area / shape.convex_hull.area, 3),
        "lymph_node_sized": diameter >= LYMPH_NODE_UM,
    }


@dataclass(frozen=True)
class TumourZones:
    """The margin reaches `margin_um` to each side of the border. Shapes are in level-0 px."""

    tumour: BaseGeometry
    tissue: BaseGeometry
    """All of it, also what is ignored."""
    margin_um: float
    mpp: float

    @cached_property
    def border(self) -> BaseGeometry:
        """Where the tumour meets other tissue."""
        reach = _EDGE_UM / self.mpp
        # Buffers are slow on the staircases of traced outlines.
        shapely.prepare(self.tumour)
        tumour = repair(self.tumour.simplify(_PRECISION_UM / self.mpp))
        beyond = self.tissue.simplify(reach / 10).difference(tumour)
        # Opening takes away the slivers between a rough outline and the glass.
        beyond = beyond.buffer(-reach / 2).buffer(reach)
        return shapely.line_merge(tumour.boundary.intersection(beyond))

    @cached_property
    def margin(self) -> BaseGeometry:
        return self.border.buffer(self.margin_um / self.mpp)

    def areas_mm2(self, analysed: BaseGeometry) -> dict[str, float]:
        rest = repair(analysed.difference(self.margin))
        inside = rest.intersection(self.tumour).area
        areas = inside, analysed.area - rest.area, rest.area - inside
        return {
            zone: max(0.0, round(area * self.mpp**2 / 1e6, 6))
            for zone, area in zip(ZONES, areas, strict=True)
        }

    def place(self, outline: Outline) -> dict[str, Any]:
        """By the object's centre. The distance is negative inside, and None with no border."""
        centre = outline.geometry.centroid
        is_inside = self.tumour.contains(centre)
        distance = math.inf if self.border.is_empty else self.border.distance(centre) * self.mpp
        signed = None if math.isinf(distance) else round(-distance if is_inside else distance, 1)
        zone = "margin" if distance <= self.margin_um else "inside" if is_inside else "outside"
        return {"tumour_distance_um": signed, "zone": zone}


def densities(
    slides: Sequence[Row], classes: Sequence[str], with_zones: bool = False
) -> dict[str, Any]:
    """Pooled by area, over slides that have `tissue_mm2`, `objects` and perhaps `zones_mm2`.

    One that lists its `classes` counts for those alone. With no slide or no area, a figure is
    missing, never zero.
    """
    figures: dict[str, Any] = {}
    for zone, name in product((None, *ZONES * with_zones), (None, *classes)):
        known = [
            own
            for own in slides
            if (zone is None or own.get("zones_mm2"))
            and name in (None, *own.get("classes", classes))
        ]
        tissue = sum(own["zones_mm2"][zone] if zone else own["tissue_mm2"] for own in known)
        objects = (o for own in known for o in own["objects"] if zone in (None, o.get("zone")))
        areas = [found["area_mm2"] for found in objects if name in (None, found["class"])]
        suffix = "".join(f"_{part}" for part in (name, zone) if part)
        if zone and not name:
            figures[f"tissue_mm2{suffix}"] = round(tissue, 6) if known else None
        figures[f"count{suffix}"] = len(areas) if known else None
        figures[f"area_mm2{suffix}"] = round(sum(areas, 0.0), 6) if known else None
        figures[f"per_mm2{suffix}"] = round(len(areas) / tissue, 6) if tissue else None
    return figures
