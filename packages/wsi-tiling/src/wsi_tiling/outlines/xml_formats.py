"""ASAP's and Aperio ImageScope's XML. Both measure from OpenSlide's origin."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import shapely
from defusedxml.ElementTree import XMLParser
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wsi_tiling.masks import repair
from wsi_tiling.outlines.limits import check_counts, check_nesting
from wsi_tiling.outlines.outline import Frame, Outline
from wsi_tiling.outlines.shapes import Ring, build_shapes, check_points

_POLYGON, _RECTANGLE, _ELLIPSE = "0", "1", "2"
_SQUARE = np.array([(1, -1), (1, 1), (-1, 1), (-1, -1)])
_CIRCLE = shapely.get_coordinates(shapely.Point(0, 0).buffer(1, 32))


class _Document:
    """A parser's target that keeps vertices as numbers: as elements they take 20 times the room."""

    def __init__(self, path: Path) -> None:
        self.path, self.top = path, Element("")
        self._open = [self.top]
        self._vertices: dict[Element, array[float]] = defaultdict(lambda: array("d"))

    def start(self, tag: str, stated: dict[str, str]) -> None:
        check_nesting(self.path, len(self._open))
        parent = self._open[-1]
        if tag == "Coordinate" or parent.tag == "Vertices":
            if "X" not in stated or "Y" not in stated:
                raise ValueError(f"a <{tag}> has no X or no Y")
            # Both programs write numbers as the computer's language does.
            x, y = stated["X"].replace(",", "."), stated["Y"].replace(",", ".")
            shape = self._open[-2] if parent.tag in ("Coordinates", "Vertices") else parent
            self._vertices[shape].extend((float(x), float(y), int(stated.get("Order", 0))))
            self._open.append(parent)
        else:
            self._open.append(SubElement(parent, tag, stated))

    def end(self, tag: str) -> None:
        self._open.pop()

    def close(self) -> None:
        pass

    def points(self, shape: Element) -> Ring:
        rows = np.array(self._vertices[shape]).reshape(-1, 3)
        return rows[rows[:, 2].argsort(kind="stable"), :2]


def read(path: Path, frame: Frame) -> list[Outline]:
    content = path.read_bytes().lstrip()
    shapes = content.count(b"<Annotation ") + content.count(b"<Region ")
    check_counts(path, outlines=shapes, vertices=content.count(b"<"))
    parser = XMLParser(target=(document := _Document(path)))
    parser.feed(content)
    parser.close()
    (root,) = document.top
    if root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError(f"<{root.tag}> is neither ASAP's nor ImageScope's")
    found = list((_asap if root.tag == "ASAP_Annotations" else _imagescope)(document, root))
    geometries = frame.placed(np.array([geometry for _, geometry in found], object))
    return list(map(Outline, (label for label, _ in found), geometries))


def _asap(document: _Document, root: Element) -> Iterator[tuple[str | None, BaseGeometry]]:
    labels, shapes = [], []
    for shape in root.iterfind("Annotations/Annotation"):
        group = shape.get("PartOfGroup", "").strip()
        encloses = shape.get("Type", "Polygon").casefold() in ("polygon", "rectangle", "spline")
        labels.append(None if group in ("", "None") else group)
        shapes.append([[document.points(shape)]] if encloses else [])
    return zip(labels, build_shapes(document.path, shapes), strict=True)


def _imagescope(document: _Document, root: Element) -> Iterator[tuple[str | None, BaseGeometry]]:
    for layer in root.iterfind("Annotation"):
        regions = layer.findall("Regions/Region")
        shapes = build_shapes(document.path, [[[_ring(document, region)]] for region in regions])
        is_hole = np.array([region.get("NegativeROA") == "1" for region in regions], bool)
        name = layer.get("Name", "").strip() or _attribute(layer)
        cut = _cut(shapes[~is_hole], shapes[is_hole])
        for region, shape in zip(compress(regions, ~is_hole), cut, strict=True):
            yield name or _attribute(region) or region.get("Text", "").strip() or None, shape


def _cut(shapes: NDArray[np.object_], holes: NDArray[np.object_]) -> NDArray[np.object_]:
    shapely.prepare(holes)
    shape, hole = shapely.STRtree(holes).query(shapes)
    # A region drawn inside a hole is an island, and stays.
    cuts = ~shapely.contains(holes[hole], shapes[shape])
    cuts &= shapely.intersects(holes[hole], shapes[shape])
    indices, starts = np.unique(shape[cuts], return_index=True)
    for index, own in zip(indices, np.split(holes[hole[cuts]], starts)[1:], strict=True):
        shapes[index] = repair(shapes[index].difference(shapely.disjoint_subset_union_all(own)))
    return shapes


def _ring(document: _Document, region: Element) -> Ring:
    points, kind = document.points(region), region.get("Type", _POLYGON)
    if (kind == _ELLIPSE and len(points)) or (kind == _RECTANGLE and len(points) == 2):
        check_points(points)
        low, high = points.min(axis=0), points.max(axis=0)
        if kind == _RECTANGLE:
            return np.where(_SQUARE > 0, high, low)
        return (low + high) / 2 + _CIRCLE * (high - low) / 2
    return points if kind in (_POLYGON, _RECTANGLE) else points[:0]


def _attribute(element: Element) -> str | None:
    """Its value, or its name where the user typed the class there."""
    for attribute in element.iterfind("Attributes/Attribute"):
        name = attribute.get("Name", "").strip()
        if label := attribute.get("Value", "").strip() or (
            name not in ("Description", "0", "1") and name
        ):
            return label
    return None
