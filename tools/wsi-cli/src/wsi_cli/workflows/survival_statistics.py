"""`survival-stats`: any score against outcome, as a paper reports it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from wsi_cli.reports.formatting import p_value, plural, sentences
from wsi_cli.reports.page import Section
from wsi_cli.reports.survival_sections import analysis_sections, analysis_values, curve_table
from wsi_cli.workflows import results
from wsi_cli.workflows.cohort_summary import tell_understood
from wsi_cli.workflows.left_out import left_out_section, left_out_sentence, tell_left_out
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.summary import Summary
from wsi_cohort import AnalysisSettings, OutcomeColumns, RunFolder, analyse, read_scores
from wsi_cohort.stats.cox import EVENTS_A_TERM
from wsi_cohort.stats.methods import methods_paragraph
from wsi_core import InputError

_log = logging.getLogger(__name__)


def survival_stats(
    table: str | Path,
    out: str | Path,
    *,
    score: str,
    clinical: str | Path | None = None,
    columns: OutcomeColumns | None = None,
    adjust: str | Sequence[str] = (),
    merge_stages: bool = False,
    compare: str | None = None,
    strata: str | None = None,
    cutoff: float | None = None,
    transform: str | None = None,
    horizons: Sequence[float] = (),
    run: Run = DEFAULT_RUN,
) -> Summary:
    """Outcomes come from `clinical`, or else from `table` itself."""
    if transform and transform.lower() != "log1p":
        raise InputError(f"--transform {transform}", "no such transform", "Use log1p.")
    columns = columns or OutcomeColumns()
    asked = {"compare": compare, "strata": strata}
    cohort = read_scores(
        table,
        score,
        clinical=clinical,
        columns=columns,
        adjust=adjust,
        merge_stages=merge_stages,
        **asked,
    )
    if cutoff is not None and "fold" in cohort.patients and score.casefold() == "risk":
        cause = "each fold's risks have their own scale, so no one cut-off fits them"
        raise InputError("--cutoff", cause, "Use --score risk_z.")
    understood = tell_understood(cohort.outcomes)
    tell_left_out(cohort.left_out)
    settings = AnalysisSettings(
        score_name=results.label_if_synthetic(score, cohort.patients["patient"]),
        transform="log1p" if transform else None,
        cutoff=cutoff,
        horizons=horizons,
        unit=cohort.outcomes.layout.unit,
        seed=run.seed or 0,
    )
    stored: dict[str, object] = {
        "table": Path(table).resolve(),
        "clinical": clinical and Path(clinical).resolve(),
    }
    stored |= {
        "adjust": adjust,
        "merge_stages": merge_stages,
        **asked,
        **vars(columns),
        **vars(settings),
    }
    analysis = analyse(cohort.patients, settings, cohort.covariates)
    values = analysis_values(analysis)
    merged = "Sub-stages were merged into I to IV." * cohort.merged_stages
    if merged and not merge_stages:
        _log.info("%s There are too few events for each.", merged)
    methods = sentences(
        understood,
        left_out_sentence(cohort.left_out),
        merged,
        methods_paragraph(analysis, strata_name=strata, other_name=compare),
    )
    for term in analysis.adjusted.fit.terms if analysis.adjusted else ():
        if term.note:
            _log.warning("%s is not estimable: %s.", term.name, term.note)
    facts = {
        "Cohort": f"{values['events']} events of {values['patients']} patients",
        "C-index": str(analysis.harrell),
        "Hazard ratio per SD": str(analysis.per_sd.hazard_ratio),
        "Log-rank": p_value(analysis.log_rank_p),
    }
    doubt = ""
    if fit := analysis.adjusted and analysis.adjusted.fit:
        name = "Adjusted hazard ratio per SD" + " (unreliable)" * fit.is_overfitted
        facts[name] = str(fit.terms[0].hazard_ratio)
        doubt = fit.is_overfitted * (
            f"The adjusted model has {fit.parameters} terms for {plural(fit.events, 'event')}, and "
            f"each needs {EVENTS_A_TERM}. Its ratios are likely to be too far from 1: adjust for "
            "less."
        )
    with RunFolder(out, "survival-stats", stored, overwrite=run.overwrite) as folder:
        return results.finish(
            folder,
            f"Outcome by {score}",
            values=values
            | {"excluded": len(cohort.left_out), "left_out": cohort.left_out, "methods": methods},
            facts=facts,
            tables={"kaplan-meier.csv": curve_table(analysis)},
            texts={"methods.txt": methods + "\n"},
            sections=[
                *analysis_sections(analysis, cohort.outcomes.endpoint, compare),
                Section("Methods", methods),
                left_out_section(cohort.left_out),
            ],
            notice=sentences(results.synthetic_notice(cohort.patients["patient"]), doubt),
        )
