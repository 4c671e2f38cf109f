"""Patients with their feature files, which are read when they are needed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wsi_core import TileBag, TileGrid, read_bag, read_rows

_CACHE_BYTES = 2**30


@dataclass(frozen=True)
class Patient:
    name: str
    bags: tuple[Path, ...]
    time: float
    event: bool


class BagCache:
    """Keeps every grid, and the first features that fit. Epochs go through every bag, so evicting
    would not help. Of the other bags only the drawn rows are read.
    """

    def __init__(self, limit_bytes: int = _CACHE_BYTES) -> None:
        self._bags: dict[Path, TileBag] = {}
        self._shapes: dict[Path, tuple[TileGrid, int]] = {}
        self._limit = self._room = limit_bytes

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """Another process reads the files for itself."""
        return BagCache, (self._limit,)

    def bag(self, path: Path) -> TileBag:
        if path in self._bags:
            return self._bags[path]
        bag = read_bag(path, need_features=True)
        self._shapes[path] = bag.grid, bag.features.shape[1]
        if bag.features.nbytes <= self._room:
            self._bags[path] = bag
            self._room -= bag.features.nbytes
        return bag

    def grid(self, path: Path) -> TileGrid:
        return self._shape(path)[0]

    def dim(self, path: Path) -> int:
        return self._shape(path)[1]

    def rows(self, path: Path, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        dim = self.dim(path)
        return self._bags[path].features[rows] if path in self._bags else read_rows(path, rows, dim)

    def _shape(self, path: Path) -> tuple[TileGrid, int]:
        if path not in self._shapes:
            self.bag(path)
        return self._shapes[path]
