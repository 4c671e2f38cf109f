"""From features and an outcome table to patients in folds, for training and for comparing."""

import logging
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from carmil import FeatureSource, Patient, SurvivalSettings, mil_key
from wsi_cli.reports.formatting import sentences
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_sources import Survey, find_bags, survey_bags
from wsi_cli.workflows.cohort_summary import tell_understood
from wsi_cli.workflows.left_out import left_out_sentence, tell_left_out
from wsi_cli.workflows.options import Run, read_settings
from wsi_cohort import (
    Folds,
    OutcomeColumns,
    Outcomes,
    SlideEntry,
    Sources,
    make_folds,
    patient_key,
    read_folds,
    read_outcomes,
)
from wsi_cohort.scored import excluded_patients, unmatched

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False)
class SurvivalCohort:
    table: pd.DataFrame
    """`patient`, `time`, `event`, `site`, `slides` and `tiles`, in the order of `patients`."""
    patients: list[Patient]
    folds: Folds
    source: FeatureSource
    outcomes: Outcomes
    understood: str
    left_out: list[dict[str, str]]
    slide_rows: list[dict[str, Any]]
    stored: dict[str, Any]
    """The choices that a result depends on, for its folder."""

    @property
    def facts(self) -> dict[str, str]:
        kinds = {"site": "whole sites", "patient": "by patient", "given": "your own"}
        return {
            "Cohort": f"{self.table['event'].sum()} events of {len(self.table)} patients",
            "Folds": kinds[self.folds.kind],
        }

    def methods(self, settings: SurvivalSettings, models: str) -> str:
        """`models` is a sentence that says what was trained."""
        drawn = {"random": "at random", "blocks": "in contiguous blocks"}[settings.sampling]
        grid = "; ".join(
            f"{name.replace('_', ' ')} {' or '.join(map(str, values))}"
            for name, values in settings.grid
            if values
        )
        fixed = [
            text
            for name, text in (
                ("epochs", f"{settings.epochs} epochs"),
                ("learning_rate", f"learning rate {settings.learning_rate:g}"),
            )
            if not getattr(settings.grid, name)
        ]
        folds = int(self.folds.outer.max())
        nested = (
            f"Within each fold's training patients, {settings.repeats} networks were trained for "
            f"each of {folds} inner folds and each setting ({grid or 'there was one'}). The "
            f"{settings.repeats * folds} of the setting with the highest mean inner C-index were "
            "averaged."
        )
        return sentences(
            self.understood,
            results.unused_slides_sentence(self.slide_rows),
            left_out_sentence(self.left_out),
            f"Tiles were described by {self.source}.",
            models,
            f"Training used the Cox loss ({', '.join(['Adam', *fixed])}) on up to "
            f"{settings.tiles:,} tiles of each slide, drawn {drawn}.",
            self.folds.reason,
            settings.protocol == "paper" and nested,
            "Nothing was selected on a held-out fold.",
        )


def survival_settings(config: str | Path | None, **changes: Any) -> SurvivalSettings:
    """An option beats the file, also where the file lists values for it in the grid."""
    settings = read_settings(SurvivalSettings, {}, config, **changes)
    pinned = {name: () for name, _ in settings.grid if changes.get(name) is not None}
    return settings.model_copy(update={"grid": settings.grid.model_copy(update=pinned)})


def allow_own_models(names: Iterable[str | None]) -> None:
    """A `module:Class` that the user names may be in the current folder. A stored name may not."""
    if any(":" in mil_key(name) for name in names if name) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def gather_cohort(
    features: Sources,
    out: str | Path,
    settings: SurvivalSettings,
    *,
    clinical: str | Path,
    columns: OutcomeColumns | None,
    splits: str | Path | None,
    all_slides: bool,
    features_encoder: str | None,
    features_mpp: float | None,
    run: Run,
) -> SurvivalCohort:
    columns = columns or OutcomeColumns()
    outcomes = read_outcomes(clinical, columns)
    understood = tell_understood(outcomes)
    survey = survey_bags(
        find_bags(features, out),
        lambda _, own: (
            FeatureSource.of(own.bag).declared(features_encoder, features_mpp),
            own.bag.grid.total_tiles,
        ),
        run,
    )
    if any(entry.split for entry in survey.entries):
        _log.warning(
            "The table's split column is for train-tls. Give your own folds with --splits."
        )
    unused = results.slides_not_used(survey.entries, all_slides)
    slides = survey.by_patient(without=unused)
    names = {patient_key(name): name for name in slides}
    table = outcomes.patients[outcomes.patients.index.isin(names)].sort_index()
    table = table.assign(patient=table.index.map(names))
    twins = _listed_twice(table, slides, survey.digests)
    table = table[~table["patient"].isin(twins)]
    left_out = without_outcome(names, outcomes, "features") + [
        {"patient": name, "reason": f"has the features and outcome of {first}"}
        for name, first in twins.items()
    ]
    tell_left_out(left_out)

    own = [slides[name] for name in table["patient"]]
    table = table.assign(
        site=[entries[0].site for entries in own],
        slides=list(map(len, own)),
        tiles=[sum(survey.described[entry.slide][1] for entry in entries) for entries in own],
    )
    if splits:
        folds = read_folds(splits, table, settings.seed)
    else:
        folds = make_folds(
            table["event"], table["site"], settings.folds, settings.seed, settings.folds_by
        )
    _log.info("%s", folds.reason)
    return SurvivalCohort(
        table=table,
        patients=[
            Patient(row.patient, tuple(e.path for e in entries), float(row.time), bool(row.event))
            for row, entries in zip(table.itertuples(), own, strict=True)
        ],
        folds=folds,
        source=_common_source(survey, [entry for entries in own for entry in entries]),
        outcomes=outcomes,
        understood=understood,
        left_out=left_out,
        slide_rows=results.slide_rows(survey.entries, survey.results, (), unused),
        stored=settings.model_dump()
        | vars(columns)
        | {"all_slides": all_slides, "own_folds": bool(splits)},
    )


def _listed_twice(
    table: pd.DataFrame, slides: dict[str, list[SlideEntry]], digests: dict[str, str]
) -> dict[str, str]:
    """One patient under two names would be tested on their own outcome. Later names give way."""
    holders: dict[str, dict[str, tuple[float, bool]]] = {}
    for row in table.itertuples():
        for entry in slides[row.patient]:
            holders.setdefault(digests[entry.slide], {})[row.patient] = row.time, row.event
    twins: dict[str, str] = {}
    mixed = []
    for outcomes in holders.values():
        first, *others = outcomes
        if len(set(outcomes.values())) == 1:
            twins |= dict.fromkeys(others, first)
        else:
            mixed.append([first, *others])
    if mixed:
        _log.warning(
            "%s patients share their features with one of another outcome, such as %s and %s. "
            "Is a file misnamed?",
            sum(map(len, mixed)),
            *mixed[0][:2],
        )
    return twins


def without_outcome(names: dict[str, str], outcomes: Outcomes, what: str) -> list[dict[str, str]]:
    """Who cannot be used, on either side. `names` are by `patient_key`, and have `what`."""
    excluded = [row for row in excluded_patients(outcomes) if patient_key(row["patient"]) in names]
    return excluded + unmatched(names, outcomes, what)


def _common_source(
    survey: Survey[tuple[FeatureSource, int]], used: list[SlideEntry]
) -> FeatureSource:
    """The fullest description of the features, which every other must agree with."""
    sources = {entry.path: survey.described[entry.slide][0] for entry in used}
    first = max(sources, key=lambda path: sources[path].weights_sha256 is not None)
    for path, source in sources.items():
        sources[first].require(source, path, str(first))
    return sources[first]
