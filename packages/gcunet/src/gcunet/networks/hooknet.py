"""HookNet (van Rijthoven et al. 2021): a U-Net on the tile, hooked to one on its surroundings."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gcunet.networks.base import (
    SURROUNDINGS_SCALE,
    ContextKind,
    SegmentationNetwork,
    convolution,
    require_multiple,
    two_convolutions,
)
from gcunet.networks.unet import Contraction
from gcunet.settings import TlsSettings

_LEAK = 0.1


class _Expansion(nn.Module):
    def __init__(self, width_in: int, widths: Sequence[int]) -> None:
        super().__init__()
        sizes = zip([width_in, *widths], widths, strict=False)
        self.ups = nn.ModuleList(convolution(below, width, _LEAK) for below, width in sizes)
        self.joins = nn.ModuleList(two_convolutions(2 * width, width, _LEAK) for width in widths)

    def forward(self, state: Tensor, skips: Sequence[Tensor]) -> Tensor:
        for up, join, skip in zip(self.ups, self.joins, skips, strict=False):
            state = join(
                torch.cat([up(functional.interpolate(state, scale_factor=2)), skip], dim=1)
            )
        return state


class HookNet(SegmentationNetwork):
    """The context branch has no loss of its own, so its decoder ends at the hook."""

    def __init__(self, class_count: int, feature_dim: int, settings: TlsSettings) -> None:
        super().__init__()
        require_multiple(settings, 32)
        first = {"full": 32, "small": 8}[settings.size]
        *widths, bottom = (first * factor for factor in (1, 2, 4, 8, 10))
        self.context_down, self.down = (Contraction([*widths, bottom], _LEAK) for _ in range(2))
        # After two doublings, a cell of the context is as large as one of the tile's bottleneck.
        self.context_up = _Expansion(bottom, widths[:1:-1])
        self.up = _Expansion(bottom + widths[2], widths[::-1])
        self.head = nn.Conv2d(first, class_count, 1)

    @classmethod
    def context_kind(cls, settings: TlsSettings) -> ContextKind:
        return "surroundings"

    def forward(self, images: Tensor, context: Tensor | None = None) -> Tensor:
        around, *skips = self.context_down(context)
        around = self.context_up(around, skips)
        state, *skips = self.down(images)
        border = state.shape[-1] * (SURROUNDINGS_SCALE - 1) // 2
        hook = around[..., border:-border, border:-border]
        return self.head(self.up(torch.cat([state, hook], dim=1), skips))
