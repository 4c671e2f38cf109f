"""A trained network with everything that it needs to be applied, and its folder."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcunet.context_features import ContextFeatures
from gcunet.examples import read_surroundings
from gcunet.gate import GATE_FILE, Gate, GateTrial
from gcunet.networks.base import ContextKind, SegmentationNetwork
from gcunet.networks.registry import network_builder
from gcunet.objects import is_foreground
from gcunet.segmentation import ObjectRules, TileMaps
from gcunet.settings import TlsSettings
from wsi_cohort.identifiers import HashedNames
from wsi_core import EncoderIdentity, InputError, TileGrid
from wsi_core.models import (
    ModelConfig,
    ShrinkingBatches,
    choose_device,
    load_weights,
    mixed_precision,
    quicken_linear_layers,
    save_weights,
)
from wsi_tiling import Slide, read_tiles, tile_box
from wsi_tiling.encoders import Encoder, load_encoder, to_images
from wsi_tiling.encoders.tissue_classifier import TissueClassifier
from wsi_tiling.slide import MAX_DAMAGED_SHARE

_BATCH_PIXELS = {"cpu": 8 * 128**2, "cuda": 64 * 224**2}


class TlsConfig(ModelConfig):
    made_by: ClassVar[str] = "train-tls"

    kind: Literal["tls"] = "tls"
    settings: TlsSettings
    classes: tuple[str, ...]
    encoder: EncoderIdentity | None
    """None for a network that takes no context features."""
    feature_dim: int
    min_area_um2: float
    seen_patients: HashedNames
    """Those that trained the network or chose its weights: no test may include them."""
    seen_slides: HashedNames
    gate: GateTrial | None = None

    @property
    def context_kind(self) -> ContextKind:
        return network_builder(self.settings.network).context_kind(self.settings)

    def build(self) -> SegmentationNetwork:
        builder = network_builder(self.settings.network)
        return builder(len(self.classes) + 1, self.feature_dim, self.settings)


class TlsModel:
    def __init__(
        self, config: TlsConfig, network: SegmentationNetwork, gate: Gate | None = None
    ) -> None:
        self.config = config
        self.network = network.eval()
        quicken_linear_layers(network)
        self.device = next(network.parameters()).device
        self.classes = config.classes
        self.mpp = config.settings.mpp
        self.tile_px = config.settings.tile_px
        self.rules = ObjectRules(min_area_um2=config.min_area_um2)
        self.gate, self._batches = gate, ShrinkingBatches()
        self.uses_gate = bool(gate and config.gate and config.gate.is_passed)

    def with_gate(self, gate: Gate, trial: GateTrial) -> Self:
        return type(self)(self.config.model_copy(update={"gate": trial}), self.network, gate)

    def save(self, folder: str | Path) -> None:
        if self.gate:
            save_weights(folder, self.gate.network, GATE_FILE)
        self.config.save(folder, self.network)

    @classmethod
    def load(
        cls, folder: str | Path, device: str | torch.device = "auto", *, gate: bool = True
    ) -> Self:
        """With `gate=False` the network runs on all tissue, even if the gate passed its trial."""
        config, device, own_gate = TlsConfig.load(folder), choose_device(device), None
        if gate and config.gate:
            load_weights(folder, screen := TissueClassifier(1), GATE_FILE)
            own_gate = Gate(screen.to(device), config.gate.threshold)
        network = config.build()
        load_weights(folder, network)
        model = cls(config, network.to(device, memory_format=torch.channels_last), own_gate)  # type: ignore[call-overload]
        if config.encoder:
            model.encoder()  # Missing weights should stop a run before its first slide.
        return model

    def encoder(self) -> Encoder:
        assert self.config.encoder
        encoder = load_encoder(self.config.encoder.name, self.device)
        if not encoder.identity.computes_the_same_as(self.config.encoder):
            cause = "its weights or preprocessing are not those that this model was trained with"
            raise InputError(encoder.name, cause, "Restore that encoder, or train the model again.")
        return encoder

    def probabilities(self, slide: Slide, grid: TileGrid, workers: int | None = None) -> TileMaps:
        """With the gate, the network starts on flagged tiles, and follows objects out of them."""
        features = (
            ContextFeatures(slide, grid, self.encoder(), workers) if self.config.encoder else None
        )
        rows, waiting = np.arange(len(grid)), np.ones(len(grid), bool)
        if self.gate and self.uses_gate:
            rows = self.gate.flagged_rows(slide, grid, workers)
        places, lost = grid.positions @ (1, 1j), 0
        while len(rows):
            waiting[rows], lost, beyond = False, lost + len(rows), []
            for row, chances in self.predict(slide, grid, rows, features, workers):
                found, lost = is_foreground(chances), lost - 1
                edges = {-1: found[:, 0], 1: found[:, -1], -1j: found[0], 1j: found[-1]}
                beyond += [places[row] + step for step, edge in edges.items() if edge.any()]
                yield row, chances
            if lost > MAX_DAMAGED_SHARE * len(grid):
                raise slide.damage(f"at least {lost} of its {len(grid)} tiles cannot be decoded")
            rows = np.flatnonzero(waiting & np.isin(places, beyond))
        yield from ((row, None) for row in np.flatnonzero(waiting).tolist())
        return features.embedded if features else None

    def predict(
        self,
        slide: Slide,
        grid: TileGrid,
        rows: NDArray[np.intp],
        features: ContextFeatures | None,
        workers: int | None = None,
    ) -> Iterator[tuple[int, NDArray[np.float32]]]:
        """Those of the rows that can be read, each with its map (1 + classes, side, side)."""
        settings = self.config.settings
        if features:
            rows, contexts = features.contexts(self.network, rows)
        margin, chosen = settings.margin_px, grid.take(rows)
        batch_size = max(2, _BATCH_PIXELS[self.device.type] // settings.input_px**2)
        for taken, pixels in read_tiles(
            slide,
            chosen,
            batch_size=batch_size,
            workers=workers,
            margin_px=margin,
            most_damaged=len(rows),
        ):
            context = contexts[taken] if features else None
            if self.config.context_kind == "surroundings":
                boxes = (tile_box(chosen, row, margin) for row in taken)
                around = [read_surroundings(slide, box, settings.input_px) for box in boxes]
                context = to_images(np.stack(around), self.device)
            maps = self._batches(partial(self._chances, pixels, context), len(pixels))
            yield from zip(rows[taken].tolist(), chain(*maps), strict=True)

    def _chances(
        self, pixels: NDArray[np.uint8], context: Tensor | None, rows: slice
    ) -> NDArray[np.float32]:
        margin = self.config.settings.margin_px
        core = slice(margin, margin + self.tile_px)
        with torch.inference_mode(), mixed_precision(self.device):
            logits = self.network(
                to_images(pixels[rows], self.device), None if context is None else context[rows]
            )
            return logits[..., core, core].float().softmax(1).cpu().numpy()
