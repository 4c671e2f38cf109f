"""Scores of predicted outlines against true ones, from exact areas rather than a raster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from gcunet.labels import BACKGROUND, ClassRegions
from wsi_cohort import Estimate, bootstrap
from wsi_tiling import Outline
from wsi_tiling.masks import polygons_of, repair

Array = NDArray[np.float64]
Measure = Callable[[Array], Array]
"""From confusion matrices (..., classes, classes), with background first, to one value each."""
MATCH_IOU = 0.5
_PAPER_TILE_UM = 224


def confusion_areas(truth: ClassRegions, predicted: ClassRegions) -> Array:
    """[true class, predicted class] over `truth.area`, in level-0 px². Index 0 is background."""
    guesses = [repair(region.intersection(truth.area)) for region in predicted.regions]
    areas = np.zeros((len(guesses) + 1,) * 2)
    areas[1:, 1:] = [[true.intersection(guess).area for guess in guesses] for true in truth.regions]
    areas[1:, 0] = [true.area for true in truth.regions] - areas[1:].sum(axis=1)
    areas[0, 1:] = [guess.area for guess in guesses] - areas[:, 1:].sum(axis=0)
    areas[0, 0] = truth.area.area - areas.sum()
    # Subtraction leaves crumbs, which would make an absent class present.
    return np.where(areas > 1e-12 * truth.area.area, areas, 0)


def tiles_with_objects(truth: ClassRegions, mpp: float) -> ClassRegions:
    """The truth on only those of the paper's tiles that hold a part of an object."""
    side, squares = _PAPER_TILE_UM / mpp, []
    for polygon in (polygon for region in truth.regions for polygon in polygons_of(region)):
        left, top, right, bottom = np.floor(np.divide(polygon.bounds, side))
        x, y = np.mgrid[left : right + 1, top : bottom + 1].reshape(2, -1)
        near = shapely.box(x * side, y * side, (x + 1) * side, (y + 1) * side)
        squares.extend(near[shapely.intersects(polygon, near) & ~shapely.touches(polygon, near)])
    return ClassRegions(repair(truth.area.intersection(shapely.union_all(squares))), truth.regions)


def match_objects(
    truth: Sequence[Outline], predicted: Sequence[Outline]
) -> list[tuple[Outline | None, Outline | None]]:
    """Pairs whose IoU is over a half, whatever their classes; then the missed, and the false."""
    ours, theirs = (np.array([o.geometry for o in own], object) for own in (truth, predicted))
    true, said = shapely.STRtree(theirs).query(ours, "intersects")
    shared = shapely.area(shapely.intersection(ours[true], theirs[said]))
    iou = shared / (shapely.area(ours[true]) + shapely.area(theirs[said]) - shared)
    missed, false = dict(enumerate(truth)), dict(enumerate(predicted))
    pairs: list[tuple[Outline | None, Outline | None]] = []
    for index in np.argsort(-iou, kind="stable"):
        if iou[index] > MATCH_IOU and true[index] in missed and said[index] in false:
            pairs.append((missed.pop(true[index]), false.pop(said[index])))
    return [*pairs, *((o, None) for o in missed.values()), *((None, o) for o in false.values())]


def confusion_counts(
    pairs: Sequence[tuple[Outline | None, Outline | None]], classes: Sequence[str]
) -> Array:
    """[true class, predicted class] of objects. Column 0 is the missed, and row 0 the false."""
    counts = np.zeros((len(classes) + 1,) * 2)
    for pair in pairs:
        counts[tuple(classes.index(o.label) + 1 if o else 0 for o in pair)] += 1
    return counts


def _share(part: Array, whole: Array, empty: float = np.nan) -> Array:
    return np.divide(part, whole, out=np.full(np.shape(part), empty, float), where=whole > 0)


def by_class(confusion: Array) -> dict[str, Array]:
    """(..., classes) each. A class that is neither present nor predicted has NaN."""
    hit, true, said = np.diagonal(confusion, 0, -2, -1), confusion.sum(-1), confusion.sum(-2)
    ratios = {
        "f1": (2 * hit, true + said),
        "iou": (hit, true + said - hit),
        "precision": (hit, said),
        "recall": (hit, true),
    }
    return {
        name: np.where(true + said > 0, _share(*ratio, 0), np.nan) for name, ratio in ratios.items()
    }


def class_score(name: str, index: int, confusion: Array) -> Array:
    return by_class(confusion)[name][..., index]


def _mean(name: str, first: int, only_true: bool, confusion: Array) -> Array:
    values = by_class(confusion)[name][..., first:]
    if only_true:
        values = np.where(confusion.sum(-1)[..., first:] > 0, values, np.nan)
    return _share(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))


def _means(only_true: bool) -> Mapping[str, Measure]:
    return {
        f"m{name}{suffix}": partial(_mean, name, first, only_true)
        for first, suffix in enumerate(("", "_foreground"))
        for name in ("f1", "iou", "precision", "recall")
    }


MEANS = _means(only_true=False)
"""Of areas. `_foreground` leaves out the background."""
COMPARABLE_MEANS = _means(only_true=True)
"""Over the classes that the truth holds, so that every model is averaged over the same ones."""


def _matched(counts: Array) -> Array:
    return counts[..., 1:, 1:].sum((-2, -1))


OBJECT_MEASURES: Mapping[str, Measure] = {
    "detection_f1": lambda c: _share(2 * _matched(c), c.sum((-2, -1)) + _matched(c)),
    "detection_precision": lambda c: _share(_matched(c), c[..., 1:].sum((-2, -1))),
    "detection_recall": lambda c: _share(_matched(c), c[..., 1:, :].sum((-2, -1))),
    "class_agreement": lambda c: _share(np.trace(c, 0, -2, -1), _matched(c)),
}
"""Of counts. The agreement is among the objects that were found."""


def estimate(
    measure: Measure, by_patient: ArrayLike, seed: int = 0, less: ArrayLike | None = None
) -> Estimate:
    """From each patient's confusion matrix. `less` is another model's, for a paired difference."""

    def statistic(weights: Array) -> Array:
        values = measure(np.tensordot(weights.T, np.asarray(by_patient, float), 1))
        return (
            values
            if less is None
            else values - measure(np.tensordot(weights.T, np.asarray(less, float), 1))
        )

    patients = np.shape(by_patient)[0]
    found = bootstrap(statistic, patients, seed=seed)
    # One patient resampled is that patient again, which says nothing of the next.
    return found if patients > 1 else Estimate(found.value)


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
    mprecision: float | None
    mrecall: float | None
    mf1_foreground: float | None
    miou_foreground: float | None
    mprecision_foreground: float | None
    mrecall_foreground: float | None


def score(confusion: Array, classes: Sequence[str]) -> Scores:
    """Scores from a confusion matrix that has background first, summed over slides."""
    table = np.array(list(by_class(confusion).values())).T
    rows = zip((BACKGROUND, *classes), table.tolist(), strict=True)
    means = {name: float(measure(confusion)) for name, measure in MEANS.items()}
    return Scores(
        tuple(ClassScores(name, *own) for name, own in rows if not np.isnan(own[0])),
        **{name: None if np.isnan(value) else value for name, value in means.items()},
    )
