"""QuPath's GeoJSON, whose coordinates start at the corner of the slide's bounds."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import shapely
from shapely.geometry import mapping, shape

from wsi_core import atomic_write
from wsi_tiling.masks import place, repair
from wsi_tiling.outlines.outline import Frame, Outline
from wsi_tiling.slide import Slide

_GREY = (128, 128, 128)


def read(path: Path, frame: Frame) -> list[Outline]:
    document = json.loads(path.read_bytes().strip() or b"[]")
    if isinstance(document, dict):
        document = document.get("features", [document])
    outlines = []
    for feature in document:
        properties = feature.get("properties") or {}
        geometry = repair(shape(feature.get("geometry", feature) or shapely.Polygon()))
        measured = properties.get("measurements")
        numbers = {k: float(v) for k, v in measured.items()} if isinstance(measured, dict) else {}
        outline = Outline(_label(properties.get("classification")), geometry, numbers)
        outlines.append(frame.scaled(outline, from_bounds=True))
    return outlines


def _label(classification: Any) -> str | None:
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names", ()))
    return (classification or "").strip() or None


def write_annotations(
    path: str | Path,
    outlines: Iterable[Outline],
    slide: Slide | None = None,
    *,
    colours: Mapping[str, tuple[int, int, int]] | None = None,
) -> None:
    """Write outlines that QuPath can import. `slide` gives the bounds that QuPath crops to."""
    left, top = slide.bounds_px[:2] if slide else (0, 0)
    features = []
    for outline in outlines:
        # QuPath keeps two decimals and needs geometry that is still valid after rounding.
        geometry = shapely.set_precision(repair(place(outline.geometry, (-left, -top))), 0.01)
        if geometry.is_empty:
            continue
        properties: dict[str, Any] = {"objectType": "annotation"}
        if outline.label is not None:
            # QuPath refuses a class that has no colour.
            colour = (colours or {}).get(outline.label, _GREY)
            properties["classification"] = {"name": outline.label, "color": list(colour)}
        if outline.measurements:
            properties["measurements"] = dict(outline.measurements)
        features.append(
            {"type": "Feature", "geometry": mapping(geometry), "properties": properties}
        )
    collection = {"type": "FeatureCollection", "features": features}
    atomic_write(path, json.dumps(collection, separators=(",", ":"), allow_nan=False))
