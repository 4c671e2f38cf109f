"""QuPath's GeoJSON, whose coordinates start at the corner of the slide's bounds."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import mapping

from wsi_core import InputError, TileGrid, atomic_path, atomic_write
from wsi_tiling.masks import place, repair
from wsi_tiling.outlines.limits import MAX_FILE_MB, check_counts, check_nesting
from wsi_tiling.outlines.outline import Frame, Outline
from wsi_tiling.outlines.shapes import Ring, build_shapes
from wsi_tiling.slide import Slide

_SEAL = "unreviewed_sha256"
_NO_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
_GREY = (128, 128, 128)


def read(path: Path, frame: Frame) -> list[Outline]:
    document = _parse(path, path.read_bytes(), _packed)
    features = document.get("features", [document]) if isinstance(document, dict) else document
    if not isinstance(features, list):
        raise ValueError("it is not a list of features")
    check_counts(path, outlines=len(features))
    labels, shapes, measurements = [], [], []
    for number, feature in enumerate(features, 1):
        try:
            properties = feature.get("properties") or {}
            shapes.append(list(_polygons(path, feature.get("geometry", feature))))
            labels.append(_label(properties.get("classification")))
            measurements.append(_numbers(properties.get("measurements")))
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"feature {number} is not valid GeoJSON: {error}") from error
    geometries = frame.placed(build_shapes(path, shapes), from_bounds=True)
    return list(map(Outline, labels, geometries, measurements))


def _parse(path: Path, content: bytes, hook: Callable[[Any], Any] | None = None) -> Any:
    # Counted in the text, which takes a tenth of the memory that it does once parsed.
    check_counts(path, outlines=content.count(b'"coordinates"'), vertices=content.count(b"["))
    try:
        return json.loads(content, object_hook=hook)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _packed(member: dict[str, Any]) -> dict[str, Any]:
    """Each polygon as soon as it is parsed: the garbage collector would walk all its vertices."""
    if member.get("type") == "Polygon":
        with suppress(LookupError, TypeError, ValueError):  # Said later, with the feature's number.
            member["coordinates"] = list(map(_ring, member["coordinates"]))
    return member


def _polygons(path: Path, geometry: Any, depth: int = 0) -> Iterator[list[Ring]]:
    check_nesting(path, depth)
    if geometry is None or (kind := geometry.get("type")) in _NO_AREA:
        return
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _polygons(path, part, depth + 1)
    elif kind in ("Polygon", "MultiPolygon"):
        for polygon in [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]:
            yield list(map(_ring, polygon))
    else:
        raise ValueError(f"its geometry's type is {kind}")


def _ring(points: Any) -> Ring:
    ring = np.asarray(points, np.float64)
    if ring.shape != (0,) and ring.shape[1:] not in ((2,), (3,), (4,)):
        raise ValueError("its coordinates are not rings of x, y pairs")
    return ring[..., :2]


def _label(classification: Any) -> str | None:
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names", ()))
    return (classification or "").strip() or None


def _numbers(measurements: Any) -> dict[str, float]:
    """Less those that are missing, which QuPath writes as "NaN"."""
    numbers = {}
    for name, value in measurements.items() if isinstance(measurements, dict) else ():
        with suppress(TypeError, ValueError):
            if math.isfinite(number := float(value)):
                numbers[name] = number
    return numbers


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
    # Another format, or a fault that reading it will name.
    with suppress(LookupError, MemoryError, OSError, RecursionError, TypeError, ValueError):
        content = path.read_bytes() if path.stat().st_size <= MAX_FILE_MB * 2**20 else b""
        if _SEAL.encode() in content:
            document = _parse(path, content)
            return document[_SEAL] == _checksum(document["features"])
    return False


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
