"""From the points in a file to valid polygons, for all of its shapes at once."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from wsi_core.errors import check_limit
from wsi_core.grid import MAX_COORDINATE
from wsi_tiling.masks import repair
from wsi_tiling.outlines.limits import MAX_CROSSINGS

Ring: TypeAlias = NDArray[np.float64]
"""(n, 2), closed or not."""
Shape: TypeAlias = Sequence[Sequence[Ring]]
"""Polygons, each as its shell and then its holes."""

_PAIRS_AT_ONCE = 4_000_000


def build_shapes(path: Path, shapes: Sequence[Shape]) -> NDArray[np.object_]:
    """A valid polygon or multipolygon for each shape; empty if it encloses no area."""
    built = np.full(len(shapes), shapely.Polygon())
    rings, polygon_of, shape_of = [], list[int](), list[int]()
    for index, shape in enumerate(shapes):
        for polygon in shape:
            if polygon and len(polygon[0]) >= 3:
                rings += [ring for ring in polygon if len(ring) >= 3]
                polygon_of += [len(shape_of)] * (len(rings) - len(polygon_of))
                shape_of.append(index)
    if not rings:
        return built
    points = np.concatenate(rings)
    check_points(points)
    ring_of = np.repeat(np.arange(len(rings)), list(map(len, rings)))
    polygons = shapely.polygons(shapely.linearrings(points, indices=ring_of), indices=polygon_of)
    shapely.multipolygons(polygons, indices=shape_of, out=built)
    single = shapely.get_num_geometries(built) == 1
    built[single & ~shapely.is_empty(built)] = polygons[single[shape_of]]
    for index in np.flatnonzero(~shapely.is_valid(built)).tolist():
        _check_crossings(path, built[index])
        built[index] = repair(built[index])
    return built


def check_points(points: Ring) -> None:
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"some coordinates are missing, infinite or beyond {MAX_COORDINATE:,}")


def _check_crossings(path: Path, geometry: BaseGeometry) -> None:
    """A scribble of n vertices crosses itself up to n² times, and its repair would take hours."""
    if shapely.get_num_coordinates(geometry) <= math.sqrt(2 * MAX_CROSSINGS):
        return
    rings = shapely.get_rings(shapely.get_parts(geometry))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    is_edge = (ring[:-1] == ring[1:]) & (points[:-1] != points[1:]).any(axis=1)
    edges = shapely.linestrings(np.stack([points[:-1], points[1:]], 1)[is_edge])
    tree, crossings = shapely.STRtree(edges), 0.0
    remedy = "Draw the outline again; its vertices may be out of order."
    step = max(8, _PAIRS_AT_ONCE // max(1, len(edges)))
    for start in range(0, len(edges), step):
        own = edges[start : start + step]
        # Each edge meets itself and its two neighbours, and a crossing is seen from both sides.
        crossings += (tree.query(own, "intersects").shape[1] - 3 * len(own)) / 2
        check_limit(path, crossings, MAX_CROSSINGS, "crossings in one outline", remedy)
