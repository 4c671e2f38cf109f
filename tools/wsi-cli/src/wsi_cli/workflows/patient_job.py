"""One patient's risk, with the maps and the most telling tiles of their slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from carmil import SurvivalModel
from carmil.prediction import Values
from carmil.shift import summarise
from wsi_cli.reports.heatmaps import Panel, backdrop, slide_of, write_heatmap
from wsi_cli.reports.overlays import save_picture
from wsi_cohort import Result
from wsi_cohort.run_folder import HEATMAPS, STATE
from wsi_core import InputError, TileBag, atomic_path, read_bag
from wsi_tiling import Slide
from wsi_tiling.outlines.geojson import write_tiles

_GALLERY_TILES = 6
"""Of each slide, at each end."""
_GALLERY_PX = 224


@lru_cache(maxsize=1)
def load_survival_model(folder: Path, weights: str, device: str) -> SurvivalModel:
    """`weights` is the model's fingerprint, so that one retrained in place is loaded again."""
    return SurvivalModel.load(folder, device)


@dataclass(frozen=True)
class BagSource:
    slide: str
    path: Path
    slide_path: Path | None = None


@dataclass(frozen=True)
class PatientJob:
    model: Path
    weights: str
    device: str
    features_encoder: str | None
    features_mpp: float | None

    def __call__(self, sources: Sequence[BagSource], staging: Path) -> Result:
        bags = [read_bag(source.path) for source in sources]
        model = load_survival_model(self.model, self.weights, self.device)
        found = model.explain(
            bags, features_encoder=self.features_encoder, features_mpp=self.features_mpp
        )
        gallery = []
        for index, (source, bag) in enumerate(zip(sources, bags, strict=True)):
            maps = {"contribution": found.contributions[index]}
            maps |= {"attention": found.attention[index]} if found.attention else {}
            with slide_of(bag, source.slide_path) as slide:
                _write_maps(staging / HEATMAPS, source.slide, bag, maps, slide)
                gallery += _write_extremes(staging, source.slide, bag, maps["contribution"], slide)
        is_seen = not set(model.config.seen_bags).isdisjoint(bag.digest() for bag in bags)
        extras = {"summary": summarise(bags), "has_seen_bag": is_seen, "gallery": gallery}
        return Result(values=found.values | extras)


def _write_maps(
    folder: Path, name: str, bag: TileBag, maps: dict[str, Values], slide: Slide | None
) -> None:
    grid, behind = bag.grid, backdrop(slide)
    # One scale about zero, so that red is a higher risk than the training cohort's on any slide.
    reach = float(np.percentile(np.abs(maps["contribution"]), 99)) or 1.0
    panel = Panel(maps["contribution"], "RdBu_r", (-reach, reach))
    label = "Contribution to risk_z"
    write_heatmap(folder / f"{name}.contribution.png", grid, [panel], label, behind)
    if "attention" in maps:
        label = "Attention (1 = the average tile)"
        write_heatmap(folder / f"{name}.png", grid, [Panel(maps["attention"])], label, behind)
    places = dict(zip(("column", "row"), grid.positions.T, strict=True))
    if grid.coords is not None:
        places |= dict(zip(("x_px", "y_px"), grid.coords.T, strict=True))
    with atomic_path(folder / f"{name}.csv") as partial:
        pd.DataFrame(places | maps).to_csv(partial, index=False, float_format="%.6g")
    if grid.coords is not None and grid.span_px:
        # Our own tiles are counted from the corner of the slide's bounds.
        ours = (grid.coords[0] - grid.positions[0] * grid.span_px) * bool(bag.slide_path)
        origin = slide.bounds_px[:2] if slide else tuple(np.rint(ours).astype(int).tolist())
        write_tiles(folder / f"{name}.geojson", grid, maps, panel.colours(), origin)


def _write_extremes(
    staging: Path, name: str, bag: TileBag, values: Values, slide: Slide | None
) -> list[dict[str, Any]]:
    grid, order, rows = bag.grid, np.argsort(values, kind="stable"), []
    if slide is None or grid.coords is None or not grid.span_px:
        return []
    for row in np.union1d(order[:_GALLERY_TILES], order[-_GALLERY_TILES:]).tolist():
        x, y = grid.coords[row].tolist()
        try:
            pixels = slide.read((x, y, grid.span_px, grid.span_px), (_GALLERY_PX,) * 2)
        except InputError:
            continue  # A damaged tile is only missing from the gallery.
        file = f"{STATE}/tiles/{name}/{row}.jpg"
        save_picture(staging / file, Image.fromarray(pixels))
        rows.append(
            {"slide": name, "x_px": x, "y_px": y, "contribution": float(values[row]), "file": file}
        )
    return rows
