"""TransMIL (Shao et al. 2021): the transformer, with its pyramid position encoding."""

import math

import torch
from torch import Tensor, nn

from carmil.layout import Layouts
from carmil.mil.base import MilOutput
from carmil.mil.transformer import MILTransformer


class PositionalMILTransformer(MILTransformer):
    """Tiles are folded into a square in reading order, and depthwise convolutions are added."""

    uses_layouts = True

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.pyramid = nn.ModuleList(
            nn.Conv2d(dim, dim, side, padding="same", groups=dim) for side in (3, 5, 7)
        )

    def forward(self, features: Tensor, mask: Tensor, layouts: Layouts) -> MilOutput:  # type: ignore[override]
        risks, attention = [], torch.zeros(mask.shape, device=mask.device)
        for row, (bag, layout) in enumerate(zip(features, layouts, strict=True)):
            order = torch.from_numpy(layout.reading_order()).to(bag.device)
            # The first tiles are repeated to fill the square.
            order = order[torch.arange(math.ceil(math.sqrt(len(order))) ** 2) % len(order)]
            risk, weights = self.pool(bag[None, order])
            attention[row].index_add_(0, order, weights[0])
            risks.append(risk)
        return MilOutput(torch.cat(risks), attention)

    def between(self, tokens: Tensor) -> Tensor:
        square = tokens[:, 1:].mT.unflatten(2, (math.isqrt(tokens.shape[1] - 1), -1))
        square = sum((convolution(square) for convolution in self.pyramid), square)
        return torch.cat([tokens[:, :1], square.flatten(2).mT], dim=1)
