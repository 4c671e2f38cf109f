"""An analysis of a score against outcome, as parts of a report and as JSON."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from wsi_cli.reports.page import Picture, Section
from wsi_cli.reports.survival_charts import forest_plot, survival_curves
from wsi_cohort import Analysis, Estimate, kaplan_meier
from wsi_cohort.stats.analysis import Adjusted
from wsi_cohort.stats.cox import Term
from wsi_cohort.stats.methods import describe_grouping


def _measure(name: str, estimate: Estimate) -> dict[str, Any]:
    note = "" if estimate.value is not None else "not estimable"
    return {
        "measure": name,
        "value": estimate.value,
        "lower_95": estimate.lower,
        "upper_95": estimate.upper,
        "note": note,
    }


def _time(time: float, unit: str) -> str:
    return f"{time:g} {unit.removesuffix('s') if time == 1 else unit}".strip()


def _term(term: Term) -> dict[str, Any]:
    ratio, note = term.hazard_ratio, term.note and f"not estimable: {term.note}"
    if term.proportional_p is not None and term.proportional_p < 0.05:
        note = "the ratio seems to change over time"
    row = {
        "term": term.name,
        "hazard_ratio": ratio.value,
        "lower_95": ratio.lower,
        "upper_95": ratio.upper,
    }
    return row | {"p": ratio.p, "proportional_hazards_p": term.proportional_p, "note": note}


def analysis_values(analysis: Analysis) -> dict[str, Any]:
    """Always the same keys; None is what was not asked for or cannot be estimated."""
    adjusted = analysis.adjusted
    estimates = {
        "c_index": analysis.harrell,
        "uno_c_index": analysis.uno,
        "compared_c_index": analysis.other,
        "c_index_difference": analysis.difference,
        "hazard_ratio_per_sd": analysis.per_sd.hazard_ratio,
        "hazard_ratio_high_vs_low": analysis.high_vs_low.hazard_ratio,
        "adjusted_hazard_ratio_per_sd": adjusted.fit.terms[0].hazard_ratio
        if adjusted
        else Estimate(),
        "added_c_index": adjusted.c_added if adjusted else Estimate(),
    }
    values: dict[str, Any] = {
        "patients": len(analysis.patients),
        "events": int(analysis.patients["event"].sum()),
    }
    for name, estimate in estimates.items():
        interval = None if estimate.lower is None else [estimate.lower, estimate.upper]
        values |= {name: estimate.value, f"{name}_interval": interval}
    return values | {
        "hazard_ratio_p": analysis.per_sd.hazard_ratio.p,
        "proportional_hazards_p": analysis.per_sd.proportional_p,
        "log_rank_p": analysis.log_rank_p,
        "auc": [{"time": time, **asdict(estimate)} for time, estimate in analysis.auc.items()],
        "adjusted_patients": adjusted and adjusted.fit.patients,
        "adjusted_terms": list(map(_term, adjusted.fit.terms)) if adjusted else [],
    }


def curve_table(analysis: Analysis) -> pd.DataFrame:
    groups = analysis.patients.groupby("group")
    return pd.concat(
        kaplan_meier(own["time"], own["event"]).assign(group=name) for name, own in groups
    )


def analysis_sections(
    analysis: Analysis, endpoint: str | None, other_name: str | None = None
) -> list[Section]:
    horizons, unit = analysis.settings.horizons, analysis.settings.unit or ""
    measures = [_measure("Harrell's C-index", analysis.harrell)]
    measures += (
        [_measure(f"Uno's C-index to {_time(max(horizons), unit)}", analysis.uno)]
        if horizons
        else []
    )
    measures += [_measure(f"AUC at {_time(time, unit)}", auc) for time, auc in analysis.auc.items()]
    if other_name:
        measures.append(_measure(f"Harrell's C-index of {other_name}", analysis.other))
        measures.append(_measure(f"Difference from {other_name}", analysis.difference))
    curves = Picture(
        survival_curves(analysis, endpoint),
        f"Patients are split {describe_grouping(analysis)}.",
        "kaplan-meier",
    )
    direction = "0.5 is chance. Above it, higher scores have earlier events; below it, later ones."
    ratios = [_term(analysis.per_sd), _term(analysis.high_vs_low)]
    return [
        Section("Survival by score", pictures=[curves], wide=True),
        Section("Discrimination", direction, measures, name="discrimination"),
        Section(
            "Hazard ratios",
            "Without adjustment. Above 1, a higher score means more hazard.",
            ratios,
            name="hazard-ratios",
        ),
        *(_adjusted_sections(analysis.adjusted) if analysis.adjusted else ()),
    ]


def _adjusted_sections(adjusted: Adjusted) -> list[Section]:
    lacking = ", ".join(f"{count} lack {name}" for name, count in adjusted.missing.items() if count)
    who = f"One model of all the terms, on {adjusted.fit.patients:,} patients with "
    who += f"{adjusted.fit.events:,} events."
    who += f" Left out: {lacking}." if lacking else ""
    forest = Picture(forest_plot(adjusted.fit.terms), "Numeric covariates are per unit.", "forest")
    added = [
        _measure("C-index of the covariates", adjusted.c_covariates) | {"p": None},
        _measure("C-index with the score", adjusted.c_with_score) | {"p": None},
        _measure("Added by the score", adjusted.c_added) | {"p": adjusted.c_added.p},
    ]
    apparent = (
        "Both are scored on the patients that they were fitted to, which flatters them. p is of "
        "the likelihood-ratio test, which can show a gain that the C-index is too blunt to."
    )
    return [
        Section(
            "Adjusted hazard ratios",
            who,
            list(map(_term, adjusted.fit.terms)),
            [forest],
            name="adjusted",
            wide=True,
        ),
        Section("What the score adds", apparent, added, name="added-value"),
    ]
