"""Attention U-Net (Oktay et al. 2018): a U-Net whose skips are gated by the level below."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from gcunet.networks.unet import UNet
from gcunet.settings import TlsSettings


class _Gate(nn.Module):
    """x · sigmoid(ψ(ReLU(W x + V g))), computed on the coarser grid of g."""

    def __init__(self, coarser_width: int, width: int) -> None:
        super().__init__()
        self.own = nn.Conv2d(width, width, 2, stride=2, bias=False)
        self.coarser = nn.Conv2d(coarser_width, width, 1)
        self.score = nn.Conv2d(width, 1, 1)

    def forward(self, skip: Tensor, coarser: Tensor) -> Tensor:
        share = self.score((self.own(skip) + self.coarser(coarser)).relu()).sigmoid()
        return skip * functional.interpolate(share, scale_factor=2, mode="bilinear")


class AttentionUNet(UNet):
    def __init__(self, class_count: int, feature_dim: int, settings: TlsSettings) -> None:
        super().__init__(class_count, feature_dim, settings)
        # As in the paper, the finest skip has no gate.
        self.gates = nn.ModuleList(_Gate(*sizes) for sizes in pairwise(self.widths[:-1]))

    def passed(self, level: int, skip: Tensor, coarser: Tensor) -> Tensor:
        return self.gates[level](skip, coarser) if level < len(self.gates) else skip
