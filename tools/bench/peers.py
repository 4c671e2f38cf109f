"""Other readers, each given the same tiles and threads, and used in its fastest ordinary way."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import openslide
from PIL import Image

from wsi_core import TileGrid

SIZE = 224
_BATCH = 64


def level_and_side(slide: openslide.OpenSlide, grid: TileGrid) -> tuple[int, int]:
    assert grid.span_px
    level = slide.get_best_level_for_downsample(grid.span_px / SIZE * 1.02)
    return level, round(grid.span_px / slide.level_downsamples[level])


def _in_threads(read: Callable[[int], Any], count: int, threads: int) -> None:
    def batch(start: int) -> int:
        return len(np.stack([read(row) for row in range(start, min(start + _BATCH, count))]))

    with ThreadPoolExecutor(threads) as pool:
        assert sum(pool.map(batch, range(0, count, _BATCH))) == count


def openslide_reader(
    path: Path, grid: TileGrid, resampling: Image.Resampling
) -> Callable[[int], np.ndarray]:
    slide = openslide.OpenSlide(path)
    slide.set_cache(openslide.OpenSlideCache(256 * 2**20))
    (level, side), corners = level_and_side(slide, grid), np.asarray(grid.coords).tolist()
    return lambda row: np.asarray(
        slide.read_region(corners[row], level, (side, side))
        .convert("RGB")
        .resize((SIZE, SIZE), resampling)
    )


def rivals(
    path: Path, grid: TileGrid, threads: int, is_tiff: bool
) -> dict[str, Callable[[], object]]:
    def with_openslide() -> None:
        _in_threads(openslide_reader(path, grid, Image.Resampling.BICUBIC), len(grid), threads)

    found: dict[str, Callable[[], object]] = {"OpenSlide": with_openslide}
    for module, name, make in (("cucim", "cuCIM", _cucim), ("lazyslide", "LazySlide", _lazyslide)):
        # cuCIM reads none of the formats that the general path is there for.
        if find_spec(module) and (is_tiff or module != "cucim"):
            found[name] = make(path, grid, threads)
    return found


def _cucim(path: Path, grid: TileGrid, threads: int) -> Callable[[], object]:
    from cucim import CuImage

    (level, side), corners = (
        level_and_side(openslide.OpenSlide(path), grid),
        np.asarray(grid.coords).tolist(),
    )

    def run() -> None:
        CuImage.cache("per_process", memory_capacity=256)
        image = CuImage(str(path))

        def read(row: int) -> np.ndarray:
            pixels = np.asarray(image.read_region(corners[row], (side, side), level))
            method = cv2.INTER_AREA if side > 1.25 * SIZE else cv2.INTER_CUBIC
            return (
                pixels if side == SIZE else cv2.resize(pixels, (SIZE, SIZE), interpolation=method)
            )

        _in_threads(read, len(grid), threads)

    return run


def _lazyslide(path: Path, grid: TileGrid, threads: int) -> Callable[[], object]:
    import wsidata

    with warnings.catch_warnings(action="ignore"):
        slide = wsidata.open_wsi(path, reader="openslide", attach_thumbnail=False)
        spec = wsidata.TileSpec.from_wsidata(slide, SIZE, mpp=grid.mpp)
        wsidata.io.add_tiles(slide, "tiles", grid.coords, spec, np.zeros(len(grid), int))

    def run() -> None:
        tiles = slide.ds.tile_images()
        tiles[0]  # Opens the slide before the threads race to.
        _in_threads(lambda row: tiles[row]["image"], len(grid), threads)

    return run
