"""From tiles of class probabilities to whole objects that run across tile borders."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import sparse
from shapely.geometry.base import BaseGeometry

from wsi_core import TileGrid
from wsi_tiling import Outline
from wsi_tiling.masks import place, polygons_of, rasterise, repair, trace

# Just enough to turn a staircase of pixels into a line.
_SIMPLIFY_PX = 0.75
_RIM_UM = 20


def is_foreground(chances: NDArray[np.float32]) -> NDArray[np.bool_]:
    return chances[0] < 0.5


def assemble_objects(
    tiles: Iterable[tuple[int, NDArray[np.float32]]],
    grid: TileGrid,
    classes: Sequence[str],
    area: BaseGeometry,
    min_area_px: float,
    *,
    merge_px: float = 0,
    min_hole_px: float = 0,
) -> list[Outline]:
    """One outline for each object inside `area`, with one class and a confidence.

    `tiles` gives a row of `grid` with its probabilities (1 + classes, side, side), background
    first. Only outlines are kept, so memory follows the objects and not the slide. Small holes are
    filled, then parts within `merge_px` become one object, and then small objects are dropped.
    Lengths are in level-0 pixels.
    """
    assert grid.coords is not None and grid.span_px is not None
    shapely.prepare(area)
    pieces: list[BaseGeometry] = []
    votes, side = [], 1
    for row, chances in tiles:
        side, foreground = chances.shape[-1], is_foreground(chances)
        (x, y), span = grid.coords[row].tolist(), grid.span_px
        # No network is taught what glass is, so what it says there must not link or name objects.
        if foreground.any() and not area.contains(shapely.box(x, y, x + span, y + span)):
            foreground &= rasterise(area, (x, y, span, span), (side, side))
        for piece, vote in _pieces(chances, foreground, grid.positions[row] * side):
            pieces.append(piece)
            votes.append(vote)
    if not pieces:
        return []
    origin, scale = grid.coords[0] - grid.positions[0] * grid.span_px, grid.span_px / side

    # Corners are whole numbers on one lattice, so pieces from neighbouring tiles fuse exactly.
    objects: Sequence[BaseGeometry] = polygons_of(shapely.union_all(pieces))
    if grid.slide_mpp:
        shapely.prepare(edge := place(area.boundary, tuple(-origin / scale), 1 / scale))
        reach = round(_RIM_UM / grid.slide_mpp / scale / 2)
        objects = [part for shape in objects for part in _without_rim(shape, edge, reach)]
    if min_hole_px:
        filled = [_without_holes(shape, min_hole_px / scale**2) for shape in objects]
        objects = polygons_of(shapely.union_all(filled))
    if merge_px:
        objects = _merged(objects, merge_px / scale)
    owners, owned = shapely.STRtree(pieces).query(np.array(objects, object), "intersects")
    is_shared = ~shapely.touches(np.array(objects, object)[owners], np.array(pieces, object)[owned])
    owners, owned = owners[is_shared], owned[is_shared]
    totals = np.zeros((len(objects), len(classes) + 1))
    np.add.at(totals, owners, np.array(votes)[owned])

    outlines = []
    for shape, total in zip(objects, totals, strict=True):
        # Where a ring starts changes what is simplified away, and follows the tiles' order.
        shape = repair(place(shape.normalize().simplify(_SIMPLIFY_PX), tuple(origin), scale))
        if shape.area >= min_area_px and not area.contains(shape):
            shape = repair(shape.intersection(area))
        if shape.area >= min_area_px and not shape.is_empty:
            best = int(total[1:].argmax())
            confidence = round(float(total[best + 1] / total.sum()), 4)
            outlines.append(Outline(classes[best], shape, {"confidence": confidence}))
    return sorted(outlines, key=lambda outline: outline.geometry.bounds[1::-1])


def _without_rim(shape: BaseGeometry, edge: BaseGeometry, reach: int) -> list[shapely.Polygon]:
    """A tissue outline takes in a thin rim of glass. Objects on the edge lose what is so thin."""
    if reach and shapely.dwithin(edge, shape, 1):
        thick = shape.buffer(-reach, join_style="mitre").buffer(reach, join_style="mitre")
        shape = repair(thick).intersection(shape)
    return polygons_of(shape)


def _without_holes(shape: shapely.Polygon, min_area: float) -> shapely.Polygon:
    kept = [ring for ring in shape.interiors if shapely.Polygon(ring).area >= min_area]
    return shapely.Polygon(shape.exterior, kept)


def _merged(parts: Sequence[BaseGeometry], distance: float) -> list[BaseGeometry]:
    """Parts that are linked by gaps of at most `distance`, as one. The gaps add no area."""
    near = shapely.STRtree(parts).query(parts, "dwithin", distance)
    links = sparse.coo_array((np.ones(near.shape[1]), tuple(near)), (len(parts),) * 2)
    groups = sparse.csgraph.connected_components(links, directed=False)[1]
    order = np.argsort(groups, kind="stable")
    joined = shapely.multipolygons(np.array(parts, object)[order], indices=groups[order])
    return [own.geoms[0] if len(own.geoms) == 1 else own for own in joined]


def _pieces(
    chances: NDArray[np.float32], foreground: NDArray[np.bool_], corner: NDArray[np.float64]
) -> Iterator[tuple[BaseGeometry, NDArray[np.float64]]]:
    """Each connected part of a tile's foreground, with its summed probabilities."""
    count, parts, boxes, _ = cv2.connectedComponentsWithStats(
        foreground.view(np.uint8), connectivity=4
    )
    for part in range(1, count):
        x, y, width, height = boxes[part, :4]
        window = np.s_[..., y : y + height, x : x + width]
        mask = parts[window] == part
        shape = place(trace(mask), (corner[0] + x, corner[1] + y))
        yield shape, chances[window][:, mask].sum(axis=1, dtype=np.float64)
