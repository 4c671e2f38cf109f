"""Where a slide's tiles are."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

MAX_TILES = 5_000_000
MAX_COORDINATE = 1_000_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class TileGrid:
    """Square tiles of one slide. Another tool's grid may have nothing but `positions`."""

    positions: NDArray[np.float64]
    """(n, 2): x and y in tile widths."""
    coords: NDArray[np.int64] | None = None
    """(n, 2): top-left x and y in level-0 pixels."""
    span_px: int | None = None
    """A tile's side in level-0 pixels."""
    size_px: int | None = None
    """A tile's side as it is read."""
    mpp: float | None = None
    """µm per pixel of a tile as it is read."""
    slide_mpp: float | None = None
    slide_size_px: tuple[int, int] | None = None
    sampled_from: int | None = None
    """The slide's tile count, if this grid holds only a sample of it."""

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def total_tiles(self) -> int:
        """The slide's tile count before any sampling."""
        return self.sampled_from or len(self)

    def take(self, rows: NDArray[np.intp]) -> Self:
        return replace(
            self,
            positions=self.positions[rows],
            coords=None if self.coords is None else self.coords[rows],
            sampled_from=self.total_tiles if len(rows) < self.total_tiles else None,
        )

    def rows_of(self, part: "TileGrid") -> NDArray[np.intp]:
        """The rows of this grid that `part` kept."""
        return np.flatnonzero(np.isin(self.positions @ (1, 1j), part.positions @ (1, 1j)))

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """Rows of a random sample, in reading order. The same tiles whatever the rows' order."""
        order = reading_order(self.positions)
        if count >= len(self):
            return order
        return order[np.sort(rng.choice(len(self), count, replace=False))]


def reading_order(positions: NDArray[np.float64]) -> NDArray[np.intp]:
    """Rows sorted by y, then x."""
    return np.lexsort(positions.T)
