"""H2Former (He et al. 2023): ResNet, multi-scale attention and Swin blocks at each stage."""

from collections.abc import Sequence
from itertools import pairwise

import timm
import torch
from timm.layers import EcaModule, LayerNorm2d
from timm.models.resnet import BasicBlock, downsample_conv
from timm.models.swin_transformer import SwinTransformerStage
from torch import Tensor, nn
from torch.nn import functional

from gcunet.networks.base import SegmentationNetwork, convolution, normalise
from gcunet.settings import TlsSettings


class _ChannelAttention(nn.Module):
    """ECA plus the identity, for maps (b, c, h, w) or tokens (b, n, c)."""

    def __init__(self) -> None:
        super().__init__()
        self.eca = EcaModule(kernel_size=3)

    def forward(self, values: Tensor) -> Tensor:
        return values + (
            self.eca(values) if values.ndim == 4 else self.eca(values.mT[..., None])[..., 0].mT
        )


class _MultiScale(nn.Module):
    """Halves the size with kernels 2, 4, 8..., each giving its share of the channels."""

    def __init__(self, width_in: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Conv2d(width_in, width, 2 * 2**index, stride=2, padding=2**index - 1)
            for index, width in enumerate(widths)
        )
        self.attention = _ChannelAttention()

    def forward(self, maps: Tensor) -> Tensor:
        return self.attention(torch.cat([branch(maps) for branch in self.branches], dim=1))


def _residual_stage(width_in: int, width: int, depth: int) -> nn.Sequential:
    stride = width // width_in
    shortcut = downsample_conv(width_in, width, 1, stride) if stride > 1 else None
    rest = (BasicBlock(width, width) for _ in range(depth - 1))
    return nn.Sequential(BasicBlock(width_in, width, stride, shortcut), *rest)


class H2Former(SegmentationNetwork):
    def __init__(self, class_count: int, feature_dim: int, settings: TlsSettings) -> None:
        super().__init__()
        is_full, side = settings.size == "full", settings.input_px
        first, depths, heads = (64, (3, 4, 6, 3), 2) if is_full else (8, (1, 1, 1, 1), 1)
        self.published_weights = "resnet34.tv_in1k" if is_full else None
        widths = [first * 2**level for level in range(4)]
        self.stem = nn.Sequential(
            nn.Conv2d(3, first, 7, padding=3, bias=False),
            nn.BatchNorm2d(first),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
        )
        self.residual = nn.ModuleList(map(_residual_stage, [first, *widths], widths, depths))
        self.multi_scale = nn.ModuleList(
            [
                nn.Sequential(
                    _MultiScale(3, [first // part for part in (2, 4, 8, 8)]), LayerNorm2d(first)
                ),
                *(nn.Sequential(LayerNorm2d(w), _MultiScale(w, [w, w])) for w in widths[:-1]),
            ]
        )
        self.swin = nn.ModuleList(
            SwinTransformerStage(
                width,
                width,
                (side // 2 ** (level + 1),) * 2,
                depth=2,
                downsample=False,
                num_heads=heads * 2**level,
                window_size=side // 16 if is_full else 4,
                drop_path=settings.dropout * level / 3,
            )
            for level, width in enumerate(widths)
        )
        for block in (
            block
            for stage in self.swin.children()
            for block in stage.get_submodule("blocks").children()
        ):
            block.mlp = nn.Sequential(block.get_submodule("mlp"), _ChannelAttention())
        steps = list(pairwise(widths[::-1]))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(*sizes, 2, stride=2) for sizes in steps)
        self.joins = nn.ModuleList(convolution(*sizes) for sizes in steps)
        self.head = nn.Conv2d(first, class_count, 1)

    def forward(self, images: Tensor, context: Tensor | None = None) -> Tensor:
        maps = [normalise(images)]
        state = self.stem(maps[0])
        for residual, multi_scale, swin in zip(
            self.residual, self.multi_scale, self.swin, strict=True
        ):
            state = residual(state) + multi_scale(maps[-1])
            state = swin(state.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            maps.append(state)
        for up, join, skip in zip(self.ups, self.joins, maps[-2:0:-1], strict=True):
            state = join(torch.cat([up(state), skip], dim=1))
        # The two are linear, so this order gives the same logits from fewer channels.
        return functional.interpolate(self.head(state), scale_factor=2, mode="bilinear")

    def load_pretrained(self, name: str) -> None:
        resnet = timm.create_model(name, pretrained=True)
        theirs = (
            resnet.conv1,
            resnet.bn1,
            resnet.layer1,
            resnet.layer2,
            resnet.layer3,
            resnet.layer4,
        )
        for own, part in zip((*self.stem[:2], *self.residual), theirs, strict=True):
            own.load_state_dict(part.state_dict())
