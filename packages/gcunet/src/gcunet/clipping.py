"""Cutting many small shapes to one large area, without going through all of it for each."""

from collections.abc import Sequence

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_tiling.masks import polygons_of, repair

_FEW_SHAPES, _FEW_VERTICES = 4, 2000


def clip_each(shapes: Sequence[BaseGeometry], area: BaseGeometry) -> list[BaseGeometry]:
    """Each shape's part in `area`. One that lies wholly inside comes back as it is."""
    given = np.array(shapes, object)
    shapely.prepare(area)
    clipped = np.where(shapely.covers(area, given), given, shapely.Polygon())
    crossing = np.flatnonzero(shapely.is_empty(clipped) & shapely.intersects(area, given))
    # Halve the shapes by place, and the area with them, until few are left or it is simple.
    waiting = [(crossing, area)] if len(crossing) else []
    while waiting:
        rows, near = waiting.pop()
        if len(rows) <= _FEW_SHAPES or shapely.get_num_coordinates(near) <= _FEW_VERTICES:
            clipped[rows] = list(map(repair, shapely.intersection(given[rows], near)))
            continue
        corners = shapely.bounds(given[rows])[:, :2]
        for half in np.array_split(rows[corners[:, np.ptp(corners, axis=0).argmax()].argsort()], 2):
            window = shapely.box(*np.add(shapely.total_bounds(given[half]), (-1, -1, 1, 1)))
            waiting.append((half, shapely.MultiPolygon(polygons_of(near.intersection(window)))))
    return list(clipped)
