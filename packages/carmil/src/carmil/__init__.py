"""CARMIL: survival from tile features, with spatial context."""

from carmil.batches import BagBatch, BagDataset, collate_bags
from carmil.car import CAR
from carmil.cohort import Patient
from carmil.comparison import Comparison, compare_models, paper_variants
from carmil.cross_validation import CrossValidation, cross_validate
from carmil.ensembles import Study
from carmil.losses import car_loss, cox_loss
from carmil.mil.base import MilOutput
from carmil.mil.registry import MIL_MODELS, mil_builder, mil_key, mil_label
from carmil.model import SurvivalConfig, SurvivalModel
from carmil.network import CARMIL
from carmil.provenance import FeatureSource
from carmil.settings import SurvivalSettings
from carmil.tables import paper_tables

__all__ = [
    "CAR",
    "CARMIL",
    "MIL_MODELS",
    "BagBatch",
    "BagDataset",
    "Comparison",
    "CrossValidation",
    "FeatureSource",
    "MilOutput",
    "Patient",
    "Study",
    "SurvivalConfig",
    "SurvivalModel",
    "SurvivalSettings",
    "car_loss",
    "collate_bags",
    "compare_models",
    "cox_loss",
    "cross_validate",
    "mil_builder",
    "mil_key",
    "mil_label",
    "paper_tables",
    "paper_variants",
]
