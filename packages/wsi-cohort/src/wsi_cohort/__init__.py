"""Patients: slide and outcome tables, splits, survival statistics and resumable runs."""

from wsi_cohort.identifiers import patient_key
from wsi_cohort.outcomes import OutcomeColumns, Outcomes, read_outcomes
from wsi_cohort.run_folder import Result, RunFolder, fingerprint
from wsi_cohort.runner import Item, run_items
from wsi_cohort.slide_table import SlideEntry, Sources, find_slides, unify_patients
from wsi_cohort.splits import patient_folds, split_patients
from wsi_cohort.survival import c_index, kaplan_meier
from wsi_cohort.tables import write_table

__all__ = [
    "Item",
    "OutcomeColumns",
    "Outcomes",
    "Result",
    "RunFolder",
    "SlideEntry",
    "Sources",
    "c_index",
    "find_slides",
    "fingerprint",
    "kaplan_meier",
    "patient_folds",
    "patient_key",
    "read_outcomes",
    "run_items",
    "split_patients",
    "unify_patients",
    "write_table",
]
