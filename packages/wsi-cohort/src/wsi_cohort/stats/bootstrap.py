"""The bootstrap by patient. A resample is a weight for each patient: how often they were drawn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Weights: TypeAlias = NDArray[np.float64]
"""(patients, resamples)"""
Statistic: TypeAlias = Callable[[Weights], NDArray[np.float64]]
"""One value for each resample; NaN where there is none."""
RESAMPLES = 1000
_CHUNK_ELEMENTS = 10_000_000


@dataclass(frozen=True)
class Estimate:
    """A value with its 95 % interval. None is what cannot be estimated."""

    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    p: float | None = None

    def __str__(self) -> str:
        return self.text()

    def text(self, digits: int = 3) -> str:
        if self.value is None:
            return "not estimable"
        style = f"z.{digits}f"
        interval = "" if self.lower is None else f" ({self.lower:{style}} to {self.upper:{style}})"
        return f"{self.value:{style}}{interval}"


def resamples(patients: int, count: int = RESAMPLES, seed: int = 0) -> Iterator[Weights]:
    """In chunks that bound the memory. The same seed gives every statistic the same resamples."""
    rng, step = np.random.default_rng(seed), max(1, _CHUNK_ELEMENTS // patients)
    for start in range(0, count, step):
        draws = (rng.integers(patients, size=patients) for _ in range(min(step, count - start)))
        yield np.stack([np.bincount(draw, minlength=patients) for draw in draws], 1, dtype=float)


def bootstrap(
    statistic: Statistic, patients: int, count: int = RESAMPLES, seed: int = 0
) -> Estimate:
    """The statistic of the cohort itself, with the percentile interval of its resamples."""
    value = float(statistic(np.ones((patients, 1)))[0])
    if np.isnan(value):
        return Estimate()
    values = np.concatenate([statistic(weights) for weights in resamples(patients, count, seed)])
    if np.isnan(values).mean() > 0.1:
        return Estimate(value)
    lower, upper = np.nanpercentile(values, [2.5, 97.5]).tolist()
    return Estimate(value, lower, upper)
