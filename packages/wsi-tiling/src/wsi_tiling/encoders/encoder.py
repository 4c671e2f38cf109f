"""A frozen network with the preprocessing that belongs to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wsi_core import EncoderIdentity
from wsi_core.models import ShrinkingBatches, hash_weights

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# On a CPU, a few tiles at a time keep the activations in the cache: half as fast again as 32.
_CPU_PIXELS_PER_THREAD = 2 * 224**2


def to_images(pixels: NDArray[np.uint8], device: torch.device) -> Tensor:
    """uint8 (b, h, w, 3) to float (b, 3, h, w) in 0-1. A GPU is sent bytes, and converts them."""
    batch = torch.from_numpy(pixels)
    if device.type == "cuda":
        batch = batch.pin_memory().to(device, non_blocking=True)
    return batch.permute(0, 3, 1, 2).float().div_(255)


@dataclass(frozen=True, kw_only=True, eq=False)
class Encoder:
    name: str
    """What `load_encoder` takes to load it again."""
    network: nn.Module
    """Normalised images (b, 3, h, w) to features (b, d)."""
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    input_px: int | None = None
    """Tiles are read at this size, for a network that takes no other."""
    input_mpp: float | None = None
    """Tiles are read at this scale, for a network that knows no other."""
    licence: str = "see the model's own page"

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @cached_property
    def identity(self) -> EncoderIdentity:
        steps = f"mean={list(self.mean)} std={list(self.std)}"
        steps += f" input_px={self.input_px} input_mpp={self.input_mpp}"
        return EncoderIdentity(self.name, hash_weights(self.network.state_dict()), steps)

    @cached_property
    def _normalisation(self) -> tuple[Tensor, ...]:
        """The mean and the deviation, unless they change nothing."""
        if not any(self.mean) and set(self.std) == {1}:
            return ()
        return torch.tensor([self.mean, self.std], device=self.device)[..., None, None].unbind()

    @cached_property
    def _batches(self) -> ShrinkingBatches:
        return ShrinkingBatches()

    def __call__(self, pixels: NDArray[np.uint8]) -> Tensor:
        """uint8 (b, h, w, 3) to features (b, d) on the device. It does not wait for a GPU."""
        device, steps = self.device, self._normalisation
        on_gpu = device.type == "cuda"
        budget = _CPU_PIXELS_PER_THREAD * torch.get_num_threads()
        if not on_gpu:
            self._batches.limit = max(1, budget // (pixels.shape[1] * pixels.shape[2]))

        def embed(rows: slice) -> Tensor:
            images = to_images(pixels[rows], device)
            return self.network(images.sub_(steps[0]).div_(steps[1]) if steps else images)

        # float16 has three more bits than bfloat16, and keeps features close to a CPU's.
        with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=on_gpu):
            return torch.cat(self._batches(embed, len(pixels))).float()


@dataclass(frozen=True)
class EncoderEntry:
    """A registry line: how to build an encoder, and what a user must know first."""

    build: Callable[[Path | None], Encoder]
    """Given the user's own copy of the weights, or None to download them."""
    licence: str
    repository: str | None = None
    """On Hugging Face; None for built-in weights."""

    @property
    def is_ready(self) -> bool:
        """Whether it loads with no download."""
        from huggingface_hub import try_to_load_from_cache

        return self.repository is None or any(
            isinstance(try_to_load_from_cache(self.repository, name), str) for name in WEIGHT_FILES
        )


WEIGHT_FILES = ("pytorch_model.bin", "model.safetensors")
