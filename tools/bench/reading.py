"""Tiles per second beside other readers, and memory on a very large slide."""

import math
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

import peers
from built_slides import build_slide
from timing import race
from wsi_core import TileGrid
from wsi_tiling import Slide, find_tissue, open_slide, plan_tiles, read_tiles
from wsi_tiling.slide import available_cpus


def _compare(
    title: str,
    slide_mpp: float,
    *,
    tiles: int = 2500,
    mpp: float = 0.5,
    codec: str = "jpeg",
    sample: int | None = None,
    fast: bool = True,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        side = round(tiles**0.5) * round(peers.SIZE * mpp / slide_mpp)
        path, threads = (
            build_slide(Path(folder, "slide.svs"), side, slide_mpp, codec),
            available_cpus(),
        )
        slide = open_slide(path, fast=fast)
        grid = plan_tiles(slide, find_tissue(slide), mpp)
        grid = grid.take(grid.draw(sample or len(grid), np.random.default_rng(0)))

        probe = grid.take(grid.draw(60, np.random.default_rng(1)))
        reference = peers.openslide_reader(path, probe, Image.Resampling.LANCZOS)
        worst = min(
            cv2.PSNR(pixels, reference(row))
            for row, pixels in enumerate(next(read_tiles(slide, probe))[1])
        )

        def ours() -> None:
            batches = read_tiles(open_slide(path, fast=fast), grid, workers=threads)
            assert sum(len(rows) for rows, _ in batches) == len(grid)

        title = f"{title} ({len(grid):,} tiles, worst PSNR {min(worst, 99):.1f} dB)"
        race(
            title,
            {"ours": ours, **peers.rivals(path, grid, threads, fast)},
            rounds=2,
            items=len(grid),
        )
        if tiles >= 10_000 and not sample:
            limit = len(grid) / _decoding_seconds(slide, grid, threads)
            print(f"  Decoding alone would allow {limit:,.0f}/s")


def _decoding_seconds(slide: Slide, grid: TileGrid, threads: int) -> float:
    level, _ = slide.level_for((grid.span_px or 0) / peers.SIZE)
    columns, rows = (
        range(math.ceil(a / b)) for a, b in zip(level.size_px, level.block_px, strict=True)
    )
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda row: sum(len(level.block(column, row)) for column in columns), rows))
    return time.perf_counter() - start


def headline(_: torch.device) -> None:
    for codec in ("jpeg", "jpeg-rgb"):
        _compare(f"20x {codec}", 0.5, tiles=10_000, codec=codec)
        _compare(f"40x {codec}", 0.25, tiles=10_000, codec=codec)


def other_cases(_: torch.device) -> None:
    _compare("1 µm/px from 20x", 0.5, mpp=1, tiles=1600)
    _compare("1 µm/px from 40x", 0.25, mpp=1)
    _compare("0.2527 µm/px slide", 0.2527, tiles=1600)
    _compare("0.46 µm/px slide", 0.46)
    _compare("Scattered, 20x", 0.5, tiles=40_000, sample=1000)
    _compare("Scattered, 40x", 0.25, tiles=10_000, sample=500)
    _compare("JPEG 2000, 20x", 0.5, codec="jpeg2000", tiles=900)
    _compare("JPEG 2000, 40x", 0.25, codec="jpeg2000", tiles=400)
    _compare("Deflate, 20x", 0.5, codec="deflate", tiles=900)
    _compare("General path, 20x", 0.5, fast=False)
    _compare("General path, 40x", 0.25, fast=False, tiles=900)
    _compare("General path, scattered", 0.5, fast=False, tiles=10_000, sample=500)


_WHOLE_SLIDE = """
import sys, time
from wsi_core import TileGrid
from wsi_tiling import Slide, find_tissue, open_slide, plan_tiles, read_tiles
start, slide = time.perf_counter(), open_slide(sys.argv[1])
tiles = sum(len(rows) for rows, _ in read_tiles(slide, plan_tiles(slide, find_tissue(slide))))
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(f"{tiles:,} tiles in {time.perf_counter() - start:.0f} s, peak {int(peak) / 1e6:.2f} GB")
"""


def memory(_: torch.device) -> None:
    for factors in ((1, 4, 16), (1,)):
        with tempfile.TemporaryDirectory() as folder:
            path = build_slide(Path(folder, "slide.svs"), 100_000, 0.25, factors=factors)
            print(f"100,000 px square, all tissue, levels {factors}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", _WHOLE_SLIDE, path], check=True)
