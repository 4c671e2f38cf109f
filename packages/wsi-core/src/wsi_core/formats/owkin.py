"""Owkin's `<slide>/features.npy`: each tile's DeepZoom level, column and row, then its features."""

from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from wsi_core.bag import TileBag
from wsi_core.formats.arrays import check_array
from wsi_core.formats.lattice import corners
from wsi_core.grid import TileGrid


def read(path: Path) -> TileBag | None:
    table = open_memmap(path, mode="r")
    if table.ndim != 2 or table.shape[1] <= 3:
        return None
    check_array(path, table)
    addresses = np.array(table[:, :3], np.float64)
    positions = corners(addresses[:, 1:])
    if (addresses != addresses.round()).any() or len(np.unique(addresses[:, 0])) > 1:
        return None
    return TileBag(np.array(table[:, 3:], np.float32), TileGrid(positions=positions, size_px=224))
