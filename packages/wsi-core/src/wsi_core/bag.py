"""A slide as the features of its tiles."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wsi_core.grid import TileGrid, reading_order


@dataclass(frozen=True)
class EncoderIdentity:
    """What must agree before two sets of features can be compared."""

    name: str
    weights_sha256: str | None = None
    preprocessing: str | None = None
    """Other tools' files give only a name."""

    def computes_the_same_as(self, other: "EncoderIdentity") -> bool:
        """Whatever the names, which can hold the place that the weights were read from."""
        return replace(self, name="") == replace(other, name="")


@dataclass(frozen=True, eq=False)
class TileBag:
    features: NDArray[np.float32]
    """(n, d): one row for each tile of `grid`. d is 0 for tiles that were not embedded."""
    grid: TileGrid
    encoder: EncoderIdentity | None = None
    patient: str | None = None
    site: str | None = None
    slide_path: str | None = None
    """Where the slide was when it was read; heatmaps are drawn over it if it is still there."""

    def __post_init__(self) -> None:
        if self.features.ndim != 2 or len(self.features) != len(self.grid):
            raise ValueError(f"features of shape {self.features.shape} for {len(self.grid)} tiles")

    def __len__(self) -> int:
        return len(self.grid)

    def take(self, rows: NDArray[np.intp]) -> Self:
        return replace(self, features=self.features[rows], grid=self.grid.take(rows))

    def spread_features(self, most: int) -> NDArray[np.float32]:
        """Of up to `most` tiles from all over the slide, whatever the order of the rows."""
        return self.features[reading_order(self.grid.positions)[:: math.ceil(len(self) / most)]]

    def digest(self) -> str:
        """Recognises a slide's features under any name."""
        return hashlib.sha256(self.spread_features(64).astype(np.float32).tobytes()).hexdigest()[
            :16
        ]
