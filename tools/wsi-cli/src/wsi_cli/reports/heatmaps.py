"""Values for each tile, drawn over the slide where it is at hand."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from wsi_cli.reports.colour_bars import TEXT_PX, ColourScale, colour_bar, write
from wsi_cli.reports.overlays import preview
from wsi_core import InputError, TileBag, TileGrid, atomic_path
from wsi_tiling import Slide, open_slide

_MAP_PX, _PANEL_PX, _MIN_BAR_PX, _GAP_PX = 720, 500, 380, 10
_OPACITY = 0.6


@dataclass(frozen=True, eq=False)
class Panel:
    values: NDArray[np.float64]
    colour_map: str = "viridis"
    limits: tuple[float, float] | tuple[()] = ()
    title: str = ""

    def scale(self) -> ColourScale:
        low, high = self.limits or (float(self.values.min()), float(self.values.max()))
        spare = 0.1 * (abs(high) or 1) * math.isclose(low, high, rel_tol=1e-6)
        return ColourScale(self.colour_map, low - spare, high + spare)

    def colours(self) -> NDArray[np.uint8]:
        """(tiles, 3)"""
        return self.scale().colours(self.values)


class Backdrop(NamedTuple):
    grey: Image.Image
    bounds_px: tuple[int, int, int, int]


@contextmanager
def slide_of(bag: TileBag, path: Path | None = None) -> Iterator[Slide | None]:
    """Features outlive their slides, and a file of the same name can be another slide."""
    slide = None
    with suppress(InputError):
        slide = open_slide(path or bag.slide_path or "", need_scale=False)
    if slide is None:
        yield None
        return
    with slide:
        grid = bag.grid
        is_placed = grid.coords is not None and grid.span_px and (grid.coords < slide.size_px).all()
        yield slide if is_placed and grid.slide_size_px in (None, slide.size_px) else None


def backdrop(slide: Slide | None) -> Backdrop | None:
    with suppress(InputError):
        return Backdrop(preview(slide).convert("L"), slide.bounds_px) if slide else None
    return None


def write_heatmap(
    path: Path, grid: TileGrid, panels: Sequence[Panel], label: str, behind: Backdrop | None
) -> None:
    """Panels side by side. The colour bar is the last one's, so give several the same limits."""
    corners, side = grid.positions, 1
    if grid.coords is not None and grid.span_px:
        corners, side = grid.coords.astype(float), grid.span_px
    origin, extent = corners.min(axis=0), np.ptp(corners, axis=0) + side
    if behind:
        origin, extent = np.array(behind.bounds_px).reshape(2, 2)
    scale = (_MAP_PX if len(panels) == 1 else _PANEL_PX) / extent.max()
    width, height = np.ceil(extent * scale).astype(int).tolist()
    starts, ends = (np.rint((corners + own - origin) * scale).astype(int) for own in (0, side))
    boxes = np.hstack([starts, np.maximum(starts, ends - 1)]).tolist()
    paper = Image.new("RGB", (width, height), "white")
    paper = behind.grey.resize(paper.size).convert("RGB") if behind else paper

    top, step = _GAP_PX + 2 * TEXT_PX * any(panel.title for panel in panels), width + _GAP_PX
    bar = colour_bar(panels[-1].scale(), label, max(height, _MIN_BAR_PX))
    size = _GAP_PX + step * len(panels) + bar.width, top + bar.height + _GAP_PX
    page = Image.new("RGB", size, "white")
    for index, panel in enumerate(panels):
        pen = ImageDraw.Draw(tiles := paper.copy())
        for box, colour in zip(boxes, panel.colours().tolist(), strict=True):
            pen.rectangle(box, tuple(colour))
        left = _GAP_PX + index * step
        shown = Image.blend(paper, tiles, _OPACITY) if behind else tiles
        page.paste(shown, (left, top + (bar.height - height) // 2))
        write(page, (left + width / 2, top / 2), panel.title, "mm")
    page.paste(bar, (page.width - bar.width, top))
    with atomic_path(path) as partial:
        page.save(partial, "PNG", compress_level=1)
