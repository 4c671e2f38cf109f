"""A trained network with everything that it needs to be applied, and its folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray

from gcunet.networks.base import SegmentationNetwork
from gcunet.networks.registry import network_builder
from gcunet.settings import TlsSettings
from wsi_core import EncoderIdentity, InputError, TileGrid
from wsi_core.models import ModelConfig, choose_device, load_weights, mixed_precision
from wsi_graphs import grid_graph
from wsi_tiling import Slide, read_tiles
from wsi_tiling.encoders import Encoder, embed_tiles, load_encoder, to_images


class TlsConfig(ModelConfig):
    made_by: ClassVar[str] = "train-tls"

    kind: Literal["tls"] = "tls"
    settings: TlsSettings
    classes: tuple[str, ...]
    encoder: EncoderIdentity
    feature_dim: int
    min_area_um2: float
    seen_patients: tuple[str, ...]
    """Those that trained the network or chose its weights: no test may include them."""
    seen_slides: tuple[str, ...]

    def build(self) -> SegmentationNetwork:
        builder = network_builder(self.settings.network)
        return builder(len(self.classes) + 1, self.feature_dim, self.settings)


class TlsModel:
    def __init__(self, config: TlsConfig, network: SegmentationNetwork) -> None:
        self.config = config
        self.network = network.eval()
        self.device = next(network.parameters()).device
        self.classes = config.classes
        self.mpp = config.settings.mpp
        self.tile_px = config.settings.tile_px
        self.min_area_um2 = config.min_area_um2

    def save(self, folder: str | Path) -> None:
        self.config.save(folder, self.network)

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device = "auto") -> Self:
        config = TlsConfig.load(folder)
        network = config.build()
        load_weights(folder, network)
        model = cls(config, network.to(choose_device(device), memory_format=torch.channels_last))  # type: ignore[call-overload]
        model.encoder()  # Missing weights should stop a run before its first slide.
        return model

    def encoder(self) -> Encoder:
        encoder = load_encoder(self.config.encoder.name, self.device)
        if not encoder.identity.computes_the_same_as(self.config.encoder):
            cause = "its weights or preprocessing are not those that this model was trained with"
            raise InputError(encoder.name, cause, "Restore that encoder, or train the model again.")
        return encoder

    def probabilities(
        self, slide: Slide, grid: TileGrid, workers: int | None = None
    ) -> Iterator[tuple[int, NDArray[np.float32]]]:
        bag = embed_tiles(slide, grid, self.encoder(), workers=workers)
        kept = grid.rows_of(bag.grid)
        with torch.inference_mode():
            features = torch.from_numpy(bag.features).to(self.device)
            context = self.network.context(grid_graph(bag.grid.positions), features)
        margin = self.config.settings.margin_px
        core = slice(margin, margin + self.tile_px)
        for rows, pixels in read_tiles(
            slide, bag.grid, batch_size=16, workers=workers, margin_px=margin
        ):
            with torch.inference_mode(), mixed_precision(self.device):
                logits = self.network(to_images(pixels, self.device), context[rows])
                maps = logits[..., core, core].float().softmax(1).cpu().numpy()
            yield from zip(kept[rows].tolist(), maps, strict=True)
