"""Between pixel masks and polygons."""

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wsi_tiling.readers.base import Box


def polygons_of(geometry: BaseGeometry) -> list[shapely.Polygon]:
    """The parts of any geometry that enclose an area."""
    if isinstance(geometry, shapely.Polygon):
        return [] if geometry.is_empty else [geometry]
    return [polygon for part in getattr(geometry, "geoms", ()) for polygon in polygons_of(part)]


def repair(geometry: BaseGeometry) -> BaseGeometry:
    """A valid polygon or multipolygon that covers what `geometry` encloses."""
    if not geometry.is_valid:
        parts = shapely.get_parts(geometry)
        broken = ~shapely.is_valid(parts)
        parts[broken] = shapely.make_valid(parts[broken], method="structure", keep_collapsed=False)
        # Joins only the parts that touch, where make_valid would overlay them all.
        geometry = parts[0] if len(parts) == 1 else shapely.disjoint_subset_union_all(parts)
    if isinstance(geometry, shapely.Polygon | shapely.MultiPolygon):
        return geometry
    polygons = polygons_of(geometry)
    return shapely.union_all(polygons) if polygons else shapely.Polygon()


def trace(mask: NDArray[np.bool_]) -> BaseGeometry:
    """The exact outline of a mask, along its pixels' edges: pixel (x, y) is the unit square."""
    # OpenCV follows pixel centres. At twice the size, each centre rounds to its outer corner.
    doubled = mask.repeat(2, axis=0).repeat(2, axis=1).view(np.uint8)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0] + 1) // 2 for contour in contours]
    holes: dict[int, list[NDArray[np.int32]]] = {}
    for index, ring in enumerate(rings):
        parent = tree[0, index, 3]
        holes.setdefault(index if parent < 0 else parent, []).extend([] if parent < 0 else [ring])
    shapes = (repair(shapely.Polygon(rings[shell], inner)) for shell, inner in holes.items())
    return shapely.MultiPolygon([polygon for shape in shapes for polygon in polygons_of(shape)])


def place(geometry: BaseGeometry, origin: tuple[float, float], scale: float = 1.0) -> BaseGeometry:
    """Scale `geometry` about (0, 0), then move that point to `origin`."""
    return shapely.transform(geometry, lambda points: points * scale + origin)


def rasterise(geometry: BaseGeometry, box: Box, size: tuple[int, int]) -> NDArray[np.bool_]:
    """Which pixels of `box`, drawn at `size` (width, height), have their centre in `geometry`."""
    x, y, width, height = box
    columns, rows = size
    crossings = np.zeros((rows, columns + 1), np.uint8)
    visible = shapely.clip_by_rect(geometry, x - 1, y - 1, x + width + 1, y + height + 1)
    if not (parts := polygons_of(visible)):
        return np.zeros((rows, columns), bool)
    rings = shapely.get_rings(parts)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points = (points - (x, y)) * (columns / width, rows / height) - 0.5
    # Scan lines with the even-odd rule. OpenCV's fill also paints every pixel that an edge
    # touches, which would teach a network outlines half a pixel too large.
    is_edge = ring[:-1] == ring[1:]
    start, end = points[:-1][is_edge], points[1:][is_edge]
    first, stop = np.clip(np.ceil(np.sort([start[:, 1], end[:, 1]], axis=0)), 0, rows).astype(int)
    edge = np.repeat(np.arange(len(start)), stop - first)
    row = np.arange(len(edge)) - (np.cumsum(stop - first) - stop)[edge]
    run, rise = (end - start)[edge].T
    at = start[edge, 0] + (row - start[edge, 1]) * run / rise
    np.bitwise_xor.at(crossings, (row, np.clip(np.ceil(at), 0, columns).astype(int)), 1)
    return np.bitwise_xor.accumulate(crossings[:, :-1], axis=1).view(np.bool_)
