"""Drawing a slide's tiles. A draw depends on where they are, never on the order of the rows."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from carmil.layout import Layout
from carmil.settings import Sampling
from wsi_core import TileGrid, reading_order

Rows = NDArray[np.intp]
# About eight blocks to a draw: enough to see several regions, each with an inside.
_BLOCKS_A_DRAW = 8


def training_rows(grid: TileGrid, tiles: int, sampling: Sampling, rng: np.random.Generator) -> Rows:
    """Up to `tiles` rows, in reading order."""
    if sampling == "random" or len(grid) <= tiles:
        return grid.draw(tiles, rng)
    rows = _by_block(grid, tiles, rng)[:tiles]
    return rows[reading_order(grid.positions[rows])]


def covering_rows(
    grids: Sequence[TileGrid], tiles: int, sampling: Sampling
) -> Iterator[list[Rows]]:
    """Disjoint draws of `tiles` from each slide, until every tile has been in one.

    A slide's last draw is topped up from its first, so that all are as dense as in training.
    The draws depend on nothing but the slide's own tiles.
    """
    per_slide = []
    for grid in grids:
        rng = np.random.default_rng(0)
        shuffled = (
            reading_order(grid.positions)[rng.permutation(len(grid))]
            if sampling == "random"
            else _by_block(grid, tiles, rng)
        )
        draws = np.resize(shuffled, (math.ceil(len(grid) / tiles), min(tiles, len(grid))))
        per_slide.append([rows[reading_order(grid.positions[rows])] for rows in draws])
    for index in range(max(map(len, per_slide))):
        yield [draws[index % len(draws)] for draws in per_slide]


def _by_block(grid: TileGrid, tiles: int, rng: np.random.Generator) -> Rows:
    """All rows, square block by square block, with the blocks in a random order."""
    side = max(3, round(math.sqrt(tiles / _BLOCKS_A_DRAW * grid.total_tiles / len(grid))))
    order = reading_order(grid.positions)
    places = np.rint(grid.positions[order] - grid.positions.min(axis=0)).astype(np.int64)
    x, y = ((places + rng.integers(side, size=2)) // side).T
    blocks, block_of = np.unique(y * (x.max() + 1) + x, return_inverse=True)
    return order[np.argsort(rng.permutation(len(blocks))[block_of], kind="stable")]


def layout_of(grids: Sequence[TileGrid], rows: Sequence[Rows], sampling: Sampling) -> Layout:
    slides = list(zip(grids, rows, strict=True))
    return Layout(
        tuple(grid.positions[taken] for grid, taken in slides),
        tuple(
            bool(grid.sampled_from) or (sampling == "random" and len(taken) < len(grid))
            for grid, taken in slides
        ),
    )
