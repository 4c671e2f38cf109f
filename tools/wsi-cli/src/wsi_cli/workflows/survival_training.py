"""`train-survival`: cross-validate CARMIL, and keep a model for new cohorts."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from carmil import FeatureSource, Patient, SurvivalSettings, cross_validate, mil_builder
from wsi_cli.reports.page import Section
from wsi_cli.reports.survival_sections import analysis_sections, analysis_values, curve_table
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_sources import Survey, find_bags, survey_bags
from wsi_cli.workflows.cohort_summary import tell_understood
from wsi_cli.workflows.options import DEFAULT_RUN, Run, read_settings
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.survival_statistics import tell_left_out
from wsi_cohort import (
    AnalysisSettings,
    Folds,
    OutcomeColumns,
    Result,
    RunFolder,
    SlideEntry,
    Sources,
    analyse,
    c_index,
    make_folds,
    patient_folds,
    patient_key,
    read_folds,
    read_outcomes,
)
from wsi_cohort.scored import excluded_patients, unmatched
from wsi_cohort.stats.baselines import site_alone, value_alone
from wsi_cohort.stats.methods import methods_paragraph

_log = logging.getLogger(__name__)


def train_survival(
    features: Sources,
    out: str | Path,
    *,
    clinical: str | Path,
    columns: OutcomeColumns | None = None,
    splits: str | Path | None = None,
    all_slides: bool = False,
    config: str | Path | None = None,
    features_encoder: str | None = None,
    features_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
    **changes: Any,
) -> Summary:
    """Further keywords are those of `carmil.SurvivalSettings`, and beat the `config` file.

    `splits` is a table of the user's own folds. `all_slides` keeps normal and frozen TCGA slides.
    """
    columns = columns or OutcomeColumns()
    settings = read_settings(SurvivalSettings, {}, config, **{"seed": run.seed} | changes)
    mil_builder(settings.mil)
    outcomes = read_outcomes(clinical, columns)
    understood = tell_understood(outcomes)
    survey = survey_bags(
        find_bags(features, out),
        lambda _, bag: (
            FeatureSource.of(bag).declared(features_encoder, features_mpp),
            bag.grid.total_tiles,
        ),
        run.progress,
    )
    if any(entry.split for entry in survey.entries):
        _log.warning(
            "The table's split column is for train-tls. Give your own folds with --splits."
        )
    unused = results.slides_not_used(survey.entries, all_slides)
    slides = survey.by_patient(without=unused)
    names = {patient_key(name): name for name in slides}
    left_out = [row for row in excluded_patients(outcomes) if patient_key(row["patient"]) in names]
    left_out += unmatched(names, outcomes, "features")
    tell_left_out(left_out)

    cohort = outcomes.patients[outcomes.patients.index.isin(names)].sort_index()
    cohort = cohort.assign(patient=cohort.index.map(names))
    own = [slides[name] for name in cohort["patient"]]
    cohort = cohort.assign(site=[entries[0].site for entries in own], slides=list(map(len, own)))
    if splits:
        folds = read_folds(splits, cohort, settings.seed)
    else:
        folds = make_folds(
            cohort["event"], cohort["site"], settings.folds, settings.seed, settings.folds_by
        )
    _log.info("%s", folds.reason)
    source = _common_source(survey, [entry for entries in own for entry in entries])
    patients = [
        Patient(row.patient, tuple(entry.path for entry in entries), row.time, bool(row.event))
        for row, entries in zip(cohort.itertuples(), own, strict=True)
    ]
    tiles = [sum(survey.described[entry.slide][1] for entry in entries) for entries in own]

    stored = (
        settings.model_dump()
        | vars(columns)
        | {"all_slides": all_slides, "own_folds": bool(splits)}
    )
    with RunFolder(out, "train-survival", stored, overwrite=run.overwrite) as folder:
        validation = cross_validate(
            patients,
            folds.outer,
            source,
            settings,
            folder,
            device=run.device,
            progress=run.progress,
        )
        staging = folder.new_staging()
        validation.model.save(staging)
        folder.commit("model", "model", "", Result(), staging)

        predictions = validation.predictions.set_axis(cohort.index).join(cohort[["site", "slides"]])
        scored = predictions.rename(columns={"risk": "score", "risk_group": "group"})
        analysis = analyse(
            scored,
            AnalysisSettings(
                score_name=results.label_if_synthetic("Held-out risk", slides),
                unit=outcomes.layout.unit,
                seed=settings.seed,
            ),
        )
        per_fold, baselines = (
            _per_fold(predictions),
            _baselines(cohort, tiles, folds, settings.seed),
        )
        methods = (
            f"{understood} {_model_methods(settings, source, folds)} {methods_paragraph(analysis)}"
        )
        values = analysis_values(analysis) | {
            "folds": per_fold,
            "folds_by": folds.kind,
            "left_out": left_out,
        }
        bar = "What can be scored with no model. A model should do clearly better."
        return results.finish(
            folder,
            "Survival from tile features",
            values=values | {row["baseline"]: row["c_index"] for row in baselines},
            facts={
                "Held-out C-index": str(analysis.harrell),
                "Cohort": f"{values['events']} events of {len(patients)} patients",
                "Model": ("CAR" if settings.car else "") + settings.mil.upper(),
                "Folds": {"site": "whole sites", "patient": "by patient", "given": "your own"}[
                    folds.kind
                ],
            },
            slides=results.slide_rows(survey.entries, survey.results, (), unused),
            tables={
                "predictions.csv": predictions,
                "splits.csv": folds.table(cohort["patient"].tolist()),
                "kaplan-meier.csv": curve_table(analysis),
            },
            texts={"methods.txt": methods + "\n"},
            sections=[
                *analysis_sections(analysis),
                Section("Folds", folds.reason, per_fold, name="folds"),
                Section("Baselines", bar, baselines, name="baselines"),
                Section("Methods", methods),
                Section("Left out", rows=left_out, name="left-out"),
            ],
            notice=results.synthetic_notice(slides),
        )


def _common_source(
    survey: Survey[tuple[FeatureSource, int]], used: list[SlideEntry]
) -> FeatureSource:
    """The fullest description of the features, which every other must agree with."""
    sources = {entry.path: survey.described[entry.slide][0] for entry in used}
    first = max(sources, key=lambda path: sources[path].weights_sha256 is not None)
    for path, source in sources.items():
        sources[first].require(source, path, str(first))
    return sources[first]


def _per_fold(predictions: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"fold": int(fold), "patients": len(part), "events": int(part["event"].sum())}
        | {"c_index": c_index(part["time"], part["event"], part["risk"])}
        for fold, part in predictions.groupby("fold")
    ]


def _baselines(
    cohort: pd.DataFrame, tiles: list[int], folds: Folds, seed: int
) -> list[dict[str, Any]]:
    ordinary = patient_folds(cohort["event"], int(folds.outer.max()), seed)
    no_sites = "no site is known" * bool(cohort["site"].isna().all())
    return [
        {"baseline": name, "c_index": value, "note": note}
        for name, value, note in (
            ("site_alone", site_alone(cohort, folds.outer), no_sites or "on these folds"),
            (
                "site_alone_ordinary_folds",
                site_alone(cohort, ordinary),
                no_sites or "on folds that share sites",
            ),
            (
                "tissue_area_alone",
                value_alone(cohort, tiles, folds.outer),
                "as the number of tiles",
            ),
        )
    ]


def _model_methods(settings: SurvivalSettings, source: FeatureSource, folds: Folds) -> str:
    context = (
        f" behind a spatial encoder on each slide's {settings.k}-nearest-neighbour graph, with "
        f"context-aware regularization (β = {settings.beta:g})"
    )
    return (
        f"Tiles were described by {source}. The model was {settings.mil.upper()}"
        f"{context if settings.car else ''}. It was trained with the Cox loss for "
        f"{settings.epochs} epochs (Adam, learning rate {settings.learning_rate:g}) on up to "
        f"{settings.tiles:,} random tiles of each slide. {folds.reason} Nothing was selected on a "
        "held-out fold."
    )
