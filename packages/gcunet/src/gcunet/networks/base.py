"""What training and segmentation need from any network."""

from abc import ABC, abstractmethod
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from gcunet.settings import TlsSettings
from wsi_core import InputError
from wsi_graphs import DGLGraph
from wsi_tiling.encoders.encoder import IMAGENET_MEAN, IMAGENET_STD

UNLABELLED = 255
SURROUNDINGS_SCALE = 4
ContextKind = Literal["graph", "surroundings"] | None


class SegmentationNetwork(nn.Module, ABC):
    """Built as `Network(class_count, feature_dim, settings)`; class 0 is background.

    Only `forward` must be written. The layer that makes the logits is called `head`, so that
    fine-tuning can replace it.
    """

    hops = 0
    """How many steps away on the tile graph a tile's context reaches."""
    published_weights: str | None = None
    """The timm model that `load_pretrained` can start from."""

    @classmethod
    def context_kind(cls, settings: TlsSettings) -> ContextKind:
        """What `forward` gets beside a tile: the result of `context`; a picture of the same size,
        centred on it and `SURROUNDINGS_SCALE` times coarser; or nothing.
        """
        return None

    def context(self, graph: DGLGraph, features: Tensor) -> Tensor:
        """Tile features (nodes, feature_dim) to one context vector for each tile."""
        raise NotImplementedError

    @abstractmethod
    def forward(self, images: Tensor, context: Tensor | None = None) -> Tensor:
        """Images (b, 3, h, w) in 0-1, with their tiles' context, to logits (b, classes, h, w)."""

    def loss(self, images: Tensor, context: Tensor | None, labels: Tensor) -> Tensor:
        return cross_entropy(self(images, context), labels)

    def load_pretrained(self, name: str) -> None:
        """Start from published weights, before training."""
        raise NotImplementedError


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over labelled pixels; 0 if there is none."""
    total = functional.cross_entropy(
        logits.float(), labels, ignore_index=UNLABELLED, reduction="sum"
    )
    return total / (labels != UNLABELLED).sum().clamp(min=1)


def convolution(width_in: int, width: int, leak: float = 0.0) -> nn.Sequential:
    """3 × 3 and padded, with batch normalisation and a ReLU."""
    return nn.Sequential(
        nn.Conv2d(width_in, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.LeakyReLU(leak, inplace=True) if leak else nn.ReLU(inplace=True),
    )


def two_convolutions(width_in: int, width: int, leak: float = 0.0) -> nn.Sequential:
    return nn.Sequential(convolution(width_in, width, leak), convolution(width, width, leak))


def require_multiple(settings: TlsSettings, step_px: int, at_least_px: int = 0) -> None:
    if settings.input_px % step_px or settings.input_px < at_least_px:
        cause = f"it cannot take tiles of {settings.input_px} px"
        remedy = (
            f"Make tile_px + 2 × margin_px a multiple of {step_px}, and at least "
            f"{max(step_px, at_least_px)}."
        )
        raise InputError(f"--network {settings.network}", cause, remedy)


def normalise(images: Tensor) -> Tensor:
    """Images in 0-1, as networks that were pretrained on ImageNet expect them."""
    mean, std = images.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    return (images - mean) / std
