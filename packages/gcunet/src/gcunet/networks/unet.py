"""U-Net (Ronneberger et al. 2015), with padding and batch normalisation."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from gcunet.networks.base import SegmentationNetwork, two_convolutions
from gcunet.settings import TlsSettings


class Contraction(nn.Module):
    """Two convolutions at each level, with max-pooling between levels."""

    def __init__(self, widths: Sequence[int], leak: float = 0.0) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            two_convolutions(*sizes, leak) for sizes in pairwise([3, *widths])
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Images in 0-1 to each level's map, the coarsest first."""
        maps = [self.levels[0](images * 2 - 1)]
        for level in self.levels[1:]:
            maps.append(level(functional.max_pool2d(maps[-1], 2)))
        return maps[::-1]


class UNet(SegmentationNetwork):
    def __init__(self, class_count: int, feature_dim: int, settings: TlsSettings) -> None:
        super().__init__()
        first = {"full": 64, "small": 8}[settings.size]
        self.widths = [first * 2**level for level in reversed(range(5))]
        self.down = Contraction(self.widths[::-1])
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(*sizes, 2, stride=2) for sizes in pairwise(self.widths)
        )
        self.joins = nn.ModuleList(two_convolutions(*sizes) for sizes in pairwise(self.widths))
        self.head = nn.Conv2d(first, class_count, 1)

    def forward(self, images: Tensor, context: Tensor | None = None) -> Tensor:
        state, *skips = self.down(images)
        for level, (up, join, skip) in enumerate(zip(self.ups, self.joins, skips, strict=True)):
            state = join(torch.cat([up(state), self.passed(level, skip, state)], dim=1))
        return self.head(state)

    def passed(self, level: int, skip: Tensor, coarser: Tensor) -> Tensor:
        """What the decoder gets of a skip."""
        return skip
