"""Made-up slides whose signal lies only in where their tiles are, for tests and benchmarks."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


def arranged_tiles(
    tiles: int, clumping: float, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each tile's type, 0 or 1 in equal shares, and its position on a square.

    With `clumping` 0 the types are mixed at random. With 1 they form patches about 6 tiles across.
    """
    side = math.ceil(math.sqrt(tiles))
    smooth = ndimage.gaussian_filter(rng.normal(size=(side, side)), 1.5)
    field = clumping**0.5 * smooth / smooth.std() + (1 - clumping) ** 0.5 * rng.normal(
        size=smooth.shape
    )
    ranks = field.ravel()[:tiles].argsort().argsort()
    return ranks * 2 // tiles, np.argwhere(np.ones((side, side)))[:tiles, ::-1].astype(float)
