"""Everything that a paper reports of one score against outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from wsi_cohort.stats.bootstrap import RESAMPLES, Estimate, Statistic, bootstrap
from wsi_cohort.stats.concordance import Ranking
from wsi_cohort.stats.cox import CoxFit, Term, encode, fit_cox
from wsi_cohort.stats.curves import log_rank
from wsi_core import InputError

YEAR = {"days": 365, "months": 12, "years": 1}
_MIN_AT_RISK = 0.1


@dataclass(frozen=True, kw_only=True)
class AnalysisSettings:
    score_name: str = "score"
    transform: Literal["log1p"] | None = None
    """Applied before the Cox models. It changes no ranking."""
    cutoff: float | None = None
    """A threshold that was fixed beforehand, on the score's own scale."""
    horizons: Sequence[float] = ()
    """Times for the AUC. Uno's C stops at the last."""
    unit: str | None = None
    resamples: int = RESAMPLES
    seed: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Adjusted:
    """The Cox model with covariates, on the patients who have them all."""

    fit: CoxFit
    fitted: list[str]
    """The covariates that could be estimated."""
    missing: dict[str, int]
    """For each covariate, the patients who lack it."""
    c_covariates: Estimate
    c_with_score: Estimate
    c_added: Estimate
    """With the p-value of the likelihood-ratio test."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Analysis:
    patients: pd.DataFrame
    """As they were given, with `group` (`low` or `high`)."""
    settings: AnalysisSettings
    """With the horizons that were used."""
    harrell: Estimate
    uno: Estimate
    auc: dict[float, Estimate]
    other: Estimate
    difference: Estimate
    """Harrell's C of `other`, and the score's less that, on the same resamples."""
    per_sd: Term
    grouping: Literal["cutoff", "training", "median", "fold median"]
    log_rank_p: float | None
    high_vs_low: Term
    adjusted: Adjusted | None


def analyse(
    patients: pd.DataFrame, settings: AnalysisSettings, covariates: pd.DataFrame | None = None
) -> Analysis:
    """`patients` has `time`, `event` and `score`, and may have `other`, `fold`, `stratum`, `group`.

    Patients are compared only within their fold and stratum. What cannot be estimated is None.
    """
    patients = patients.sort_index()  # So that resamples do not depend on the order of the rows.
    within = [patients[name].astype(str) for name in ("fold", "stratum") if name in patients]
    strata = patients.groupby(within).ngroup() if within else pd.Series(0, patients.index)
    outcomes = patients[["time", "event"]].assign(strata=strata)
    settings = replace(
        settings, horizons=sorted(settings.horizons) or _default_horizons(patients, settings.unit)
    )
    interval = partial(_interval, len(patients), settings)
    ranking = _ranking(outcomes, patients["score"])
    other = _ranking(outcomes, patients["other"]) if "other" in patients else None

    per_sd = _standardised(patients, settings).to_frame(f"{settings.score_name}, per SD")
    grouping, is_high = _groups(patients, settings.cutoff)
    return Analysis(
        patients=patients.assign(group=np.where(is_high, "high", "low")),
        settings=settings,
        harrell=interval(ranking.harrell),
        uno=interval(partial(ranking.uno, horizon=max(settings.horizons, default=np.inf))),
        auc={time: interval(partial(ranking.auc, horizon=time)) for time in settings.horizons},
        other=interval(other.harrell) if other else Estimate(),
        difference=interval(lambda w: ranking.harrell(w) - other.harrell(w))
        if other
        else Estimate(),
        per_sd=fit_cox(outcomes, per_sd).terms[0],
        grouping=grouping,
        log_rank_p=log_rank(outcomes["time"], outcomes["event"], is_high, strata),
        high_vs_low=fit_cox(outcomes, is_high.astype(float).to_frame("high vs low")).terms[0],
        adjusted=None
        if covariates is None or not covariates.shape[1]
        else _adjust(outcomes, per_sd, covariates.loc[patients.index], settings),
    )


def _interval(patients: int, settings: AnalysisSettings, statistic: Statistic) -> Estimate:
    return bootstrap(statistic, patients, settings.resamples, settings.seed)


def _ranking(outcomes: pd.DataFrame, score: pd.Series) -> Ranking:
    return Ranking(outcomes["time"], outcomes["event"], score, outcomes["strata"])


def _default_horizons(patients: pd.DataFrame, unit: str | None) -> list[float]:
    """1, 3 and 5 years, while a tenth is still followed; or else the quartiles of event times."""
    events = patients["time"][patients["event"] == 1]
    if events.empty:
        return []
    years = [float(count * YEAR[unit]) for count in (1, 3, 5)] if unit in YEAR else []
    usable = [
        t for t in years if events.min() <= t and (patients["time"] > t).mean() >= _MIN_AT_RISK
    ]
    return usable or sorted({float(f"{t:.2g}") for t in events.quantile([0.25, 0.5, 0.75])})


def _standardised(patients: pd.DataFrame, settings: AnalysisSettings) -> pd.Series:
    """Within each fold, since each fold's scores have their own scale."""
    score = patients["score"]
    if settings.transform:
        if score.min() <= -1:
            cause = f"it goes down to {score.min():g}, which has no log1p"
            raise InputError(settings.score_name, cause, "Leave out --transform.")
        score = np.log1p(score)
    groups = score.groupby(patients.get("fold", np.zeros(len(score))))
    varies = groups.transform("nunique") > 1
    return ((score - groups.transform("mean")) / groups.transform("std")).where(varies, 0.0)


def _groups(
    patients: pd.DataFrame, cutoff: float | None
) -> tuple[Literal["cutoff", "training", "median", "fold median"], pd.Series]:
    """Who is above the threshold. Outcomes never choose it."""
    score = patients["score"]
    if cutoff is not None:
        return "cutoff", score > cutoff
    if "group" in patients and patients["group"].isin(("low", "high")).all():
        return "training", patients["group"] == "high"
    if "fold" in patients:
        return "fold median", score > score.groupby(patients["fold"]).transform("median")
    return "median", score > score.median()


def _adjust(
    outcomes: pd.DataFrame,
    per_sd: pd.DataFrame,
    covariates: pd.DataFrame,
    settings: AnalysisSettings,
) -> Adjusted:
    empty = [name for name in covariates if covariates[name].isna().all()]
    complete = covariates.drop(columns=empty).dropna()
    design, skipped = encode(complete, outcomes["event"][complete.index])
    skipped += [Term(name, note="no patient has it") for name in empty]
    outcomes = outcomes.loc[design.index]
    # The score comes last, so that it is the one dropped if a covariate repeats it.
    alone, joint = (fit_cox(outcomes, part) for part in (design, design.join(per_sd)))
    estimated = [term.name for term in joint.terms[:-1] if not term.note]
    fitted = [
        name
        for name in covariates
        if any(t == name or t.startswith(f"{name}: ") for t in estimated)
    ]
    score = (
        joint.terms[-1]
        if fitted
        else Term(joint.terms[-1].name, note="nothing is left to adjust for")
    )
    fit = replace(joint, terms=[score, *joint.terms[:-1], *skipped])
    without = with_score = added = Estimate()
    if alone.log_likelihood is not None and joint.log_likelihood is not None:
        interval = partial(_interval, len(outcomes), settings)
        first, second = (_ranking(outcomes, model.linear_predictor) for model in (alone, joint))
        without, with_score = interval(first.harrell), interval(second.harrell)
        gain = 2 * max(0.0, joint.log_likelihood - alone.log_likelihood)
        added = replace(
            interval(lambda w: second.harrell(w) - first.harrell(w)),
            p=float(special.chdtrc(1, gain)),
        )
    missing = {
        name: int(count) for name, count in covariates.drop(columns=empty).isna().sum().items()
    }
    return Adjusted(
        fit=fit,
        fitted=fitted,
        missing=missing,
        c_covariates=without,
        c_with_score=with_score,
        c_added=added,
    )
