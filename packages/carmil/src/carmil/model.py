"""The model for new cohorts: an ensemble of the folds' networks, and its folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import field_validator
from torch import nn

from carmil.network import CARMIL
from carmil.prediction import Values, explain
from carmil.provenance import FeatureSource
from carmil.settings import SurvivalSettings
from carmil.shift import FeatureProfile
from wsi_cohort.identifiers import HashedNames
from wsi_cohort.stats.calibration import SurvivalCurve
from wsi_core import TileBag
from wsi_core.models import ModelConfig, choose_device, load_weights


class SurvivalConfig(ModelConfig):
    made_by: ClassVar[str] = "train-survival"

    kind: Literal["survival"] = "survival"
    settings: SurvivalSettings
    features: FeatureSource
    member_changes: tuple[dict[str, int | float], ...] = ()
    """For each network, the point of the grid that its fold chose."""
    member_means: tuple[float, ...]
    member_sds: tuple[float, ...]
    """Of each network's risks over its own training patients. A Cox risk has no natural zero."""
    risk_mean: float
    risk_sd: float
    risk_median: float
    """Of the ensemble's risks over the whole training cohort."""
    seen_patients: HashedNames
    seen_bags: tuple[str, ...] = ()
    """Digests of the training features."""
    profile: FeatureProfile | None = None
    curve: SurvivalCurve | None = None
    """From the held-out risks."""
    endpoint: str | None = None

    @field_validator("settings", mode="before")
    @classmethod
    def _unstated_sampling_is_random(cls, stated: Any) -> Any:
        return {"sampling": "random"} | stated if isinstance(stated, dict) else stated


@dataclass(frozen=True, eq=False)
class PatientRisk:
    values: dict[str, float | str]
    """`risk`, `risk_z` and `risk_group`."""
    attention: list[Values] | None
    """For each bag, one value a row, where 1 is the average. None if the model has none."""
    contributions: list[Values]
    """Likewise, on the scale of `risk_z`, which is their mean."""


class SurvivalModel:
    def __init__(self, config: SurvivalConfig, networks: Sequence[CARMIL]) -> None:
        self.config = config
        self.networks = [network.eval() for network in networks]

    def save(self, folder: str | Path) -> None:
        self.config.save(folder, nn.ModuleList(self.networks))

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device = "auto") -> Self:
        config = SurvivalConfig.load(folder)
        changes: Sequence[dict[str, Any]] = config.member_changes or [{}] * len(config.member_means)
        networks = [CARMIL(config.features.dim, config.settings, **own) for own in changes]
        load_weights(folder, nn.ModuleList(networks).to(choose_device(device)))
        return cls(config, networks)

    def explain(
        self,
        bags: Sequence[TileBag],
        *,
        features_encoder: str | None = None,
        features_mpp: float | None = None,
    ) -> PatientRisk:
        """One patient's risk, and what each tile had to do with it.

        Features from another encoder or scale are refused. The keywords declare them where
        a bag or the model does not say.
        """
        config = self.config
        for bag in bags:
            name = bag.slide_path or "this bag"
            config.features.check_bag(bag, name, features_encoder, features_mpp)
        found = explain(self.networks, bags, [sd * config.risk_sd for sd in config.member_sds])
        risk = float(np.mean((found.risks - config.member_means) / config.member_sds))
        values = describe_risk(risk, config.risk_mean, config.risk_sd, config.risk_median)
        parts = [own + float(values["risk_z"]) for own in found.contributions]
        return PatientRisk(values, found.attention, parts)

    def predict(
        self, bags: Sequence[TileBag], **declared: Any
    ) -> tuple[dict[str, float | str], list[Values]]:
        """The values and the attention of `explain`. Without attention, all tiles get 1."""
        found = self.explain(bags, **declared)
        return found.values, found.attention or [np.ones(len(bag)) for bag in bags]


def describe_risk(risk: float, mean: float, sd: float, median: float) -> dict[str, float | str]:
    """A risk beside those of the training patients."""
    group = "high" if risk > median else "low"
    return {"risk": risk, "risk_z": (risk - mean) / sd, "risk_group": group}
