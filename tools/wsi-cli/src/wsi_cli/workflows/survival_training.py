"""`train-survival`: cross-validate CARMIL, and keep a model for new cohorts."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from carmil import FeatureSource, Patient, SurvivalSettings, cross_validate, mil_builder
from wsi_cli.reports.charts import survival_curves
from wsi_cli.reports.page import Picture, Section
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_sources import find_bags, survey_bags
from wsi_cli.workflows.options import DEFAULT_RUN, Run, read_settings
from wsi_cli.workflows.summary import Summary
from wsi_cohort import (
    OutcomeColumns,
    Outcomes,
    Result,
    RunFolder,
    SlideEntry,
    Sources,
    c_index,
    patient_key,
    read_outcomes,
)
from wsi_core import InputError

_log = logging.getLogger(__name__)


def train_survival(
    features: Sources,
    out: str | Path,
    *,
    clinical: str | Path,
    columns: OutcomeColumns | None = None,
    config: str | Path | None = None,
    features_encoder: str | None = None,
    features_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
    **changes: Any,
) -> Summary:
    """Further keywords are those of `carmil.SurvivalSettings`, and beat the `config` file."""
    columns = columns or OutcomeColumns()
    settings = read_settings(SurvivalSettings, {}, config, **{"seed": run.seed} | changes)
    mil_builder(settings.mil)
    outcomes = read_outcomes(clinical, columns)
    _log.info("%s: %s; %d rows excluded", clinical, outcomes, len(outcomes.excluded))
    survey = survey_bags(
        find_bags(features, out),
        lambda _, bag: FeatureSource.of(bag).declared(features_encoder, features_mpp),
        run.progress,
    )
    slides = survey.by_patient()
    patients, left_out = _join(slides, outcomes, clinical)
    used = [entry for patient in patients for entry in slides[patient.name]]
    # The fullest description is the one that every other must agree with.
    first = max(used, key=lambda entry: survey.described[entry.slide].weights_sha256 is not None)
    source = survey.described[first.slide]
    for entry in used:
        source.require(survey.described[entry.slide], entry.path, str(first.path))

    stored = settings.model_dump() | vars(columns)
    with RunFolder(out, "train-survival", stored, overwrite=run.overwrite) as folder:
        validation = cross_validate(
            patients, source, settings, folder, device=run.device, progress=run.progress
        )
        staging = folder.new_staging()
        validation.model.save(staging)
        folder.commit("model", "model", "", Result(), staging)

        predictions = validation.predictions
        predictions["site"] = [slides[name][0].site for name in predictions["patient"]]
        predictions["slides"] = [len(slides[name]) for name in predictions["patient"]]
        overall, events = _c_index(predictions), int(predictions["event"].sum())
        folds = [
            {
                "fold": int(fold),
                "patients": len(part),
                "events": int(part["event"].sum()),
                "c_index": _c_index(part),
            }
            for fold, part in predictions.groupby("fold")
        ]
        curves = Picture(
            survival_curves(predictions, columns.time),
            "Held-out patients, split at the median risk of their fold's training patients.",
        )
        rows = results.slide_rows(survey.entries, survey.results, ())
        return results.finish(
            folder,
            "Survival from tile features",
            values={
                "c_index": overall,
                "patients": len(patients),
                "events": events,
                "folds": folds,
                "left_out": left_out,
            },
            facts={
                "Held-out C-index": "not estimable" if overall is None else overall,
                "Cohort": f"{events} events of {len(patients)} patients",
                "Model": ("CAR" if settings.car else "") + settings.mil.upper(),
                "Left out": len(left_out),
            },
            slides=rows,
            tables={"predictions.csv": predictions},
            sections=[
                Section("Survival by predicted risk", pictures=[curves]),
                Section("Folds", "A C-index of 0.5 is chance, and 1 a perfect ranking.", folds),
                Section("Method", _method(settings, source)),
                Section("Left out", rows=left_out),
                Section(
                    "Held-out predictions", rows=results.for_display(predictions.to_dict("records"))
                ),
            ],
            notice=results.synthetic_notice(slides),
        )


def _join(
    slides: dict[str, list[SlideEntry]], outcomes: Outcomes, clinical: str | Path
) -> tuple[list[Patient], list[dict[str, str]]]:
    """The patients who have both features and an outcome, and everyone else with the reason."""
    table = {patient_key(row.patient): row for row in outcomes.patients.itertuples()}
    left_out = [
        {"patient": row.patient, "reason": f"row {row.row}: {row.reason}"}
        for row in outcomes.excluded.itertuples()
    ]
    patients = []
    for name, entries in slides.items():
        if row := table.pop(patient_key(name), None):
            paths = tuple(entry.path for entry in entries)
            patients.append(Patient(name, paths, float(row.time), bool(row.event)))
        else:
            left_out.append({"patient": name, "reason": "has features but no outcome"})
    if not patients:
        raise InputError(
            clinical,
            f"none of its patients (such as {next(iter(table.values())).patient!r}) has features "
            f"(whose patients are such as {next(iter(slides))!r})",
            "Give the features as a table with the columns path and patient, or check --patient.",
        )
    if len(patients) < len(slides) or table:
        counts = len(slides) - len(patients), len(table)
        _log.warning("%d patients have no outcome, and %d have no features.", *counts)
    left_out += [{"patient": row.patient, "reason": "has no features"} for row in table.values()]
    return patients, left_out


def _c_index(predictions: pd.DataFrame) -> float | None:
    return c_index(*(predictions[name] for name in ("time", "event", "risk", "fold")))


def _method(settings: SurvivalSettings, source: FeatureSource) -> str:
    context = (
        f" behind a spatial encoder on each slide's {settings.k}-nearest-neighbour graph, with "
        f"context-aware regularization (β = {settings.beta:g})"
    )
    return (
        f"Tiles were described by {source}. The model was {settings.mil.upper()}"
        f"{context if settings.car else ''}. It was trained with the Cox loss for "
        f"{settings.epochs} epochs (Adam, learning rate {settings.learning_rate:g}) on up to "
        f"{settings.tiles:,} random tiles of each slide. Patients were split into {settings.folds} "
        f"folds, stratified on events (seed {settings.seed}), and nothing was selected on the "
        "held-out fold. Harrell's C-index compares patients only within their fold."
    )
