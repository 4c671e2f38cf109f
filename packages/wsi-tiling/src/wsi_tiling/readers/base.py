"""What every source of pixels offers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

Box: TypeAlias = tuple[int, int, int, int]
"""x, y, width and height in pixels: those of level 0, unless a level is named."""
Pixels: TypeAlias = NDArray[np.uint8]
"""(height, width, 3), RGB."""


REDUCTIONS = (2, 4, 8)


@dataclass(frozen=True, kw_only=True, eq=False)
class Level:
    """The slide at one size, as a grid of blocks. Damaged pixels raise OSError."""

    size_px: tuple[int, int]
    stored: int
    """The number of the pyramid level that the pixels come from."""
    reduction: int = 1
    """How many times smaller than that level it is."""
    block_px: tuple[int, int]
    block: Callable[[int, int], Pixels]
    """Decodes the block in one column and row."""
    window: Callable[[Box], Pixels] | None = None
    """Reads any box inside the level, where that is cheaper than the blocks that it touches."""


class Reader(Protocol):
    """Safe to use from several threads at once."""

    vendor: str
    bounds_px: Box
    stated_mpp: tuple[float, float] | None
    objective_power: float | None

    @property
    def levels(self) -> Sequence[Level]:
        """The stored levels, finest first."""
        ...

    def reductions(self, stored: int) -> Sequence[Level]:
        """The fastest forms of one stored level, finest first."""
        ...

    def close(self) -> None: ...


def reduced(level: Level, factor: int) -> Level:
    """`level`, with each square of `factor` pixels averaged as soon as it is decoded."""

    def shrink(pixels: Pixels) -> Pixels:
        return cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)

    def window(box: Box) -> Pixels:
        assert level.window is not None
        x, y, width, height = (value * factor for value in box)
        return shrink(level.window((x, y, width, height)))

    return Level(
        size_px=(math.ceil(level.size_px[0] / factor), math.ceil(level.size_px[1] / factor)),
        stored=level.stored,
        reduction=factor,
        block_px=(level.block_px[0] // factor, level.block_px[1] // factor),
        block=lambda column, row: shrink(level.block(column, row)),
        window=level.window and window,
    )
