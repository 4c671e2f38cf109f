"""What training and segmentation need from any network."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from wsi_graphs import DGLGraph


class SegmentationNetwork(nn.Module, ABC):
    """Built as `Network(class_count, feature_dim, settings)`; class 0 is background."""

    hops: int
    """How many steps away on the tile graph a tile's context reaches."""

    @abstractmethod
    def context(self, graph: DGLGraph, features: Tensor) -> Tensor:
        """Tile features (nodes, feature_dim) to one context vector for each tile."""

    @abstractmethod
    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        """Images (b, 3, h, w) in 0-1, with their tiles' context, to logits (b, classes, h, w)."""

    @abstractmethod
    def load_pretrained(self, name: str) -> None:
        """Start from published weights, before training."""
