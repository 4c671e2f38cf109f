"""The model for new cohorts: an ensemble of the folds' networks, and its folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from carmil.network import CARMIL
from carmil.prediction import predict
from carmil.provenance import FeatureSource
from carmil.settings import SurvivalSettings
from wsi_core import TileBag
from wsi_core.models import ModelConfig, choose_device, load_weights


class SurvivalConfig(ModelConfig):
    made_by: ClassVar[str] = "train-survival"

    kind: Literal["survival"] = "survival"
    settings: SurvivalSettings
    features: FeatureSource
    member_means: tuple[float, ...]
    member_sds: tuple[float, ...]
    """Of each network's risks over its own training patients. A Cox risk has no natural zero."""
    risk_mean: float
    risk_sd: float
    risk_median: float
    """Of the ensemble's risks over the whole training cohort."""
    seen_patients: tuple[str, ...]


class SurvivalModel:
    def __init__(self, config: SurvivalConfig, networks: Sequence[CARMIL]) -> None:
        self.config = config
        self.networks = [network.eval() for network in networks]

    def save(self, folder: str | Path) -> None:
        self.config.save(folder, nn.ModuleList(self.networks))

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device = "auto") -> Self:
        config = SurvivalConfig.load(folder)
        networks = [CARMIL(config.features.dim, config.settings) for _ in config.member_means]
        load_weights(folder, nn.ModuleList(networks).to(choose_device(device)))
        return cls(config, networks)

    def predict(
        self,
        bags: Sequence[TileBag],
        *,
        features_encoder: str | None = None,
        features_mpp: float | None = None,
    ) -> tuple[dict[str, float | str], list[NDArray[np.float64]]]:
        """One patient's `risk`, `risk_z` and `risk_group`, and the attention on each bag's tiles.

        Features from another encoder or scale are refused. The keywords declare them for bags
        that do not say.
        """
        config = self.config
        for bag in bags:
            source = FeatureSource.of(bag).declared(features_encoder, features_mpp)
            config.features.require(source, bag.slide_path or "this bag", "the model")
        prediction = predict(self.networks, bags, config.settings)
        risk = float(np.mean((prediction.risks - config.member_means) / config.member_sds))
        described = describe_risk(risk, config.risk_mean, config.risk_sd, config.risk_median)
        return described, prediction.attention


def describe_risk(risk: float, mean: float, sd: float, median: float) -> dict[str, float | str]:
    """A risk beside those of the training patients."""
    group = "high" if risk > median else "low"
    return {"risk": risk, "risk_z": (risk - mean) / sd, "risk_group": group}
