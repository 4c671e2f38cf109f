"""CARMIL: survival from tile features, with spatial context."""

from carmil.car import CAR
from carmil.cohort import Patient
from carmil.cross_validation import CrossValidation, cross_validate
from carmil.losses import car_loss, cox_loss
from carmil.mil.registry import MIL_MODELS, mil_builder
from carmil.model import SurvivalConfig, SurvivalModel
from carmil.network import CARMIL
from carmil.provenance import FeatureSource
from carmil.settings import SurvivalSettings

__all__ = [
    "CAR",
    "CARMIL",
    "MIL_MODELS",
    "CrossValidation",
    "FeatureSource",
    "Patient",
    "SurvivalConfig",
    "SurvivalModel",
    "SurvivalSettings",
    "car_loss",
    "cox_loss",
    "cross_validate",
    "mil_builder",
]
