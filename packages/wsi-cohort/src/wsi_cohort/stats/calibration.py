"""From a score to a chance of survival, and how well that chance holds in another cohort."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from wsi_cohort.stats.analysis import YEAR
from wsi_cohort.stats.bootstrap import Estimate
from wsi_cohort.stats.cox import fit_cox
from wsi_cohort.stats.curves import kaplan_meier

_MOST_GROUPS = 5
_PATIENTS_A_GROUP = 20
# Days and months are 30 apart, and months and years 12.
_PLAUSIBLE_TIME_RATIO = 6


def _log_hazard_ratio(time: ArrayLike, event: ArrayLike, score: ArrayLike) -> Estimate:
    table = pd.DataFrame({"time": time, "event": event, "score": score, "strata": 0})
    ratio = fit_cox(table, table[["score"]]).terms[0].hazard_ratio
    return Estimate(
        *(value and math.log(value) for value in (ratio.value, ratio.lower, ratio.upper))
    )


@dataclass(frozen=True)
class SurvivalCurve:
    """S(t | score) = exp(−H(t) · exp(slope × score)), with Breslow's H."""

    slope: float
    times: tuple[float, ...]
    hazards: tuple[float, ...]
    """H from each of the times on."""
    last_time: float
    median_time: float
    unit: str | None = None

    @classmethod
    def fit(
        cls, time: ArrayLike, event: ArrayLike, score: ArrayLike, unit: str | None = None
    ) -> Self:
        """A score that fails gets a slope of 0: its direction is never turned round."""
        time, event, score = (np.asarray(values, float) for values in (time, event, score))
        slope = max(0.0, _log_hazard_ratio(time, event, score).value or 0.0)
        times, moment = np.unique(time, return_inverse=True)
        at_risk = np.bincount(moment, np.exp(slope * score))[::-1].cumsum()[::-1]
        events = np.bincount(moment, event)
        steps = (values[events > 0].tolist() for values in (times, (events / at_risk).cumsum()))
        return cls(slope, *map(tuple, steps), float(times[-1]), float(np.median(time)), unit)  # type: ignore[call-arg, arg-type]

    def survival(self, score: ArrayLike, time: float) -> NDArray[np.float64]:
        hazard = (0.0, *self.hazards)[int(np.searchsorted(self.times, time, "right"))]
        return np.exp(-hazard * np.exp(self.slope * np.asarray(score, float)))

    def for_times(self, time: ArrayLike, unit: str | None) -> Self | None:
        """The curve in another cohort's unit; None if an unstated unit seems to differ."""
        if unit and self.unit:
            scale = YEAR[unit] / YEAR[self.unit]
            times = tuple(scale * own for own in self.times)
            last, median = scale * self.last_time, scale * self.median_time
            return replace(self, times=times, last_time=last, median_time=median, unit=unit)
        low, high = sorted((self.median_time, float(np.median(np.asarray(time, float)))))
        return self if high <= _PLAUSIBLE_TIME_RATIO * low else None


@dataclass(frozen=True, eq=False)
class Calibration:
    slope: Estimate
    """1 if the score's effect is as large as the curve says; lower if that overstates it."""
    groups: pd.DataFrame
    """`time`, `group` (0 is everyone), `patients`, and survival: `predicted`, and Kaplan-Meier's
    `observed`, `lower` and `upper`. A group that is not followed until that time is left out."""


def calibrate(
    curve: SurvivalCurve, patients: pd.DataFrame, horizons: Sequence[float]
) -> Calibration:
    """`patients` has `time`, `event` and `score`. Groups are equal parts, by rising score."""
    count = min(_MOST_GROUPS, len(patients) // _PATIENTS_A_GROUP)
    group = np.ceil(patients["score"].rank(pct=True) * count).astype(int)
    rows = []
    for number, own in [(0, patients), *(patients.groupby(group) if count > 1 else ())]:
        seen = kaplan_meier(own["time"], own["event"])
        for time in horizons:
            at = seen[seen["time"] <= time].iloc[-1]
            if time <= curve.last_time and (own["time"].max() >= time or at["survival"] == 0):
                predicted = float(curve.survival(own["score"], time).mean())
                rows.append(
                    (time, number, len(own), predicted, *at[["survival", "lower", "upper"]])
                )
    columns = ["time", "group", "patients", "predicted", "observed", "lower", "upper"]
    slope = _log_hazard_ratio(patients["time"], patients["event"], curve.slope * patients["score"])
    return Calibration(slope, pd.DataFrame(rows, columns=columns).sort_values(["time", "group"]))
