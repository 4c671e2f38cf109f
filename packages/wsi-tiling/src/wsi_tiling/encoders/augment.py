"""Random changes of stain and focus, for the networks that the toolkit trains."""

import torch
from torch import Tensor
from torch.nn import functional

# Optical densities of haematoxylin, eosin and the rest (Ruifrok and Johnston 2001).
_STAINS = torch.tensor([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


def jitter_stain(images: Tensor, strength: float = 1.0) -> Tensor:
    """Give each image (b, 3, h, w; 0-1) another lab's dyes, section thickness and focus."""
    count = len(images)

    def uniform(spread: float, *shape: int) -> Tensor:
        return (torch.rand(count, *shape) * 2 - 1) * spread * strength

    amounts = (uniform(0.35, 3, 1) + uniform(0.3, 1, 1)).exp()
    dyes = (_STAINS + uniform(0.08, 3, 3)).clamp(min=0)
    mixing = (torch.linalg.inv(_STAINS) @ (amounts * dyes)).to(images.device)
    density = torch.einsum("bchw,bcd->bdhw", -images.clamp(min=1 / 255).log(), mixing)
    glass = uniform(0.05, 3, 1, 1).abs().to(images.device)
    images = (-density - glass).exp()
    blurred = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    # Below zero this sharpens.
    return torch.lerp(images, blurred, uniform(0.7, 1, 1, 1).to(images.device)).clamp(0, 1)
