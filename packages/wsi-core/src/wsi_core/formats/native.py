"""Our own bag: CLAM's two datasets, with the geometry and the encoder in attributes."""

import io
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np

from wsi_core.atomic import atomic_write
from wsi_core.bag import EncoderIdentity, TileBag
from wsi_core.errors import InputError
from wsi_core.formats.attributes import read_attributes
from wsi_core.formats.hdf5 import open_hdf5, read_array
from wsi_core.formats.lattice import corners
from wsi_core.grid import TileGrid

FORMAT_VERSION = 1
_VERSION_KEY = "wsi_bag_version"
_GRID_KEYS = ("span_px", "size_px", "mpp", "slide_mpp", "slide_size_px")
_BAG_KEYS = ("patient", "site", "slide_path")


def write_bag(path: str | Path, bag: TileBag) -> None:
    """Write `bag` as an .h5 file, whole or not at all."""
    grid = bag.grid
    attributes = {
        _VERSION_KEY: FORMAT_VERSION,
        "total_tiles": grid.total_tiles,
        **{key: getattr(grid, key) for key in _GRID_KEYS},
        **{key: getattr(bag, key) for key in _BAG_KEYS},
    }
    if bag.encoder:
        attributes |= {f"encoder_{key}": value for key, value in asdict(bag.encoder).items()}
    # Built in memory, since HDF5 cannot close a file cleanly on a disk that has filled up.
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file.attrs.update({key: value for key, value in attributes.items() if value is not None})
        file["positions"] = grid.positions
        if grid.coords is not None:
            file["coords"] = grid.coords
            if grid.span_px:
                file["coords"].attrs.update(patch_level=0, patch_size=grid.span_px)
        if bag.features.shape[1]:
            file["features"] = bag.features
    atomic_write(path, content.getbuffer())


def read(path: Path) -> TileBag | None:
    with open_hdf5(path) as file:
        if _VERSION_KEY not in file.attrs:
            return None
        stated = read_attributes(path)
        if stated[_VERSION_KEY] > FORMAT_VERSION:
            raise InputError(path, "a newer release wrote this bag", "Upgrade the toolkit.")
        positions = read_array(file, "positions", np.float64)
        coords, features = None, np.empty((len(positions), 0), np.float32)
        if "coords" in file:
            coords = corners(read_array(file, "coords", np.float64)).astype(np.int64)
        if "features" in file:
            features = read_array(file, "features", np.float32)
    if "slide_size_px" in stated:
        stated["slide_size_px"] = tuple(stated["slide_size_px"])
    grid = TileGrid(
        positions=positions,
        coords=coords,
        sampled_from=stated["total_tiles"] if stated["total_tiles"] > len(positions) else None,
        **{key: stated.get(key) for key in _GRID_KEYS},
    )
    encoder = None
    if "encoder_name" in stated:
        known = {
            key.removeprefix("encoder_"): stated[key]
            for key in stated
            if key.startswith("encoder_")
        }
        encoder = EncoderIdentity(**known)
    return TileBag(features, grid, encoder, *(stated.get(key) for key in _BAG_KEYS))
