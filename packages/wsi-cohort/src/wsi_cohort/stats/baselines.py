"""What can be scored with no model at all: a bar that a model should clear."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wsi_cohort.stats.concordance import c_index


def site_alone(patients: pd.DataFrame, fold: ArrayLike) -> float | None:
    """The cross-validated C-index of each site's event rate in the training patients."""
    if patients["site"].isna().all():
        return None
    fold, risk = np.asarray(fold), np.zeros(len(patients))
    for number in np.unique(fold):
        training = patients[fold != number]
        totals = training.groupby("site")[["event", "time"]].sum()
        expected = totals["time"] * training["event"].sum() / training["time"].sum()
        # One more event of each kind keeps a small site near the average, where unseen ones are.
        ratios = (totals["event"] + 1) / (expected + 1)
        risk[fold == number] = patients["site"][fold == number].map(ratios).astype(float).fillna(1)
    return c_index(patients["time"], patients["event"], risk, fold)


def value_alone(patients: pd.DataFrame, value: ArrayLike, fold: ArrayLike) -> float | None:
    """The cross-validated C-index of one number, whose direction the training patients decide."""
    time, event = patients["time"].to_numpy(), patients["event"].to_numpy()
    fold, value = np.asarray(fold), np.asarray(value, float)
    risk = np.zeros(len(value))
    for number in np.unique(fold):
        own = fold == number
        seen = c_index(time[~own], event[~own], value[~own])
        risk[own] = value[own] * np.sign((0.5 if seen is None else seen) - 0.5)
    return c_index(time, event, risk, fold)
