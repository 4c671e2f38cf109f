"""From other tools' tile corners to positions, so that the same tiles give the same graph."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsi_core.grid import MAX_COORDINATE


def corners(values: ArrayLike) -> NDArray[np.float64]:
    points = np.asarray(values, np.float64)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"its coordinates, of shape {points.shape}, are not pairs of numbers")
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"some coordinates are NaN, infinite or beyond {MAX_COORDINATE:,}")
    return points


def to_positions(points: NDArray[np.float64], step: float) -> NDArray[np.float64]:
    """In steps. Corners that only drift off one lattice, as rounding makes them, are put on it."""
    if not 0 < step < np.inf:
        raise ValueError(f"its tiles are {step:g} apart")
    positions = points / step
    for axis in positions.T if len(points) else ():
        values, index = np.unique(axis, return_inverse=True)
        gaps = np.diff(values)
        if (np.abs(gaps - gaps.round()) <= 0.01 + 0.005 * gaps).all():
            axis[:] = np.cumsum([values[0].round(), *gaps.round()])[index]
    return positions


def commonest_step(points: NDArray[np.float64]) -> int:
    """The commonest gap along a row or column: each piece of tissue may have its own lattice."""
    gaps = []
    for along, across in ((0, 1), (1, 0)):
        steps = np.diff(points[np.lexsort((points[:, along], points[:, across]))], axis=0)
        gaps.append(steps[(steps[:, across] == 0) & (steps[:, along] > 0), along])
    values, counts = np.unique(np.concatenate(gaps), return_counts=True)
    if not len(values):
        raise ValueError("no two tiles share a row or column, so the tile size is unknown")
    # In a sparse sample, gaps of two tiles can outnumber gaps of one.
    divides = values[counts.argmax()] % values == 0
    return round(values[divides & (counts >= 0.2 * counts.max())].min())
