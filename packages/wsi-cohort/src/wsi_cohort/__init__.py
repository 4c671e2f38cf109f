"""Patients: slide and outcome tables, splits, survival statistics and resumable runs."""

from wsi_cohort.folds import Folds, make_folds, patient_folds, read_folds
from wsi_cohort.identifiers import hashed_name, patient_key, unrepresentative_slides
from wsi_cohort.outcomes.reader import OutcomeColumns, Outcomes, read_outcomes
from wsi_cohort.run_folder import Result, RunFolder, Shard, fingerprint
from wsi_cohort.runner import Item, ShardDone, run_items
from wsi_cohort.scored import ScoredCohort, read_scores
from wsi_cohort.slide_table import SlideEntry, Sources, find_slides, unify_patients
from wsi_cohort.splits import split_patients
from wsi_cohort.stats.analysis import Analysis, AnalysisSettings, analyse
from wsi_cohort.stats.bootstrap import Estimate, bootstrap
from wsi_cohort.stats.concordance import Ranking, c_index
from wsi_cohort.stats.curves import kaplan_meier, log_rank
from wsi_cohort.tables import write_table

__all__ = [
    "Analysis",
    "AnalysisSettings",
    "Estimate",
    "Folds",
    "Item",
    "OutcomeColumns",
    "Outcomes",
    "Ranking",
    "Result",
    "RunFolder",
    "ScoredCohort",
    "Shard",
    "ShardDone",
    "SlideEntry",
    "Sources",
    "analyse",
    "bootstrap",
    "c_index",
    "find_slides",
    "fingerprint",
    "hashed_name",
    "kaplan_meier",
    "log_rank",
    "make_folds",
    "patient_folds",
    "patient_key",
    "read_folds",
    "read_outcomes",
    "read_scores",
    "run_items",
    "split_patients",
    "unify_patients",
    "unrepresentative_slides",
    "write_table",
]
