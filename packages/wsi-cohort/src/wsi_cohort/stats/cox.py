"""Cox models, on lifelines: hazard ratios, and whether hazards are proportional."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from wsi_cohort.stats.bootstrap import Estimate

MAX_LEVELS = 20
EVENTS_A_TERM = 5
"""With fewer, hazard ratios are biased away from 1."""
# A log hazard ratio this large, for one SD or one category, is a fit that ran away.
_DIVERGED = 10


@dataclass(frozen=True)
class Term:
    name: str
    hazard_ratio: Estimate = field(default_factory=Estimate)
    proportional_p: float | None = None
    """From Schoenfeld residuals against the rank of time: small if the ratio changes."""
    note: str = ""
    """Why it could not be estimated."""


@dataclass(frozen=True, eq=False)
class CoxFit:
    terms: list[Term]
    patients: int
    events: int
    log_likelihood: float | None = None
    linear_predictor: pd.Series | None = None
    parameters: int = 0

    @property
    def is_overfitted(self) -> bool:
        return self.events < EVENTS_A_TERM * self.parameters


def fit_cox(outcomes: pd.DataFrame, design: pd.DataFrame) -> CoxFit:
    """`outcomes` has `time`, `event` and `strata`. A term that cannot be estimated says why."""
    from lifelines import CoxPHFitter  # Takes a second, which tables need not pay.
    from lifelines.exceptions import ConvergenceError
    from lifelines.statistics import proportional_hazard_test

    counts = len(outcomes), int(outcomes["event"].sum())
    notes = (
        _redundant(design, outcomes["strata"]) if counts[1] else dict.fromkeys(design, "no events")
    )
    # Plain names, since the user's can be anything, including those of the outcome columns.
    kept = {name: f"x{index}" for index, name in enumerate(design) if name not in notes}
    if kept:
        table = pd.concat(
            [outcomes[["time", "event", "strata"]], design[list(kept)].rename(columns=kept)], axis=1
        ).reset_index(drop=True)
        stratified = outcomes["strata"].nunique() > 1
        table = table if stratified else table.drop(columns="strata")
        # What lifelines warns of is checked here, and reported by name.
        with warnings.catch_warnings(action="ignore"):
            try:
                fit = CoxPHFitter().fit(
                    table, "time", "event", strata=["strata"] if stratified else None
                )
                tested = proportional_hazard_test(fit, table, time_transform=_rank_of_time).summary[
                    "p"
                ]
            except (ConvergenceError, ValueError, ZeroDivisionError, np.linalg.LinAlgError):
                notes |= dict.fromkeys(kept, "the fit did not converge")
                kept = {}
    if not kept:
        return CoxFit([Term(name, note=notes[name]) for name in design], *counts)

    summary = fit.summary

    def term(name: str) -> Term:
        if name in notes:
            return Term(name, note=notes[name])
        row, spread = (
            summary.loc[kept[name]],
            1 if design[name].nunique() == 2 else design[name].std(),
        )
        if not abs(row["coef"]) * spread < _DIVERGED or not row["se(coef)"] * spread < _DIVERGED:
            return Term(name, note="it separates the outcomes completely")
        ratio = row[["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%", "p"]].tolist()
        if not np.isfinite(ratio).all() or not ratio[1] > 0:
            return Term(name, note="one unit of it is too large a step; rescale it")
        proportional = float(tested[kept[name]])
        return Term(name, Estimate(*ratio), None if np.isnan(proportional) else proportional)

    predictor = design[list(kept)] @ fit.params_[list(kept.values())].to_numpy()
    return CoxFit(
        list(map(term, design)), *counts, float(fit.log_likelihood_), predictor, len(kept)
    )


def _rank_of_time(time: pd.Series, *_: object) -> pd.Series:
    """lifelines' own "rank" counts on through the strata, which is no function of time."""
    return time.rank()


def _redundant(design: pd.DataFrame, strata: pd.Series) -> dict[str, str]:
    """Columns that say nothing beyond the strata and the columns before them."""
    centred = design - design.groupby(strata).transform("mean")
    notes = {}
    kept: list[str] = []
    for name in design:
        column, others = centred[name].to_numpy(), centred[kept].to_numpy()
        share = np.linalg.lstsq(others, column)[0]
        if np.linalg.norm(column) <= 1e-9 * np.linalg.norm(design[name]):
            notes[name] = "it does not vary"
        elif np.linalg.norm(column - others @ share) < 1e-6 * np.linalg.norm(column):
            parts = np.abs(share) * np.linalg.norm(others, axis=0) > 1e-6 * np.linalg.norm(column)
            notes[name] = f"it repeats {', '.join(np.array(kept)[parts])}"
        else:
            kept.append(name)
    return notes


def encode(covariates: pd.DataFrame, event: pd.Series) -> tuple[pd.DataFrame, list[Term]]:
    """Numbers as they are, and categories against their first; and the terms that cannot be had.

    Patients of a category with no event are left out of the rows: its ratio is zero, which is
    the same as their never being at risk.
    """
    numeric = covariates.select_dtypes("number").columns
    skipped, categories = [], []
    for name in covariates.columns.difference(numeric, sort=False):
        if (levels := covariates[name].nunique()) > MAX_LEVELS:
            skipped.append(Term(name, note=f"{levels} categories are too many; use it as strata"))
            continue
        categories.append(name)
        events = event.groupby(covariates[name]).agg(["sum", "size"])
        for level, size in events["size"][events["sum"] == 0].items():
            whom = "its one patient" if size == 1 else f"its {size} patients"
            skipped.append(Term(f"{name}: {level}", note=f"no events among {whom}"))
        covariates = covariates[covariates[name].isin(events.index[events["sum"] > 0])]
    design = covariates[numeric].astype(float)
    for name in categories:
        first, *others = sorted(covariates[name].unique()) or [None]
        if not others:
            skipped.append(Term(name, note="it does not vary"))
        for level in others:
            design[f"{name}: {level} vs {first}"] = (covariates[name] == level).astype(float)
    return design, skipped
