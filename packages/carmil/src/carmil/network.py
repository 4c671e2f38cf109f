"""CARMIL: the spatial encoder and a MIL model, joined."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from carmil.batches import pad_bags
from carmil.car import CAR
from carmil.layout import Layouts, Place
from carmil.mil.base import MilOutput
from carmil.mil.registry import mil_builder
from carmil.settings import SurvivalSettings
from wsi_core import InputError
from wsi_core.models import quicken_linear_layers

_CONTRACT = "It is built as Class(dim), and called as model(features, mask) for one risk a patient."


class CarmilOutput(NamedTuple):
    risk: Tensor
    """(patients,)"""
    attention: list[Tensor]
    """For each patient, (tiles,); empty for a model that has none."""
    penalty: Tensor
    """The mean CAR loss: 0 in evaluation mode, without CAR, or with β = 0."""


class CARMIL(nn.Module):
    """Keywords are those of `SurvivalSettings`: `CARMIL(768, mil="abmil", car=True)`."""

    def __init__(self, dim: int, settings: SurvivalSettings | None = None, **changes: Any) -> None:
        super().__init__()
        self.settings = settings = SurvivalSettings(**dict(settings or {}) | changes)
        names = {"width", "encoder_layers", "decoder_layers", "k", "rectify_input"}
        sizes = settings.model_dump(include=names)
        self.car = CAR(dim, **sizes, columns=settings.car_columns) if settings.car else None
        self.mil = mil_builder(settings.mil)(self.car.width if self.car else dim)
        if ":" not in settings.mil:
            quicken_linear_layers(self.mil)
        self._pools_bags_apart = not (
            ":" in settings.mil
            or getattr(self.mil, "uses_layouts", False)
            or any(isinstance(layer, nn.BatchNorm1d) for layer in self.mil.modules())
        )

    def forward(
        self,
        features: Sequence[Tensor] | Tensor,
        positions: Sequence[Place] | Layouts,
        mask: Tensor | None = None,
    ) -> CarmilOutput:
        """For each patient: features (tiles, dim), with positions (tiles, 2) or a ready graph.

        With `mask`, the features are a padded batch, as `collate_bags` makes it.
        """
        layouts = Layouts.of(positions)
        if mask is None:
            features, mask = pad_bags(list(features))
        assert isinstance(features, Tensor)
        outputs, penalties = [], []
        if self.car and self._pools_bags_apart:
            # A group's embeddings are then used while they are still in the cache.
            masks = iter(
                mask.split([len(g.sizes) for g in layouts.groups(self.car.k, mask.device)])
            )
            for group, z, own in self.car.by_group(features, layouts, self.settings.beta > 0):
                tiles = z.unflatten(0, (-1, group.tiles))
                outputs.append(self.pool(tiles, next(masks)[:, : group.tiles], layouts))
                penalties.append(own)
            penalty = torch.cat(penalties).mean()
        else:
            tiles, penalty = self.encode(features, layouts)
            outputs.append(self.pool(tiles, mask, layouts))
        rows = (row for own in outputs if own.attention is not None for row in own.attention)
        attention = [row[:size] for row, size in zip(rows, mask.sum(1).tolist(), strict=False)]
        return CarmilOutput(torch.cat([own.risk for own in outputs]), attention, penalty)

    def encode(self, features: Tensor, layouts: Layouts) -> tuple[Tensor, Tensor]:
        """What the MIL model is given, and the CAR loss."""
        if self.car is None:
            return features, torch.zeros((), device=features.device)
        return self.car(features, layouts, decode=self.settings.beta > 0)

    def pool(self, tiles: Tensor, mask: Tensor, layouts: Layouts) -> MilOutput:
        said = self.mil(tiles, mask, *[layouts] * getattr(self.mil, "uses_layouts", False))
        risk, *maps = said if isinstance(said, tuple) else (said,)
        if not isinstance(risk, Tensor) or risk.numel() != len(tiles):
            cause = f"it does not return {len(tiles)} risks for {len(tiles)} patients"
            raise InputError(f"--mil {self.settings.mil}", cause, _CONTRACT)
        # A user's plain tuple can hold anything after the risks.
        maps = [
            own.reshape(mask.shape)
            if isinstance(own, Tensor) and own.numel() == mask.numel()
            else None
            for own in maps[: 2 if isinstance(said, MilOutput) else 1]
        ]
        return MilOutput(risk.reshape(-1), *maps)


def check_model(dim: int, settings: SurvivalSettings) -> None:
    """Refuse, before any training, a user's model that breaks the contract or reads padding."""
    if ":" not in settings.mil:
        mil_builder(settings.mil)
        return
    source, corners = f"--mil {settings.mil}", torch.cartesian_prod(*[torch.arange(16.0)] * 2)
    features = torch.randn(256, dim, generator=torch.Generator().manual_seed(0))
    try:
        network = CARMIL(dim, settings).eval()
        alone = network([features[:128]], [corners[:128]]).risk[0]
        padded = network([features[:128], features], [corners[:128], corners]).risk[0]
    except (RuntimeError, TypeError) as error:
        raise InputError(source, f"it failed on a trial batch ({error})", _CONTRACT) from error
    if not torch.isclose(alone, padded, rtol=1e-4, atol=1e-5):
        cause = "a patient's risk changed with the padding and the rest of the batch"
        raise InputError(source, cause, "Leave out the tiles where the mask is false.")
