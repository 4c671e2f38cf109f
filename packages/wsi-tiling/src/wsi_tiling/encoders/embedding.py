"""From a slide's tiles to their features."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsi_core import InputError, Progress, TileBag, TileGrid, no_progress
from wsi_tiling.encoders.encoder import Encoder
from wsi_tiling.reading import read_tiles
from wsi_tiling.slide import Slide

_MIN_INPUT_PX = 16
_BATCH_PIXELS = {"cpu": 16 * 224**2, "cuda": 128 * 224**2}


@dataclass
class Pace:
    """Adds up where the time of embedding went."""

    tiles: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    """With the network idle for want of pixels."""


def embed_tiles(
    slide: Slide,
    grid: TileGrid,
    encoder: Encoder,
    *,
    batch_size: int | None = None,
    workers: int | None = None,
    progress: Progress = no_progress,
    pace: Pace | None = None,
    most_damaged: int | None = None,
) -> TileBag:
    """Embed the tiles of `grid` while the next are read. Damaged tiles are left out of the bag."""
    if not len(grid) or grid.size_px is None or grid.mpp is None:
        raise InputError(slide.path, "there are no tiles to embed", "Check its tissue outline.")
    pace, start = pace or Pace(), time.perf_counter()
    tile_um = grid.size_px * grid.mpp
    input_px = encoder.input_px or round(tile_um / (encoder.input_mpp or grid.mpp))
    if input_px < _MIN_INPUT_PX:
        cause = f"tiles of {tile_um:g} µm are too small for {encoder.name}"
        raise InputError(slide.path, cause, "Use a larger --size or --mpp.")
    as_read = replace(grid, size_px=input_px, mpp=tile_um / input_px)
    batches = read_tiles(
        slide,
        as_read,
        batch_size=batch_size or max(1, _BATCH_PIXELS[encoder.device.type] // input_px**2),
        workers=workers,
        most_damaged=most_damaged,
    )
    features, done = None, np.zeros(len(grid), bool)
    for rows, batch in _run(encoder, batches, pace):
        if features is None:
            features = np.empty((len(grid), batch.shape[1]), np.float32)
        features[rows], done[rows] = batch.numpy(), True
        progress("Embedding tiles", int(rows[-1]) + 1, len(grid))
    if features is None:
        features = np.empty((len(grid), 0), np.float32)
    if not done.all():
        # What is left is still the slide's whole grid, or the same sample of it.
        features = features[done]
        grid = replace(grid.take(np.flatnonzero(done)), sampled_from=grid.sampled_from)
    if not np.isfinite(features).all():
        raise InputError(slide.path, f"{encoder.name} gave NaN features", "Try --device cpu.")
    pace.tiles += len(grid)
    pace.seconds += time.perf_counter() - start
    return TileBag(features, grid, encoder.identity, slide_path=str(slide.path.resolve()))


def _run(
    encoder: Encoder, batches: Iterator[tuple[NDArray[np.intp], NDArray[np.uint8]]], pace: Pace
) -> Iterator[tuple[NDArray[np.intp], Tensor]]:
    """On a GPU, each batch is queued before the one before it is waited for."""
    queued: list[tuple[NDArray[np.intp], Tensor, torch.cuda.Event]] = []
    asked_at = time.perf_counter()
    for rows, pixels in batches:
        if not queued or queued[-1][2].query():
            pace.waiting_seconds += time.perf_counter() - asked_at
        features = encoder(pixels)
        if features.is_cuda:
            copy = features.to("cpu", non_blocking=True)
            queued.append((rows, copy, torch.cuda.current_stream(features.device).record_event()))
        else:
            yield rows, features
        if len(queued) > 1:
            rows, features, copied = queued.pop(0)
            copied.synchronize()
            yield rows, features
        asked_at = time.perf_counter()
    for rows, features, copied in queued:
        copied.synchronize()
        yield rows, features
