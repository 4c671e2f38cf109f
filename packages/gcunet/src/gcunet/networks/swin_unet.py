"""Swin-UNet (Cao et al. 2021): Swin blocks on both sides, with no convolution after the first."""

import timm
import torch
from timm.models.swin_transformer import SwinTransformer, SwinTransformerStage
from torch import Tensor, nn

from gcunet.networks.base import SegmentationNetwork, normalise, require_multiple
from gcunet.settings import TlsSettings


class _Expand(nn.Module):
    """Each token becomes `factor` × `factor` tokens. Maps are (b, h, w, channels)."""

    def __init__(self, width_in: int, width: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.linear = nn.Linear(width_in, width * factor**2, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.linear(tokens).unflatten(3, (self.factor, self.factor, -1))
        return self.norm(parts.transpose(2, 3).flatten(3, 4).flatten(1, 2))


class SwinUNet(SegmentationNetwork):
    def __init__(self, class_count: int, feature_dim: int, settings: TlsSettings) -> None:
        super().__init__()
        require_multiple(settings, 32)
        is_full, self.input_px = settings.size == "full", settings.input_px
        first, heads, window = (96, 3, 7) if is_full else (16, 1, 4)
        self.published_weights = "swin_tiny_patch4_window7_224.ms_in1k" if is_full else None
        self.encoder = SwinTransformer(
            self.input_px,
            embed_dim=first,
            depths=(2, 2, 2, 2),
            num_heads=tuple(heads * 2**level for level in range(4)),
            window_size=window,
            drop_path_rate=settings.dropout,
            num_classes=0,
        )
        scales = (4, 2, 1)
        self.ups = nn.ModuleList(_Expand(2 * first * s, first * s, 2) for s in scales)
        self.joins = nn.ModuleList(nn.Linear(2 * first * s, first * s) for s in scales)
        self.stages = nn.ModuleList(
            SwinTransformerStage(
                first * s,
                first * s,
                (self.input_px // 4 // s,) * 2,
                depth=2,
                downsample=False,
                num_heads=heads * s,
                window_size=window,
            )
            for s in scales
        )
        self.last = nn.Sequential(nn.LayerNorm(first), _Expand(first, first, 4))
        self.head = nn.Linear(first, class_count)

    def forward(self, images: Tensor, context: Tensor | None = None) -> Tensor:
        maps = [self.encoder.patch_embed(normalise(images))]
        for stage in self.encoder.layers:
            maps.append(stage(maps[-1]))
        state = self.encoder.norm(maps.pop())
        for up, join, stage in zip(self.ups, self.joins, self.stages, strict=True):
            state = stage(join(torch.cat([up(state), maps.pop()], dim=3)))
        return self.head(self.last(state)).permute(0, 3, 1, 2)

    def load_pretrained(self, name: str) -> None:
        """Swin-T's first two blocks of each stage, for the encoder and again for the decoder."""
        theirs = timm.create_model(name, pretrained=True, img_size=self.input_px).state_dict()
        self.encoder.load_state_dict({key: theirs[key] for key in self.encoder.state_dict()})
        for stage, twin in zip(self.stages, self.encoder.layers[2::-1], strict=True):
            stage.get_submodule("blocks").load_state_dict(twin.blocks.state_dict())
