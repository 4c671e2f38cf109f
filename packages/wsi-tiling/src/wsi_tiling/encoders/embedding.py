"""From a slide's tiles to their features."""

from dataclasses import replace

import numpy as np

from wsi_core import InputError, Progress, TileBag, TileGrid, no_progress
from wsi_tiling.encoders.encoder import Encoder
from wsi_tiling.slide import Slide
from wsi_tiling.tiles import read_tiles


def embed_tiles(
    slide: Slide,
    grid: TileGrid,
    encoder: Encoder,
    *,
    batch_size: int = 32,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> TileBag:
    """Embed every tile of `grid`. Reading overlaps with the network."""
    if not len(grid) or grid.size_px is None or grid.mpp is None:
        raise InputError(slide.path, "there are no tiles to embed", "Check its tissue outline.")
    tile_um = grid.size_px * grid.mpp
    input_px = encoder.input_px or round(tile_um / (encoder.input_mpp or grid.mpp))
    as_read = replace(grid, size_px=input_px, mpp=tile_um / input_px)
    features = None
    for rows, pixels in read_tiles(slide, as_read, batch_size=batch_size, workers=workers):
        batch = encoder(pixels)
        if features is None:
            features = np.empty((len(grid), batch.shape[1]), np.float32)
        features[rows] = batch
        progress("Embedding tiles", int(rows[-1]) + 1, len(grid))
    assert features is not None
    return TileBag(features, grid, encoder.identity, slide_path=str(slide.path.resolve()))
