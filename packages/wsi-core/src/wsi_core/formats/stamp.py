"""STAMP's `<slide>.h5`. Its corners are in µm, so they cannot be placed without the slide."""

from pathlib import Path

import numpy as np

from wsi_core.bag import EncoderIdentity, TileBag
from wsi_core.formats.attributes import read_attributes
from wsi_core.formats.hdf5 import open_hdf5, read_array
from wsi_core.formats.lattice import corners, to_positions
from wsi_core.grid import TileGrid


def read(path: Path) -> TileBag | None:
    with open_hdf5(path) as file:
        if "feats" not in file or "coords" not in file:
            return None
        stated = read_attributes(path)
        features = read_array(file, "feats", np.float32)
        coords = corners(read_array(file, "coords", np.float64))
    tile_um = stated.get("tile_size_um", stated.get("tile_size"))
    # The oldest files state nothing: their tiles are 256 µm, read as 224 px, and 224 units apart.
    size_px = stated.get("tile_size_px", None if tile_um else 224)
    grid = TileGrid(
        positions=to_positions(coords, float(tile_um or 224)),
        size_px=size_px and int(size_px),
        mpp=size_px and float(tile_um or 256) / int(size_px),
    )
    return TileBag(
        features, grid, EncoderIdentity(str(stated["extractor"])) if "extractor" in stated else None
    )
