"""Synthetic inputs of any size, for the growth benchmarks. Nothing was tuned on these."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from wsi_cohort.synthetic import synthetic_outcomes
from wsi_core import EncoderIdentity, TileBag, TileGrid, write_bag
from wsi_tiling import Outline, write_annotations
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import MATURITIES, synthetic_slide


def bag(tiles: int, dim: int = 768, seed: int = 0) -> TileBag:
    """Tiles on a square, a third of whose places are empty."""
    rng, side = np.random.default_rng(seed), math.ceil(math.sqrt(1.5 * tiles))
    places = np.column_stack(np.divmod(np.sort(rng.choice(side**2, tiles, False)), side)[::-1])
    grid = TileGrid(
        positions=places.astype(float), coords=places * 448, span_px=448, size_px=224, mpp=0.5
    )
    return TileBag(rng.standard_normal((tiles, dim), np.float32), grid, EncoderIdentity("noise"))


def names(count: int) -> list[str]:
    return [f"synthetic-{number}" for number in range(count)]


def write_bags(folder: Path, count: int, tiles: int, dim: int) -> Path:
    for seed, name in enumerate(names(count)):
        write_bag(folder / "bags" / f"{name}.h5", bag(tiles, dim, seed))
    return folder / "bags"


def write_clinical(folder: Path, count: int) -> Path:
    """With a score, covariates, and 30 further columns as a download has them."""
    rng = np.random.default_rng(0)
    table = synthetic_outcomes(score := rng.normal(size=count)).assign(
        patient=names(count),
        score=score,
        age=rng.integers(30, 90, count),
        stage=rng.choice(["I", "II", "III", "IV"], count),
        site=rng.integers(20, size=count),
        fold=np.arange(count) % 5 + 1,
        **{f"note_{number}": "[Not Available]" for number in range(30)},
    )
    table["time"] += rng.random(count).round(3)
    pd.DataFrame(table).to_csv(path := folder / "clinical.csv", index=False)
    return path


def write_tiny_slides(folder: Path, count: int) -> Path:
    """Their outline files are in `outlines`."""
    slide = synthetic_slide(0, side_um=400, tls=("E-TLS",))
    write_pyramid(first := folder / "tiny.tif", slide.pixels, slide.mpp)
    (slides := folder / "slides").mkdir()
    for name in names(count):
        (slides / f"{name}.tif").write_bytes(first.read_bytes())
        write_annotations(folder / "outlines" / f"{name}.geojson", slide.outlines)
    return slides


def blob(centre: tuple[float, float], radius: float, vertices: int) -> shapely.Polygon:
    """Its edge is as rough as a traced one: every vertex counts."""
    angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    rough = np.random.default_rng(vertices).uniform(-3, 3, vertices) / vertices
    reach = radius * (0.9 + 0.05 * np.sin(5 * angles) + rough.clip(-0.04, 0.04))
    return shapely.Polygon(
        centre + np.column_stack([np.cos(angles), np.sin(angles)]) * reach[:, None]
    )


def outlines(count: int, vertices: int, side_px: float, shift: float = 0) -> list[Outline]:
    """Objects on a lattice; every tenth is to be ignored, and every tenth is background."""
    across, labels = math.ceil(math.sqrt(count)), (*(MATURITIES * 3)[:8], "Ignore", "BG")
    step = side_px / across
    return [
        Outline(
            labels[index % 10],
            blob(((x + 0.5 + shift) * step, (y + 0.5) * step), step / 3, vertices),
        )
        for index in range(count)
        for y, x in [divmod(index, across)]
    ]
