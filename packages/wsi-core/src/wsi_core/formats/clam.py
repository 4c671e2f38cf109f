"""CLAM's `h5_files/<slide>.h5`: features and level-0 corners, with no scale or encoder."""

from pathlib import Path

import numpy as np

from wsi_core.bag import TileBag
from wsi_core.formats.hdf5 import open_hdf5, read_array
from wsi_core.formats.lattice import commonest_step, corners, to_positions
from wsi_core.grid import TileGrid


def read(path: Path) -> TileBag | None:
    with open_hdf5(path) as file:
        if "features" not in file or "coords" not in file:
            return None
        features = read_array(file, "features", np.float32)
        coords = corners(read_array(file, "coords", np.float64))
    step = commonest_step(coords)
    grid = TileGrid(
        positions=to_positions(coords, step), coords=coords.astype(np.int64), span_px=step
    )
    return TileBag(features, grid)
