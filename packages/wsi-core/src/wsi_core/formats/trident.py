"""TRIDENT's `features_<encoder>/<slide>.h5`. Its magnifications are ranges, so give no scale."""

from pathlib import Path

import numpy as np

from wsi_core.bag import EncoderIdentity, TileBag
from wsi_core.formats.attributes import read_attributes
from wsi_core.formats.hdf5 import open_hdf5, read_array
from wsi_core.formats.lattice import corners, to_positions
from wsi_core.grid import TileGrid


def read(path: Path) -> TileBag | None:
    with open_hdf5(path) as file:
        if "features" not in file or "patch_size_level0" not in file.get("coords", file).attrs:
            return None
        stated = read_attributes(path, "coords")
        encoder = read_attributes(path, "features").get("encoder", "None")
        features = read_array(file, "features", np.float32)
        coords = corners(read_array(file, "coords", np.float64))
    if features.ndim == 1 and features.size:
        return None  # One vector for the whole slide.
    span, size = int(stated["patch_size_level0"]), int(stated["patch_size"])
    step = span * (1 - int(stated.get("overlap", 0)) / size)
    has_size = "level0_width" in stated
    grid = TileGrid(
        positions=to_positions(coords, step),
        coords=coords.astype(np.int64),
        span_px=span,
        size_px=size,
        slide_size_px=(int(stated["level0_width"]), int(stated["level0_height"]))
        if has_size
        else None,
    )
    features = features if features.size else np.empty((0, 0), np.float32)
    return TileBag(features, grid, None if encoder == "None" else EncoderIdentity(str(encoder)))
