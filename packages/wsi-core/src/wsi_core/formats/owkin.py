"""Owkin's `<slide>/features.npy`: each tile's DeepZoom level, column and row, then its features."""

from pathlib import Path

import numpy as np

from wsi_core.bag import TileBag
from wsi_core.grid import TileGrid


def read(path: Path) -> TileBag | None:
    table = np.load(path, mmap_mode="r", allow_pickle=False)
    if table.ndim != 2 or table.shape[1] <= 3:
        return None
    addresses = np.array(table[:, :3], np.float64)
    if (addresses != addresses.round()).any() or len(np.unique(addresses[:, 0])) > 1:
        return None
    return TileBag(
        np.array(table[:, 3:], np.float32), TileGrid(positions=addresses[:, 1:], size_px=224)
    )
