"""Exact k nearest neighbours, on a slide or in feature space."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from wsi_core import InputError, reading_order

_BLOCK_ELEMENTS = 2**22
_MIN_BLOCK_ROWS = 128
# One product of two rows costs about as much as this many inside a product of matrices.
_SHORTLIST_COST = 200
_TREE_MAX_DIMENSIONS = 3
# Distances that agree to this many steps of their range are ties.
_STEPS = 2**36


class Neighbours(NamedTuple):
    """Both (n, k), nearest first."""

    indices: NDArray[np.intp]
    distances: NDArray[np.float64]


def nearest_neighbours(
    points: ArrayLike, k: int, *, positions: ArrayLike | None = None
) -> Neighbours:
    """Each point's k nearest others; all of them where there are fewer.

    Ties go to the tile with the lower y, then x, so the order of the rows changes nothing.
    `positions` places the points on the slide when they are features.
    """
    points = _matrix(points)
    order = reading_order(points if positions is None else _matrix(positions))
    if len(order) != len(points) or k < 1:
        cause = f"{len(points)} points, {len(order)} positions and k = {k} do not fit"
        raise InputError("nearest neighbours", cause, "Give one position a point, and k >= 1.")
    k = max(0, min(k, len(points) - 1))
    indices, distances = np.empty((len(points), k), np.intp), np.empty((len(points), k))
    if k:
        search = _search_tree if points.shape[1] <= _TREE_MAX_DIMENSIONS else _search_blocks
        found, distances[order] = search(points[order], k)
        indices[order] = order[found]
    return Neighbours(indices, distances)


def _matrix(values: ArrayLike) -> NDArray[np.float64]:
    if hasattr(values, "detach"):  # A torch tensor, on any device.
        values = values.detach().cpu().double()
    matrix = np.asarray(values, np.float64)
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        cause = f"this array of shape {matrix.shape} is not a matrix of finite numbers"
        raise InputError("nearest neighbours", cause, "Give one row for each tile, with no NaN.")
    return matrix


def _search_tree(points: NDArray[np.float64], k: int) -> Neighbours:
    count = len(points)
    tree = KDTree(points)
    step = float(np.linalg.norm(np.ptp(points, axis=0))) / _STEPS or 1.0
    indices, distances = np.empty((count, k), np.intp), np.empty((count, k))
    rows, asked = np.arange(count), k + 2
    while len(rows):
        asked = min(asked, count)
        near, found = tree.query(points[rows], asked)
        rank = np.rint(near / step).astype(np.int64)
        keys = np.where(found == rows[:, None], np.iinfo(np.int64).max, rank * count + found)
        best = np.argsort(keys, axis=1)[:, :k]
        indices[rows] = np.take_along_axis(found, best, 1)
        distances[rows] = np.take_along_axis(near, best, 1)
        # A tie that runs past the last candidate needs a wider look.
        rows = rows[(rank[:, -1] == rank[:, k]) & (asked < count)]
        asked *= 2
    return Neighbours(indices, distances)


def _search_blocks(points: NDArray[np.float64], k: int) -> Neighbours:
    """Single precision makes a shortlist that is sure to hold the nearest; double ranks it."""
    count, dim = points.shape
    points = points - points.mean(axis=0)
    norms = np.einsum("nd,nd->n", points, points)
    largest = float(norms.max()) or 1.0
    step = 4 * largest / _STEPS
    rough = points / np.sqrt(largest)
    rough = rough.astype(np.float32) if count > _SHORTLIST_COST * k else rough
    halves = (norms / largest / 2).astype(rough.dtype)
    # Twice the most that rounding can move a product, and room for ties.
    slack = 2 * (dim + 4) * np.finfo(rough.dtype).eps * np.sqrt(halves + 1 / 8) + 8 / _STEPS
    indices, distances = np.empty((count, k), np.intp), np.empty((count, k))
    block = max(_MIN_BLOCK_ROWS, _BLOCK_ELEMENTS // count)
    for start in range(0, count, block):
        rows = slice(start, start + block)
        apart = rough[rows] @ rough.T
        np.subtract(halves, apart, out=apart)
        np.fill_diagonal(apart[:, start:], np.inf)
        limit = np.partition(apart, k - 1, axis=1)[:, k - 1] + slack[rows]
        own, other = np.divmod(np.flatnonzero(apart <= limit[:, None]), count)
        if rough.dtype == np.float64:
            products = norms[other] / 2 - apart[own, other] * largest
        elif len(own) * _SHORTLIST_COST > 2 * apart.size:  # Many duplicates.
            products = (points[rows] @ points.T)[own, other]
        else:
            lists = np.split(other, np.flatnonzero(np.diff(own)) + 1)
            products = np.concatenate([points[o] @ points[i] for i, o in enumerate(lists, start)])
        squared = (norms[rows][own] + norms[other] - 2 * products).clip(min=0)
        order = np.lexsort((other, np.rint(squared / step), own))
        best = order[np.searchsorted(own, np.arange(len(apart)))[:, None] + np.arange(k)]
        indices[rows], distances[rows] = other[best], np.sqrt(squared[best])
    return Neighbours(indices, distances)
