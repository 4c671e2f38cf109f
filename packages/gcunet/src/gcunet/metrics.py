"""Scores of predicted outlines against true ones, from exact areas rather than a raster."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gcunet.labels import BACKGROUND, ClassRegions
from wsi_tiling.masks import repair


def confusion_areas(truth: ClassRegions, predicted: ClassRegions) -> NDArray[np.float64]:
    """[true class, predicted class] over `truth.area`, in level-0 px². Index 0 is background."""
    guesses = [repair(region.intersection(truth.area)) for region in predicted.regions]
    areas = np.zeros((len(guesses) + 1,) * 2)
    areas[1:, 1:] = [[true.intersection(guess).area for guess in guesses] for true in truth.regions]
    areas[1:, 0] = [true.area for true in truth.regions] - areas[1:].sum(axis=1)
    areas[0, 1:] = [guess.area for guess in guesses] - areas[:, 1:].sum(axis=0)
    areas[0, 0] = truth.area.area - areas.sum()
    return areas.clip(min=0)


@dataclass(frozen=True)
class ClassScores:
    name: str
    f1: float
    iou: float
    precision: float
    recall: float


@dataclass(frozen=True)
class Scores:
    """A class that is neither present nor predicted has no score, and is left out of the means."""

    per_class: tuple[ClassScores, ...]
    mf1: float | None
    miou: float | None
    mf1_foreground: float | None
    miou_foreground: float | None


def score(confusion: NDArray[np.float64], classes: Sequence[str]) -> Scores:
    """Scores from a confusion matrix that has background first, summed over slides."""
    rows = []
    for index, name in enumerate((BACKGROUND, *classes)):
        hit, true, said = confusion[index, index], confusion[index].sum(), confusion[:, index].sum()
        if true + said > 0:
            ratios = (2 * hit, true + said), (hit, true + said - hit), (hit, said), (hit, true)
            rows.append(ClassScores(name, *(float(a / b) if b else 0.0 for a, b in ratios)))
    foreground = [row for row in rows if row.name != BACKGROUND]

    def mean(values: list[float]) -> float | None:
        return float(np.mean(values)) if values else None

    return Scores(
        tuple(rows),
        mf1=mean([row.f1 for row in rows]),
        miou=mean([row.iou for row in rows]),
        mf1_foreground=mean([row.f1 for row in foreground]),
        miou_foreground=mean([row.iou for row in foreground]),
    )
