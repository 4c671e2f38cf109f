"""Whether new patients' features look like those that a model was trained on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from wsi_core import TileBag

UNUSUAL = 3.0
"""Standard deviations of the training patients."""
_SMALLEST_SHIFT = 0.3
_SUMMARY_TILES = 4096


def summarise(bags: Sequence[TileBag]) -> list[float]:
    """The mean and the standard deviation of each feature over a patient's tiles."""
    tiles = np.concatenate([bag.spread_features(_SUMMARY_TILES) for bag in bags])
    return np.concatenate(
        [tiles.mean(axis=0, dtype=float), tiles.std(axis=0, dtype=float)]
    ).tolist()


@dataclass(frozen=True)
class FeatureProfile:
    """The training patients' summaries: their centre, and their typical distance from it."""

    centre: tuple[float, ...]
    spread: float
    patients: int

    @classmethod
    def of(cls, summaries: ArrayLike) -> Self:
        table = np.asarray(summaries, float)
        spread = math.sqrt(table.var(axis=0, ddof=1).sum()) or 1.0
        return cls(tuple(table.mean(axis=0).tolist()), spread, len(table))

    def distance(self, summaries: ArrayLike) -> float:
        """Of these patients' centre, in units of the spread. One typical patient is at about 1."""
        return float(np.linalg.norm(np.asarray(summaries).mean(axis=0) - self.centre)) / self.spread

    def limit(self, patients: int) -> float:
        """The distance that chance hardly gives to the centre of this many patients."""
        return max(_SMALLEST_SHIFT, UNUSUAL * math.sqrt(1 / patients + 1 / self.patients))
