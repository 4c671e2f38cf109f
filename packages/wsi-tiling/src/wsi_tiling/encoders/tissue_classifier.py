"""histo-tiny-v2: the tissue classifier behind the screen and the gate. See the model card."""

from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from wsi_tiling.encoders.histo_tiny import CLASSES

NAME = "histo-tiny-v2"
MPP = 2.0
STRIDE_PX = 8
REACH_PX = 19
"""How far beyond its own square an output looks."""
WEIGHTS = Path(__file__).parent / "weights" / f"{NAME}.safetensors"
# Channels, kernel and stride. An even kernel centres each output on the pixels that it replaces.
_LAYERS = ((16, 4, 2), (32, 4, 2), (32, 3, 1), (80, 4, 2), (80, 3, 1))


class TissueClassifier(nn.Module):
    """Images (b, 3, h, w) in 0-1 at 2 µm/px to logits (b, classes, h / 8, w / 8)."""

    def __init__(self, class_count: int = len(CLASSES)) -> None:
        super().__init__()
        self.layers, width = nn.Sequential(), 3
        for channels, kernel, stride in _LAYERS:
            self.layers.append(nn.Conv2d(width, channels, kernel, stride, 1, bias=False))
            self.layers.extend([nn.BatchNorm2d(channels), nn.ReLU(inplace=True)])
            width = channels
        self.head = nn.Conv2d(width, class_count, 1)

    def features(self, images: Tensor) -> Tensor:
        # Nearly optical density, in which a thicker section only scales the texture.
        return self.layers((images + 0.1).log_().add_(0.7))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


def load_tissue_classifier() -> TissueClassifier:
    network = TissueClassifier()
    network.load_state_dict(safetensors.torch.load_file(WEIGHTS))
    return network.eval()
