"""`cohort`: how an outcome table is understood, and which slides it matches."""

import logging
from pathlib import Path

from wsi_cli.workflows.bag_sources import find_bags_or_slides, is_bag, survey_bags
from wsi_cli.workflows.left_out import by_reason
from wsi_cli.workflows.options import DEFAULT_RUN
from wsi_cli.workflows.summary import Summary
from wsi_cohort import (
    OutcomeColumns,
    Outcomes,
    Sources,
    patient_key,
    read_outcomes,
    unrepresentative_slides,
)
from wsi_cohort.scored import unmatched
from wsi_cohort.stats.methods import outcome_sentences

_log = logging.getLogger(__name__)
_PRINTED = 10
"""Of the unmatched patients with one reason. The JSON has them all."""


def cohort(
    table: str | Path, *, columns: OutcomeColumns | None = None, slides: Sources | None = None
) -> Summary:
    """With `slides` (or features), also who has one and not the other."""
    outcomes = read_outcomes(table, columns)
    tell_understood(outcomes)
    understood, excluded = outcomes.understood(), outcomes.excluded.to_dict("records")
    values = {
        "patients": len(outcomes.patients),
        "events": outcomes.events,
        "excluded": outcomes.excluded_patients,
    }
    facts = {
        name.replace("_", " ").capitalize(): value or "not stated"
        for name, value in understood.items()
        if value or name == "time_unit"
    }
    facts |= {
        "Cohort": str(outcomes),
        "Excluded": f"{outcomes.excluded_patients} patients, {len(excluded)} rows",
    }
    matching, others = {}, []
    if slides:
        entries = find_bags_or_slides(slides)
        bags = survey_bags(
            [e for e in entries if is_bag(e.path)], lambda *_: None, DEFAULT_RUN
        ).entries
        entries = [*bags, *(entry for entry in entries if not is_bag(entry.path))]
        unused = unrepresentative_slides([entry.slide for entry in entries])
        names = {patient_key(e.patient): e.patient for e in entries if e.slide not in unused}
        others, matched = (
            unmatched(names, outcomes, "slides"),
            int(outcomes.patients.index.isin(names).sum()),
        )
        matching = {"matched": matched, "unmatched": others, "slides_not_used": unused}
        facts |= {
            "Patients with slides and an outcome": str(matched),
            "Normal or frozen slides left out": str(len(unused)),
        }
    examples = []
    for reason, own in by_reason(others).items():
        examples += [{"row": None, **other} for other in own[:_PRINTED]]
        if more := len(own[_PRINTED:]):
            examples.append({"row": None, "patient": f"and {more:,} more", "reason": reason})
    return Summary(
        values=values | {"understood": understood, "excluded_rows": excluded} | matching,
        facts=facts,
        rows=[*excluded, *examples],
    )


def tell_understood(outcomes: Outcomes) -> str:
    """Log, and return, how the table was read."""
    sentences = outcome_sentences(outcomes)
    _log.info("%s", sentences)
    if outcomes.rows.other_sheets:
        others = ", ".join(outcomes.rows.other_sheets)
        _log.warning("Sheet %s was read, and not %s.", outcomes.rows.sheet, others)
    return sentences
