"""The mean of the tiles, and one linear layer."""

from torch import Tensor, nn

from carmil.mil.base import MilOutput, masked_mean


class MeanPool(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.head = nn.Linear(dim, 1)

    def forward(self, features: Tensor, mask: Tensor) -> MilOutput:
        return MilOutput(self.head(masked_mean(features, mask))[:, 0])
