"""GCUNet: TransUNet with a token of graph context."""

import timm
from torch import Tensor

from gcunet.networks.base import ContextKind, SegmentationNetwork
from gcunet.networks.context import ContextAggregator
from gcunet.networks.fusion import Fusion
from gcunet.networks.transunet_parts import Decoder, DetailEncoder
from gcunet.settings import TlsSettings, preset_settings
from wsi_graphs import DGLGraph


class GCUNet(SegmentationNetwork):
    """`settings` is a preset's name or the settings themselves. The weights start untrained."""

    def __init__(
        self, class_count: int, feature_dim: int, settings: TlsSettings | str = "small"
    ) -> None:
        super().__init__()
        settings = preset_settings(settings) if isinstance(settings, str) else settings
        self.input_px = settings.input_px
        self.published_weights = settings.pretrained_detail
        if settings.fusion != "none":
            self.hops = settings.context_layers
            self.aggregator = ContextAggregator(feature_dim, settings)
        self.encoder = DetailEncoder(settings)
        self.fusion = Fusion(settings)
        self.decoder = Decoder(
            settings.token_width, self.encoder.skip_widths, settings.decoder_widths, class_count
        )

    @classmethod
    def context_kind(cls, settings: TlsSettings) -> ContextKind:
        return None if settings.fusion == "none" else "graph"

    def context(self, graph: DGLGraph, features: Tensor) -> Tensor:
        return self.aggregator(graph, features)

    def forward(self, images: Tensor, context: Tensor | None = None) -> Tensor:
        detail, skips = self.encoder(images)
        return self.decoder(self.fusion(detail, context), skips, images.shape[-2:])

    def load_pretrained(self, name: str) -> None:
        hybrid = timm.create_model(name, pretrained=True, img_size=self.input_px)
        self.encoder.load_state_dict(hybrid.patch_embed.state_dict())
        self.fusion.blocks.load_state_dict(hybrid.blocks.state_dict())
        self.fusion.norm.load_state_dict(hybrid.norm.state_dict())
        self.fusion.positions.data.copy_(hybrid.pos_embed[:, hybrid.num_prefix_tokens :])
