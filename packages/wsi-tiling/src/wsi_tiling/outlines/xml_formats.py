"""ASAP's and Aperio ImageScope's XML. Both measure from OpenSlide's origin."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from defusedxml import ElementTree
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from wsi_tiling.masks import repair
from wsi_tiling.outlines.outline import Frame, Outline

_POLYGON, _RECTANGLE, _ELLIPSE = "0", "1", "2"


def read(path: Path, frame: Frame) -> Iterable[Outline]:
    content = path.read_bytes().strip()
    if not content:
        return []
    root = ElementTree.fromstring(content)
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError(f"<{root.tag}> is neither ASAP's nor ImageScope's")
    return map(frame.scaled, _asap(root) if root.tag == "ASAP_Annotations" else _imagescope(root))


def _points(elements: Iterable[Element]) -> np.ndarray:
    # Both programs write numbers as the computer's language does.
    pairs = [
        [float(element.attrib[axis].replace(",", ".")) for axis in "XY"] for element in elements
    ]
    return np.array(pairs).reshape(-1, 2)


def _polygon(points: np.ndarray) -> BaseGeometry:
    return repair(shapely.Polygon(points if len(points) >= 3 else None))


def _asap(root: Element) -> Iterator[Outline]:
    for shape in root.iterfind("Annotations/Annotation"):
        group = shape.get("PartOfGroup", "").strip()
        corners = sorted(shape.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
        encloses = shape.get("Type", "Polygon").casefold() in ("polygon", "rectangle", "spline")
        yield Outline(
            None if group in ("", "None") else group, _polygon(_points(corners if encloses else ()))
        )


def _imagescope(root: Element) -> Iterator[Outline]:
    for layer in root.iterfind("Annotation"):
        regions = [(region, _region(region)) for region in layer.iterfind("Regions/Region")]
        holes = [shape for region, shape in regions if region.get("NegativeROA") == "1"]
        for region, shape in regions:
            if region.get("NegativeROA") != "1":
                # A region drawn inside a hole is an island, and stays.
                cut = shapely.union_all([hole for hole in holes if not hole.contains(shape)])
                label = layer.get("Name", "").strip() or _attribute(layer) or _attribute(region)
                yield Outline(
                    label or region.get("Text", "").strip() or None, repair(shape.difference(cut))
                )


def _region(region: Element) -> BaseGeometry:
    points, kind = _points(region.iterfind("Vertices/*")), region.get("Type", _POLYGON)
    if kind == _ELLIPSE and len(points):
        low, high = points.min(axis=0), points.max(axis=0)
        return affinity.scale(shapely.Point((low + high) / 2).buffer(1, 32), *(high - low) / 2)
    if kind == _RECTANGLE and len(points) == 2:
        return shapely.MultiPoint(points).envelope
    return _polygon(points if kind in (_POLYGON, _RECTANGLE) else points[:0])


def _attribute(element: Element) -> str | None:
    """Its value, or its name where the user typed the class there."""
    for attribute in element.iterfind("Attributes/Attribute"):
        name = attribute.get("Name", "").strip()
        if label := attribute.get("Value", "").strip() or (
            name not in ("Description", "0", "1") and name
        ):
            return label
    return None
