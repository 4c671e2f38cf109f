"""Values for each tile, drawn over the slide where it is at hand."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from wsi_cli.reports.overlays import preview
from wsi_core import InputError, TileBag, TileGrid, atomic_path
from wsi_tiling import Slide, open_slide

_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


@dataclass(frozen=True, eq=False)
class Panel:
    values: NDArray[np.float64]
    colour_map: str = "viridis"
    limits: tuple[float, float] | tuple[()] = ()
    title: str = ""

    def colours(self) -> NDArray[np.uint8]:
        """(tiles, 3)"""
        scale = ScalarMappable(Normalize(*self.limits), self.colour_map)
        return scale.to_rgba(self.values, bytes=True)[:, :3]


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
    map_in, bar_in = 5.2 if len(panels) == 1 else 3.6, 1.2
    width = map_in * len(panels) + bar_in
    figure = Figure(figsize=(width, map_in), dpi=140)
    corners, side = grid.positions, 1
    if grid.coords is not None and grid.span_px:
        corners, side = grid.coords.astype(float), grid.span_px
    for index, panel in enumerate(panels):
        left, height = (index + 0.01) * map_in / width, 0.9 if panel.title else 0.98
        axes = figure.add_axes((left, 0.01, 0.98 * map_in / width, height), title=panel.title)
        tiles = PolyCollection(
            corners[:, None] + _SQUARE * side,
            array=panel.values,
            cmap=panel.colour_map,
            norm=Normalize(*panel.limits),
            linewidths=0,
            antialiased=False,
        )
        axes.add_collection(tiles)
        if behind:
            x, y, across, down = behind.bounds_px
            axes.imshow(behind.grey, "gray", vmin=0, vmax=255, extent=(x, x + across, y + down, y))
            tiles.set_alpha(0.6)
        axes.autoscale(tight=True)
        axes.yaxis.set_inverted(True)
        axes.set_aspect("equal")
        axes.set_axis_off()
    bar = figure.add_axes((1 - 0.85 * bar_in / width, 0.1, 0.16 / width, 0.8))
    figure.colorbar(tiles, bar, label=label)
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", pil_kwargs={"compress_level": 1})
