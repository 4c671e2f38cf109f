"""A table of scores joined to outcomes and covariates: what the statistics are made from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from wsi_cohort.identifiers import patient_key
from wsi_cohort.outcomes.covariates import merge_stage, per_patient, resolve
from wsi_cohort.outcomes.events import ENDPOINTS
from wsi_cohort.outcomes.layouts import patient_column
from wsi_cohort.outcomes.reader import OutcomeColumns, Outcomes, read_outcomes
from wsi_cohort.stats.cox import EVENTS_A_TERM
from wsi_cohort.tables import column_key, find_column, read_table
from wsi_core import InputError

_OUR_RISKS = ("risk", "risk_z")


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredCohort:
    patients: pd.DataFrame
    """`patient`, `time`, `event` and `score`; `other`, `fold`, `stratum` and `group` if any."""
    covariates: pd.DataFrame
    outcomes: Outcomes
    left_out: list[dict[str, str]]
    """`patient` and `reason`."""
    merged_stages: bool = False


def read_scores(
    path: str | Path,
    score: str,
    *,
    clinical: str | Path | None = None,
    columns: OutcomeColumns | None = None,
    compare: str | None = None,
    adjust: str | Sequence[str] = (),
    strata: str | None = None,
    merge_stages: bool = False,
) -> ScoredCohort:
    """Outcomes come from `clinical`, or else from the table itself. Columns may be in either.

    Sub-stages are also merged where there are too few events for them.
    """
    adjust = [adjust] if isinstance(adjust, str) else adjust
    outcomes = read_outcomes(clinical or path, columns)
    if clinical and column_key(score) in _OUR_RISKS:
        outcomes = _as_trained(path, outcomes, columns or OutcomeColumns())
    tables = [(outcomes.rows, outcomes.layout.patient)]
    left_out = excluded_patients(outcomes)
    if clinical:
        own = read_table(path, lambda names: bool(find_column(names, score) and len(names) > 1))
        patient = outcomes.layout.patient
        # The clinical table's own column, if both have it; "patient" in tables of ours.
        if not (own.has(patient) and columns and columns.patient):
            patient = patient_column(list(own.cells.columns)) or patient
        tables.insert(0, (own, patient))
        names = {patient_key(name): name for name in own.text(patient) if name}
        left_out = [row for row in left_out if patient_key(row["patient"]) in names]
        left_out += unmatched(names, outcomes, "a score")

    def column(name: str) -> pd.Series:
        found = [
            per_patient(table, patient, own, merge_stages=merge_stages).reindex(
                outcomes.patients.index
            )
            for table, patient in tables
            if (own := resolve(table, name))
        ]
        if not found:
            raise InputError(path, f"it has no column {name!r}", tables[-1][0].list_columns())
        return next((values for values in found if values.notna().any()), found[0])

    patients, scores = outcomes.patients.copy(), tables[0][0]
    needed = {
        "score": score,
        "other": compare,
        "stratum": strata,
        "fold": scores.has("fold") and "fold",
    }
    keep = (
        pd.Series(True, patients.index) if not clinical else patients.index.to_series().isin(names)
    )
    for role, name in needed.items():
        if name:
            patients[role] = column(name)
            if role in ("score", "other") and not pd.api.types.is_numeric_dtype(patients[role]):
                words = patients[role][
                    pd.to_numeric(patients[role], errors="coerce").isna()
                ].dropna()
                cause = f"{name!r} holds text, such as {next(iter(words), '')!r}"
                raise InputError(path, cause, "Name a column of plain numbers.")
            lacking = keep & patients[role].isna()
            left_out += [
                {"patient": p, "reason": f"has no {name}, or several"}
                for p in patients["patient"][lacking]
            ]
            keep &= ~lacking
    if column_key(score) in _OUR_RISKS and all(map(scores.has, (*_OUR_RISKS, "risk_group"))):
        patients["group"] = column("risk_group").astype(object).str.casefold()
    uses_risk = any(column_key(name) in _OUR_RISKS for name in (score, compare or "", *adjust))
    if uses_risk and scores.has("in_training"):
        seen = keep & column("in_training").astype(str).str.casefold().isin(("true", "1", "1.0"))
        left_out += [
            {"patient": p, "reason": "trained the model"} for p in patients["patient"][seen]
        ]
        keep &= ~seen
    if not keep.any():
        cause = f"no patient is left who has an outcome and {score!r}"
        first = left_out[-1]
        raise InputError(path, cause, f"For example, {first['patient']} {first['reason']}.")
    covariates = pd.DataFrame({name: column(name) for name in adjust}, patients.index)
    patients, covariates = patients[keep], covariates[keep]
    merged = _with_fewer_stages(covariates, patients["event"].sum())
    return ScoredCohort(
        patients=patients,
        covariates=merged,
        outcomes=outcomes,
        left_out=left_out,
        merged_stages=merge_stages or merged is not covariates,
    )


def _as_trained(path: str | Path, outcomes: Outcomes, columns: OutcomeColumns) -> Outcomes:
    """Held-out risks carry their outcomes, which show the endpoint if the user names none."""
    if columns.endpoint or columns.time or columns.event or not outcomes.endpoint:
        return outcomes
    try:
        trained = read_outcomes(path).patients[["time", "event"]]
    except InputError:
        return outcomes
    for endpoint in (None, *ENDPOINTS):
        with suppress(InputError):
            named = replace(columns, endpoint=endpoint)
            other = read_outcomes(outcomes.rows.path, named) if endpoint else outcomes
            gaps = (other.patients[["time", "event"]] - trained).dropna().abs()
            if len(gaps) and gaps.max(axis=None) < 1e-3:
                return other
    return outcomes


def _with_fewer_stages(covariates: pd.DataFrame, events: int) -> pd.DataFrame:
    categories = covariates.select_dtypes(exclude="number")
    terms = 1 + covariates.shape[1] + (categories.nunique() - 2).sum()
    merged = {}
    for name, values in categories.items() if events < EVENTS_A_TERM * terms else ():
        own = values.map(merge_stage, na_action="ignore")
        # T1a and the like are not stages from I to IV.
        is_stage = "stage" in name.casefold() and own.count() >= 0.9 * values.count()
        if is_stage and own.nunique() < values.nunique():
            merged[name] = own
    return covariates.assign(**merged) if merged else covariates


def excluded_patients(outcomes: Outcomes) -> list[dict[str, str]]:
    """Patients whom the outcome table gives no usable row, each with the first row's reason."""
    rows = outcomes.excluded.drop_duplicates("patient")
    rows = rows[~rows["patient"].map(patient_key).isin(outcomes.patients.index)]
    return [
        {"patient": row.patient, "reason": f"row {row.row}: {row.reason}"}
        for row in rows.itertuples()
    ]


def unmatched(names: dict[str, str], outcomes: Outcomes, what: str) -> list[dict[str, str]]:
    """Who matched nothing, on either side. `names` are by `patient_key`, and have `what`."""
    listed = {*outcomes.patients.index, *outcomes.excluded["patient"].map(patient_key)}
    if not names.keys() & listed:
        raise InputError(
            outcomes.rows.path,
            f"none of its patients (such as {outcomes.patients['patient'].iloc[0]!r}) is among "
            f"those with {what} (such as {next(iter(names.values()), '')!r})",
            "Spell them alike; a slide table's patient column does that for slides.",
        )
    theirs = outcomes.patients["patient"][~outcomes.patients.index.isin(names)]
    return [
        *(
            {"patient": name, "reason": f"has {what} but no outcome"}
            for key, name in names.items()
            if key not in listed
        ),
        *({"patient": name, "reason": f"has an outcome but not {what}"} for name in theirs),
    ]
