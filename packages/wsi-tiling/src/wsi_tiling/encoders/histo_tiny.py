"""histo-tiny: the built-in, fully convolutional tissue classifier. See its model card."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from wsi_tiling.encoders.encoder import Encoder, EncoderEntry

NAME = "histo-tiny-v1"
CLASSES = ("adipose", "complex", "debris", "empty", "lympho", "mucosa", "stroma", "tumor")
MPP = 2.0
STRIDE_PX = 8
WEIGHTS = Path(__file__).parent / "weights" / f"{NAME}.safetensors"


def _stage(channels_in: int, channels: int) -> nn.Sequential:
    # An even kernel centres each output on the pixels that it replaces.
    return nn.Sequential(
        nn.Conv2d(channels_in, channels, 4, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(channels),
        nn.ReLU(inplace=True),
        nn.Conv2d(channels, channels, 3, padding=1, bias=False),
        nn.BatchNorm2d(channels),
        nn.ReLU(inplace=True),
    )


class HistoTiny(nn.Module):
    """Takes images (b, 3, h, w) in 0-1 at 2 µm/px."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList([_stage(3, 32), _stage(32, 48), _stage(48, 80)])
        self.head = nn.Conv2d(80, len(CLASSES), 1)

    def _maps(self, images: Tensor) -> list[Tensor]:
        maps = [images * 4 - 2.5]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def forward(self, images: Tensor) -> Tensor:
        """Features (b, 160): the mean of every stage, so plain texture is kept beside class."""
        return torch.cat([features.mean(dim=(2, 3)) for features in self._maps(images)], dim=1)

    def classify(self, images: Tensor) -> Tensor:
        """Logits (b, classes, h / 8, w / 8)."""
        return self.head(self._maps(images)[-1])


def load_histo_tiny() -> HistoTiny:
    network = HistoTiny()
    network.load_state_dict(safetensors.torch.load_file(WEIGHTS))
    return network.eval()


HISTO_TINY = EncoderEntry(
    lambda _: Encoder(
        name=NAME, network=load_histo_tiny(), mean=(0, 0, 0), std=(1, 1, 1), input_mpp=MPP
    ),
    licence="Apache-2.0; trained on Kather et al. 2016 (CC BY 4.0)",
)
