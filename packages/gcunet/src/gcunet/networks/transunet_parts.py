"""TransUNet's convolutional encoder and its decoder, at any width."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from timm.layers import BatchNormAct2d, StdConv2dSame
from timm.layers import create_conv2d as plain_convolution
from timm.models.resnetv2 import ResNetV2
from torch import Tensor, nn
from torch.nn import functional

from gcunet.networks.base import convolution, two_convolutions
from gcunet.settings import TlsSettings


class DetailEncoder(nn.Module):
    """A ResNet's stem and first three stages, built as timm builds its R50-ViT hybrid."""

    def __init__(self, settings: TlsSettings) -> None:
        super().__init__()
        layers = (
            {"conv_layer": partial(StdConv2dSame, eps=1e-8)}
            if settings.normalisation == "group"
            else {"conv_layer": plain_convolution, "norm_layer": BatchNormAct2d}
        )
        self.backbone = ResNetV2(
            layers=settings.stage_depths,
            channels=settings.stage_widths,
            stem_chs=settings.stem_width,
            bottle_ratio=settings.bottleneck_ratio,
            stem_type="same",
            preact=False,
            num_classes=0,
            global_pool="",
            **layers,
        )
        self.proj = nn.Conv2d(settings.stage_widths[-1], settings.token_width, 1)
        self.skip_widths = (*settings.stage_widths[1::-1], settings.stem_width)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Images in 0-1 to a token map at 1/16, and skips at 1/8, 1/4 and 1/2."""
        stem = self.backbone.stem
        maps = [stem.norm(stem.conv(images * 2 - 1))]
        state = stem.pool(maps[0])
        for stage in self.backbone.stages:
            state = stage(state)
            maps.append(state)
        return self.proj(state), maps[-2::-1]


class Decoder(nn.Module):
    """Doubles the size once for each width after the first, joining a skip while there is one."""

    def __init__(
        self, token_width: int, skip_widths: Sequence[int], widths: Sequence[int], class_count: int
    ) -> None:
        super().__init__()
        self.entry = convolution(token_width, widths[0])
        self.blocks = nn.ModuleList(
            two_convolutions(below + skip, width)
            for (below, width), skip in zip(pairwise(widths), (*skip_widths, 0), strict=False)
        )
        self.head = nn.Conv2d(widths[-1], class_count, 3, padding=1)

    def forward(self, tokens: Tensor, skips: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        """A token map (b, token_width, h/16, w/16) to logits (b, classes, *size)."""
        state = self.entry(tokens)
        for index, block in enumerate(self.blocks):
            state = functional.interpolate(state, scale_factor=2, mode="bilinear")
            state = block(torch.cat([state, *skips[index : index + 1]], dim=1))
        return functional.interpolate(self.head(state), tuple(size), mode="bilinear")
