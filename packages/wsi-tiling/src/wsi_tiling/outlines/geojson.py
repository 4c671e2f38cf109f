"""QuPath's GeoJSON, whose coordinates start at the corner of the slide's bounds."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import mapping, shape

from wsi_core import TileGrid, atomic_path, atomic_write
from wsi_tiling.masks import place, repair
from wsi_tiling.outlines.outline import Frame, Outline
from wsi_tiling.slide import Slide

_SEAL = "unreviewed_sha256"
_MAX_SEALED_BYTES = 2**28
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
    sealed: bool = False,
) -> None:
    """Write outlines that QuPath can import. `slide` gives the bounds that QuPath crops to.

    `sealed` adds a checksum, by which `is_sealed` knows that nobody has reviewed them.
    """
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
    collection |= {_SEAL: _checksum(features)} if sealed else {}
    atomic_write(path, json.dumps(collection, separators=(",", ":"), allow_nan=False))


def _checksum(features: Any) -> str:
    return hashlib.sha256(json.dumps(features, sort_keys=True).encode()).hexdigest()


def is_sealed(path: Path) -> bool:
    """An edit breaks the seal, and so does an export from QuPath, which leaves it out."""
    try:
        document = json.loads(path.read_bytes()) if path.stat().st_size < _MAX_SEALED_BYTES else {}
        return document[_SEAL] == _checksum(document["features"])
    except (LookupError, OSError, RecursionError, TypeError, ValueError):
        return False  # Another format, or a fault that reading it will name.


def write_tiles(
    path: str | Path,
    grid: TileGrid,
    measurements: Mapping[str, NDArray[np.float64]],
    colours: NDArray[np.uint8],
    origin_px: tuple[int, ...] = (0, 0),
) -> None:
    """A heatmap that QuPath can import: one detection a tile. `origin_px` is the bounds' corner."""
    assert grid.coords is not None and grid.span_px is not None
    ring = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * grid.span_px - origin_px
    # Written one at a time, since a slide has up to millions.
    with atomic_path(path) as partial, partial.open("w") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for row, corner in enumerate(grid.coords):
            measured = {name: float(f"{own[row]:.5g}") for name, own in measurements.items()}
            feature = {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [(corner + ring).tolist()]},
                "properties": {
                    "objectType": "detection",
                    "color": colours[row].tolist(),
                    "measurements": measured,
                },
            }
            file.write("," * bool(row) + json.dumps(feature, separators=(",", ":")))
        file.write("]}")
