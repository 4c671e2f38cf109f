"""CLAM's `h5_files/<slide>.h5`: features and level-0 corners, with no scale or encoder."""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from wsi_core.bag import TileBag
from wsi_core.grid import TileGrid


def read(path: Path) -> TileBag | None:
    with h5py.File(path, locking=False) as file:
        if "features" not in file or "coords" not in file:
            return None
        features = np.asarray(file["features"], np.float32)
        coords = np.asarray(file["coords"], np.int64)
    if coords.ndim != 2 or coords.shape[1] != 2:
        raise ValueError(f"coords of shape {coords.shape}")
    step = _tile_step(coords)
    return TileBag(features, TileGrid(positions=coords / step, coords=coords, span_px=step))


def _tile_step(coords: NDArray[np.int64]) -> int:
    """The commonest gap along a row or column: each piece of tissue has its own lattice."""
    gaps = []
    for along, across in ((0, 1), (1, 0)):
        steps = np.diff(coords[np.lexsort((coords[:, along], coords[:, across]))], axis=0)
        gaps.append(steps[(steps[:, across] == 0) & (steps[:, along] > 0), along])
    values, counts = np.unique(np.concatenate(gaps), return_counts=True)
    if not len(values):
        raise ValueError("no two tiles share a row or column, so the tile size is unknown")
    return int(values[counts.argmax()])
