"""The limits on a feature file's arrays, checked from their headers before they are read."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from wsi_core.errors import check_limit
from wsi_core.grid import MAX_TILES

MAX_FEATURES = 65_536
MAX_VALUES = 4_000_000_000


def check_array(path: Path, array: Any) -> None:
    """`array` is numpy's, HDF5's or Zarr's, with one row for each tile."""
    if array.dtype.kind not in "fiu" or not array.shape:
        raise ValueError(f"{array.dtype} of shape {array.shape} is not a table of numbers")
    remedy = "Extract the features again, from fewer tiles or with a smaller encoder."
    check_limit(path, array.shape[0], MAX_TILES, "tiles", remedy)
    check_limit(path, math.prod(array.shape[1:]), MAX_FEATURES, "features a tile", remedy)
    # A chunk is unpacked whole, and may be larger than its array.
    for shape in (array.shape, getattr(array, "chunks", None) or ()):
        check_limit(path, math.prod(shape), MAX_VALUES, "values in an array", remedy)


def check_written(array: Any, stored_chunks: int) -> None:
    """What is missing from an array would be read as zeros."""
    if stored_chunks < np.ceil(np.divide(array.shape, array.chunks or array.shape)).prod():
        raise ValueError(f"parts of {array.name} are missing or were never written")
