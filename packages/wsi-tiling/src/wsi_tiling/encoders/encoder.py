"""A frozen network with the preprocessing that belongs to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wsi_core import EncoderIdentity
from wsi_core.models import hash_weights, mixed_precision

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def to_images(pixels: NDArray[np.uint8], device: torch.device) -> Tensor:
    """uint8 (b, h, w, 3) to float (b, 3, h, w) in 0-1, converted on the device."""
    return torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).float().div_(255)


@dataclass(frozen=True, kw_only=True, eq=False)
class Encoder:
    name: str
    network: nn.Module
    """Normalised images (b, 3, h, w) to features (b, d)."""
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    input_px: int | None = None
    """Tiles are read at this size, for a network that takes no other."""
    input_mpp: float | None = None
    """Tiles are read at this scale, for a network that knows no other."""

    @cached_property
    def identity(self) -> EncoderIdentity:
        steps = f"mean={list(self.mean)} std={list(self.std)}"
        steps += f" input_px={self.input_px} input_mpp={self.input_mpp}"
        return EncoderIdentity(self.name, hash_weights(self.network.state_dict()), steps)

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """uint8 (b, h, w, 3) to features (b, d)."""
        device = next(self.network.parameters()).device
        mean, std = torch.tensor([self.mean, self.std], device=device)[..., None, None]
        with torch.inference_mode(), mixed_precision(device):
            return (
                self.network(to_images(pixels, device).sub_(mean).div_(std)).float().cpu().numpy()
            )


@dataclass(frozen=True)
class EncoderEntry:
    """A registry line: how to build an encoder, and what a user must know first."""

    build: Callable[[], Encoder]
    licence: str
    hub_file: tuple[str, str] | None = None
    """The Hugging Face repository and one file of it; None for built-in weights."""

    @property
    def is_ready(self) -> bool:
        """Whether it loads with no download."""
        from huggingface_hub import try_to_load_from_cache

        return self.hub_file is None or isinstance(try_to_load_from_cache(*self.hub_file), str)
