"""Kaplan-Meier curves, and the log-rank test between two groups."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special


def kaplan_meier(time: ArrayLike, event: ArrayLike) -> pd.DataFrame:
    """`time`, `survival`, the 95 % band (`lower`, `upper`), `at_risk` and `censored`."""
    from lifelines import KaplanMeierFitter  # Takes a second, which tables need not pay.

    fit = KaplanMeierFitter().fit(np.asarray(time), np.asarray(event))
    parts = [
        fit.survival_function_,
        fit.confidence_interval_,
        fit.event_table[["at_risk", "censored"]],
    ]
    curve = pd.concat(parts, axis=1).set_axis(
        ["survival", "lower", "upper", "at_risk", "censored"], axis=1
    )
    return curve.reset_index(names="time")


def log_rank(
    time: ArrayLike, event: ArrayLike, in_group: ArrayLike, strata: ArrayLike | None = None
) -> float | None:
    """The two-sided p-value, or None. lifelines' own test takes no strata."""
    table = pd.DataFrame(
        {
            "time": np.asarray(time),
            "events": np.asarray(event, int),
            "group": np.asarray(in_group, int),
            "all": 1,
        }
    )
    table["stratum"] = 0 if strata is None else np.asarray(strata)
    table["group_events"] = table["events"] * table["group"]
    moments = table.groupby(["stratum", "time"]).sum()[::-1]
    at_risk = moments[["all", "group"]].groupby("stratum").cumsum()
    share, events, everyone = at_risk["group"] / at_risk["all"], moments["events"], at_risk["all"]
    excess = (moments["group_events"] - events * share).sum()
    variance = (
        events * share * (1 - share) * (everyone - events) / (everyone - 1).clip(lower=1)
    ).sum()
    return float(special.chdtrc(1, excess**2 / variance)) if variance > 0 else None
