"""Tile encoders. Needs the `encoders` extra."""

from wsi_tiling.encoders.embedding import Pace, embed_tiles
from wsi_tiling.encoders.encoder import Encoder, to_images
from wsi_tiling.encoders.registry import DEFAULT_ENCODER, ENCODERS, load_encoder

__all__ = [
    "DEFAULT_ENCODER",
    "ENCODERS",
    "Encoder",
    "Pace",
    "embed_tiles",
    "load_encoder",
    "to_images",
]
