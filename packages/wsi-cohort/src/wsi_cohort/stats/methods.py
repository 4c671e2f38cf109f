"""The methods paragraph of an analysis, written from what was done."""

from importlib.metadata import version

from wsi_cohort.outcomes.reader import Outcomes
from wsi_cohort.stats.analysis import Analysis


def describe_grouping(analysis: Analysis) -> str:
    score = analysis.patients["score"]
    return {
        "cutoff": f"at the prespecified cut-off of {analysis.settings.cutoff}",
        "training": "at the median risk of the patients who trained their model",
        "median": f"at the median score ({score.median():.4g})",
        "fold median": "at the median score of their fold",
    }[analysis.grouping]


def methods_paragraph(
    analysis: Analysis, *, strata_name: str | None = None, other_name: str | None = None
) -> str:
    patients, settings = analysis.patients, analysis.settings
    unit = f" {settings.unit}" if settings.unit else ""
    within = [
        name for name in ("cross-validation fold" * ("fold" in patients), strata_name) if name
    ]
    sentences = [
        f"The score ({settings.score_name}) was tested against outcome in {len(patients):,} "
        f"patients with {int(patients['event'].sum()):,} events, a higher value being taken as a "
        "higher risk.",
        "Discrimination was measured by Harrell's C-index"
        + (
            f", Uno's C-index up to {max(settings.horizons):g}{unit}, and the cumulative/dynamic "
            f"AUC at {', '.join(f'{t:g}' for t in settings.horizons)}{unit}, the last two weighted "
            "by the inverse Kaplan-Meier probability of censoring."
            if settings.horizons
            else "."
        ),
        f"Their 95% intervals are percentiles of {settings.resamples:,} bootstrap resamples of "
        f"patients (seed {settings.seed}).",
        other_name and f"The difference from {other_name} was taken within each resample.",
        "Hazard ratios come from Cox models with Efron's method for ties and Wald intervals, per "
        f"standard deviation of {'log(1 + score)' if settings.transform else 'the score'}"
        f"{' within each fold' if 'fold' in patients else ''}. Proportional hazards were checked "
        "with scaled Schoenfeld residuals against the rank of time.",
        f"For Kaplan-Meier curves and the log-rank test, patients were split "
        f"{describe_grouping(analysis)}.",
        within
        and f"Patients were compared only within each {' and '.join(within)}, and the Cox "
        "models and the log-rank test were stratified likewise.",
    ]
    if (adjusted := analysis.adjusted) and adjusted.fitted:
        sentences.append(
            f"A multivariable Cox model adjusted for {', '.join(adjusted.fitted)} in "
            f"{adjusted.fit.patients:,} patients ({adjusted.fit.events:,} events); missing values "
            "were not imputed. The C-index that the score adds is the apparent difference between "
            "the models with and without it, tested by their likelihood ratio."
        )
    sentences.append(
        f"We used wsi-cohort {version('wsi-cohort')} and lifelines {version('lifelines')}."
    )
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str) and sentence)


def outcome_sentences(outcomes: Outcomes) -> str:
    """Which outcome was used, and of whom."""
    said = outcomes.understood()
    unit = f" in {said['time_unit']}" if said["time_unit"] else ""
    selection = f", for rows with {said['selection']}" if said["selection"] else ""
    return (
        f"Outcomes came from {outcomes.rows.path.name}{selection}: time was "
        f"{said['time']!r}{unit}, and events had {said['event']}. The table had {outcomes}, "
        f"after excluding {outcomes.excluded_patients} without a usable time and status."
    )
