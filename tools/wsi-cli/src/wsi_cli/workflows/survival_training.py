"""`train-survival`: cross-validate CARMIL, and keep a model for new cohorts."""

from pathlib import Path
from typing import Any

import pandas as pd

from carmil import SurvivalSettings, cross_validate, mil_builder, mil_key, mil_label
from wsi_cli.reports.page import Section
from wsi_cli.reports.survival_sections import analysis_sections, analysis_values, curve_table
from wsi_cli.workflows import results
from wsi_cli.workflows.left_out import left_out_section
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.survival_cohort import (
    SurvivalCohort,
    allow_own_models,
    gather_cohort,
    survival_settings,
)
from wsi_cohort import (
    AnalysisSettings,
    OutcomeColumns,
    Result,
    RunFolder,
    Sources,
    analyse,
    c_index,
    patient_folds,
)
from wsi_cohort.stats.baselines import site_alone, value_alone
from wsi_cohort.stats.methods import methods_paragraph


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
    settings = survival_settings(config, **{"seed": run.seed} | changes)
    settings = settings.model_copy(update={"mil": mil_key(settings.mil)})
    allow_own_models([settings.mil])
    if getattr(mil_builder(settings.mil), "uses_layouts", False):
        # The paper's baselines are the alternatives to CAR, so they have none unless asked.
        settings = settings.model_copy(
            update={"car": settings.car and "car" in settings.model_fields_set}
        )
    cohort = gather_cohort(
        features,
        out,
        settings,
        clinical=clinical,
        columns=columns,
        splits=splits,
        all_slides=all_slides,
        features_encoder=features_encoder,
        features_mpp=features_mpp,
        run=run,
    )
    table, folds, unit = cohort.table, cohort.folds, cohort.outcomes.layout.unit
    with RunFolder(
        out, "train-survival", cohort.stored, overwrite=run.overwrite, shard=run.shard
    ) as folder:
        validation = cross_validate(
            cohort.patients,
            folds.outer,
            cohort.source,
            settings,
            folder,
            inner=folds.inner,
            time_unit=unit,
            endpoint=cohort.outcomes.endpoint,
            device=run.device,
            executor=run.fit_executor,
            progress=run.progress,
        )
        staging = folder.new_staging()
        validation.model.save(staging)
        folder.commit("model", "model", "", Result(), staging)

        predictions = validation.predictions.set_axis(table.index).join(table[["site", "slides"]])
        name = results.label_if_synthetic("Held-out risk", table["patient"])
        analysis = analyse(
            predictions.rename(columns={"risk": "score", "risk_group": "group"}),
            AnalysisSettings(score_name=name, unit=unit, seed=settings.seed),
        )
        per_fold, baselines = _per_fold(predictions), _baselines(cohort, settings.seed)
        search = validation.search if settings.protocol == "paper" else []
        methods = f"{cohort.methods(settings, _model(settings))} {methods_paragraph(analysis)}"
        values = analysis_values(analysis) | {
            "model": mil_label(settings.mil, settings.car),
            "protocol": settings.protocol,
            "folds": per_fold,
            "folds_by": folds.kind,
            "grid": search,
            "left_out": cohort.left_out,
        }
        bar = "What can be scored with no model. A model should do clearly better."
        inner = "Each C-index is the mean over a fold's inner folds and repeats. It is no test."
        return results.finish(
            folder,
            "Survival from tile features",
            values=values | {row["baseline"]: row["c_index"] for row in baselines},
            facts={"Held-out C-index": str(analysis.harrell), "Model": values["model"]}
            | cohort.facts,
            slides=cohort.slide_rows,
            tables={
                "predictions.csv": predictions,
                "splits.csv": folds.table(table["patient"].tolist()),
                "kaplan-meier.csv": curve_table(analysis),
            },
            texts={"methods.txt": methods + "\n"},
            sections=[
                *analysis_sections(analysis, cohort.outcomes.endpoint),
                Section("Folds", folds.reason, per_fold, name="folds"),
                Section("The grid", inner * bool(search), search, name="grid"),
                Section("Baselines", bar, baselines, name="baselines"),
                Section("Methods", methods),
                left_out_section(cohort.left_out),
            ],
            notice=results.synthetic_notice(table["patient"]),
        )


def _per_fold(predictions: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"fold": int(fold), "patients": len(part), "events": int(part["event"].sum())}
        | {"c_index": c_index(part["time"], part["event"], part["risk"])}
        for fold, part in predictions.groupby("fold")
    ]


def _baselines(cohort: SurvivalCohort, seed: int) -> list[dict[str, Any]]:
    table, outer = cohort.table, cohort.folds.outer
    ordinary = patient_folds(table["event"], int(outer.max()), seed)
    no_sites = "no site is known" * bool(table["site"].isna().all())
    return [
        {"baseline": name, "c_index": value, "note": note}
        for name, value, note in (
            ("site_alone", site_alone(table, outer), no_sites or "on these folds"),
            (
                "site_alone_ordinary_folds",
                site_alone(table, ordinary),
                no_sites or "on folds that share sites",
            ),
            (
                "tissue_area_alone",
                value_alone(table, table["tiles"].tolist(), outer),
                "as the number of tiles",
            ),
        )
    ]


def _model(settings: SurvivalSettings) -> str:
    k = "k" if settings.grid.k else settings.k
    context = (
        f" behind a spatial encoder on each slide's {k}-nearest-neighbour graph, with "
        f"context-aware regularization (β = {settings.beta:g})"
    )
    if settings.car_columns:
        context += f" estimated from {settings.car_columns} random columns"
    return f"The model was {mil_label(settings.mil)}{context * settings.car}."
