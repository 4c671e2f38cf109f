"""Survival statistics. A higher score always means a higher risk; no sign is ever flipped."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def c_index(
    time: ArrayLike, event: ArrayLike, score: ArrayLike, fold: ArrayLike | None = None
) -> float | None:
    """Harrell's C, or None if no two patients can be compared.

    A tied score counts a half. An event ranks before a censoring at the same time; two events at
    one time are not compared. With `fold`, only patients of one fold are, since each fold's scores
    come from another model.
    """
    from lifelines.utils import concordance_index  # Takes a second, which tables need not pay.

    patients = pd.DataFrame({"time": time, "event": event, "score": score, "fold": 0})
    patients = patients.astype({"event": bool}).assign(fold=0 if fold is None else np.asarray(fold))
    concordant = pairs = 0.0
    for _, group in patients.groupby("fold"):
        events = np.sort(group["time"][group["event"]])
        censored = np.sort(group["time"][~group["event"]])
        outlived = len(group) - np.searchsorted(events, events, "right")
        if count := (outlived - np.searchsorted(censored, events, "left")).sum():
            concordant += count * concordance_index(group["time"], -group["score"], group["event"])
            pairs += count
    return float(concordant / pairs) if pairs else None


def kaplan_meier(time: ArrayLike, event: ArrayLike) -> pd.DataFrame:
    """`time`, `survival`, and the `lower` and `upper` ends of its 95 % band."""
    from lifelines import KaplanMeierFitter

    fit = KaplanMeierFitter().fit(np.asarray(time), np.asarray(event))
    curve = pd.concat([fit.survival_function_, fit.confidence_interval_], axis=1)
    return curve.set_axis(["survival", "lower", "upper"], axis=1).reset_index(names="time")
