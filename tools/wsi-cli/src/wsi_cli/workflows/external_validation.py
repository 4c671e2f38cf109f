"""A model on patients that it never saw: their outcomes, and whether their features are alike."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from carmil import SurvivalConfig
from wsi_cli.reports.formatting import plural, sentences
from wsi_cli.reports.page import Picture, Section
from wsi_cli.reports.survival_charts import calibration_plot
from wsi_cli.reports.survival_sections import analysis_sections, analysis_values, curve_table
from wsi_cli.workflows import results
from wsi_cli.workflows.left_out import left_out_section, left_out_sentence, tell_left_out
from wsi_cli.workflows.survival_cohort import without_outcome
from wsi_cohort import (
    Analysis,
    AnalysisSettings,
    OutcomeColumns,
    Outcomes,
    analyse,
    patient_key,
    read_outcomes,
)
from wsi_cohort.stats.calibration import calibrate
from wsi_cohort.stats.methods import methods_paragraph, outcome_sentences

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Findings:
    """A part of a run's results, as `results.finish` takes them."""

    values: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)


def read_same_endpoint(
    clinical: str | Path, columns: OutcomeColumns | None, config: SurvivalConfig
) -> Outcomes:
    """The endpoint that the model was trained on, unless the user names another."""
    columns = columns or OutcomeColumns()
    outcomes = read_outcomes(clinical, columns)
    if _differs(outcomes, config) and not (columns.endpoint or columns.time or columns.event):
        return read_outcomes(clinical, replace(columns, endpoint=config.endpoint))
    return outcomes


def _differs(outcomes: Outcomes, config: SurvivalConfig) -> bool:
    return len({outcomes.endpoint, config.endpoint} - {None}) > 1


def validate(
    predictions: Sequence[Mapping[str, Any]], outcomes: Outcomes, config: SurvivalConfig, seed: int
) -> Findings:
    scored = {patient_key(row["patient"]): row for row in predictions if row["risk_group"]}
    left_out = (
        without_outcome({k: row["patient"] for k, row in scored.items()}, outcomes, "a risk")
        if scored
        else []
    )
    seen = dict.fromkeys(row["patient"] for row in scored.values() if row["in_training"])
    left_out = [row for row in left_out if row["patient"] not in seen]
    left_out += [{"patient": name, "reason": "trained the model"} for name in seen]
    tell_left_out(left_out)
    new = {key: row for key, row in scored.items() if not row["in_training"]}
    patients = outcomes.patients[outcomes.patients.index.isin(new)]
    omitted = left_out_section(left_out, "Left out of the validation")
    if patients.empty:
        why = "no patient with a risk and an outcome is new to the model"
        _log.warning("There is no external validation: %s.", why)
        values = {"c_index": None, "validated_patients": 0, "left_out": left_out}
        return Findings(values, {"External validation": f"none: {why}"}, [omitted])

    own = pd.DataFrame([new[key] for key in patients.index], patients.index)
    name = results.label_if_synthetic("Predicted risk", [*own["patient"], *config.seen_patients])
    analysis = analyse(
        patients.assign(score=own["risk"], group=own["risk_group"]),
        AnalysisSettings(score_name=name, unit=outcomes.layout.unit, seed=seed),
    )
    values, calibration = analysis_values(analysis), _calibration(analysis, outcomes, config)
    values["validated_patients"] = values.pop("patients")
    methods = sentences(
        outcome_sentences(outcomes),
        left_out_sentence(left_out),
        f"The model was fixed beforehand, on {len(config.seen_patients):,} patients, none of whom "
        "was scored here.",
        methods_paragraph(analysis),
    )
    return Findings(
        values | calibration.values | {"left_out": left_out},
        {
            "External C-index": str(analysis.harrell),
            "Validated on": f"{values['events']} events of {len(patients)} new patients",
        }
        | calibration.facts,
        [
            *analysis_sections(analysis, outcomes.endpoint),
            *calibration.sections,
            Section("Methods", methods),
            omitted,
        ],
        {"kaplan-meier.csv": curve_table(analysis)},
        {"methods.txt": methods + "\n"},
    )


def _calibration(analysis: Analysis, outcomes: Outcomes, config: SurvivalConfig) -> Findings:
    settings = analysis.settings
    curve = config.curve and config.curve.for_times(analysis.patients["time"], settings.unit)
    if curve is None or _differs(outcomes, config):
        why = (
            "the model holds no survival curve; train it again to get one"
            if config.curve is None
            else (
                f"the model was trained on {config.endpoint}, and these outcomes are "
                f"{outcomes.endpoint}"
            )
            if _differs(outcomes, config)
            else "these times seem to be in another unit than the training cohort's. In both "
            "tables, put days, months or years in the name of the --time column"
        )
        _log.warning("Calibration is left out: %s.", why)
        values: dict[str, Any] = {"calibration_slope": None, "calibration": []}
        return Findings(values, sections=[Section("Calibration", f"It is left out: {why}.")])
    found = calibrate(curve, analysis.patients, settings.horizons)
    rows = found.groups.to_dict("records")
    text = (
        "Predicted survival beside Kaplan-Meier's, for everyone (group 0) and for equal groups "
        "by rising risk. Predictions use a Cox curve that was fitted to the training cohort's "
        f"held-out risks. The calibration slope is {found.slope}: 1 is right, and below it the "
        "model overstates the differences between patients."
    )
    if not (settings.unit and curve.unit):
        text += " Both cohorts' times are taken to be in one unit."
    chart = calibration_plot(found.groups, settings.unit, settings.score_name) if rows else None
    pictures = [Picture(chart, "Bars are 95% intervals.", "calibration")] if chart else []
    return Findings(
        {"calibration_slope": found.slope.value, "calibration": rows},
        {"Calibration slope": str(found.slope)},
        [Section("Calibration", text, rows, pictures, name="calibration", wide=True)],
    )


def check_shift(
    summaries: Sequence[Sequence[float]], config: SurvivalConfig
) -> tuple[dict[str, Any], str]:
    """Values for the JSON, and a warning if these patients' features are unlike the model's own."""
    if config.profile is None or not summaries:
        return {"feature_shift": None, "features_shifted": None}, ""
    distance, limit = config.profile.distance(summaries), config.profile.limit(len(summaries))
    odd = sum(config.profile.distance([own]) > config.profile.limit(1) for own in summaries)
    values = {"feature_shift": distance, "features_shifted": distance > limit}
    doubt = "Another scanner, stain or organ can do this, and the risks may then not hold."
    if distance > limit:
        return values, (
            f"The features have shifted from the training cohort's by {distance:.1f} of its "
            f"standard deviations, where chance would give under {limit:.1f}. {doubt}"
        )
    warning = (
        f"The features of {plural(odd, 'patient')} are far from the training cohort's: see "
        f"feature_shift. {doubt}"
    )
    return values, warning * bool(odd)
