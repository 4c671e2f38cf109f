"""A few rows of a feature file, for cohorts that do not fit in memory."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wsi_core.formats.hdf5 import open_hdf5
from wsi_core.formats.registry import read_bag, reading_features
from wsi_core.formats.validation import check_features


def read_rows(path: Path, rows: NDArray[np.intp], dim: int) -> NDArray[np.float32]:
    """`read_bag(path).features[rows]`, reading no more than that where the format allows."""
    with reading_features(path):
        features = _read(path, rows, dim)
        check_features(features)
    return features


def _read(path: Path, rows: NDArray[np.intp], dim: int) -> NDArray[np.float32]:
    if path.suffix.lower() == ".npy":
        return np.asarray(np.load(path, mmap_mode="r")[rows, -dim:], np.float32)
    if path.suffix.lower() == ".h5":
        with open_hdf5(path) as file:
            tables = [d for d in file.values() if getattr(d, "shape", ())[1:] == (dim,)]
            if len(tables) == 1:
                ascending, order = np.unique(rows, return_inverse=True)
                return np.asarray(tables[0][ascending], np.float32)[order]
    return read_bag(path).features[rows]
