"""histo-tiny-v2: the tissue classifier behind the screen and the gate. See the model card."""

import copy
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wsi_core.models import cpu_has_bfloat16
from wsi_tiling.encoders.encoder import to_images
from wsi_tiling.encoders.histo_tiny import CLASSES

NAME = "histo-tiny-v2"
MPP = 1.0
STRIDE_PX = 16
MARGIN_PX = 32
"""More than the network's reach, so that tiles agree where they meet."""
WEIGHTS = Path(__file__).parent / "weights" / f"{NAME}.safetensors"
# Channels, kernel and stride. An even kernel centres each output on the pixels that it replaces.
_LAYERS = ((16, 4, 2), (24, 4, 2), (48, 4, 2), (80, 4, 2), (80, 3, 1))


def _densities(images: Tensor) -> Tensor:
    """Nearly optical density, in which a thicker section only scales the texture."""
    return (images + 0.1).log_().add_(0.7)


_DENSITY_OF_BYTE = _densities(torch.arange(256) / 255).numpy()


class TissueClassifier(nn.Module):
    """Images (b, 3, h, w) in 0-1 at 1 µm/px to logits (b, classes, h / 16, w / 16)."""

    def __init__(self, class_count: int = len(CLASSES)) -> None:
        super().__init__()
        self.layers, width = nn.Sequential(), 3
        for channels, kernel, stride in _LAYERS:
            self.layers.append(nn.Conv2d(width, channels, kernel, stride, 1, bias=False))
            self.layers.extend([nn.BatchNorm2d(channels), nn.ReLU(inplace=True)])
            width = channels
        self.head = nn.Conv2d(width, class_count, 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.layers(_densities(images)))

    def classify(self, pixels: NDArray[np.uint8]) -> Tensor:
        """The same from uint8 (b, h, w, 3). On a CPU, a table saves five passes over the pixels.

        One that has bfloat16 uses it in all but the head, which halves the time.
        """
        if (device := self.head.weight.device).type != "cpu":
            return self(to_images(pixels, device))
        looked_up = cv2.LUT(pixels.reshape(-1, pixels.shape[2] * 3), _DENSITY_OF_BYTE)
        with torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bfloat16()):
            hidden = self.layers(torch.from_numpy(looked_up).view(pixels.shape).permute(0, 3, 1, 2))
        return self.head(hidden.float())

    def for_inference(self) -> "TissueClassifier":
        """A quicker copy, with each normalisation folded into its convolution."""
        fast = copy.deepcopy(self).eval()
        layers: list[Any] = list(fast.layers)
        fused = map(nn.utils.fuse_conv_bn_eval, layers[::3], layers[1::3])
        fast.layers = nn.Sequential(
            *(part for pair in zip(fused, layers[2::3], strict=True) for part in pair)
        )
        return fast.to(memory_format=torch.channels_last)


def load_tissue_classifier() -> TissueClassifier:
    network = TissueClassifier()
    network.load_state_dict(safetensors.torch.load_file(WEIGHTS))
    return network.eval()
