"""CARMIL: the spatial encoder and a MIL model, joined."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from carmil.car import CAR
from carmil.mil.registry import mil_builder
from carmil.settings import SurvivalSettings
from wsi_graphs import DGLGraph, Edges


class CarmilOutput(NamedTuple):
    risk: Tensor
    """(patients,)"""
    attention: list[Tensor]
    """For each patient, (tiles,)."""
    penalty: Tensor
    """The mean CAR loss: 0 in evaluation mode, or without CAR."""


class CARMIL(nn.Module):
    """Keywords are those of `SurvivalSettings`: `CARMIL(768, mil="abmil", car=True)`."""

    def __init__(self, dim: int, settings: SurvivalSettings | None = None, **changes: Any) -> None:
        super().__init__()
        settings = SurvivalSettings(**dict(settings or {}) | changes)
        names = {"width", "encoder_layers", "decoder_layers", "k", "rectify_input"}
        self.car = CAR(dim, **settings.model_dump(include=names)) if settings.car else None
        self.mil = mil_builder(settings.mil)(self.car.width if self.car else dim)

    def forward(
        self, features: Sequence[Tensor], positions: Sequence[ArrayLike | DGLGraph | Edges]
    ) -> CarmilOutput:
        """For each patient: features (tiles, dim), with positions (tiles, 2) or a ready graph."""
        penalty = torch.zeros((), device=features[0].device)
        if self.car:
            features, penalties = zip(*map(self.car, features, positions), strict=True)
            penalty = torch.stack(penalties).mean()
        masks = [torch.ones(len(bag), dtype=torch.bool, device=bag.device) for bag in features]
        risk, attention = self.mil(
            pad_sequence(list(features), batch_first=True), pad_sequence(masks, batch_first=True)
        )
        unpadded = [row[: len(bag)] for row, bag in zip(attention, features, strict=True)]
        return CarmilOutput(risk, unpadded, penalty)
