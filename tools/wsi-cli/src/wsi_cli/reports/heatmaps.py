"""One value for each tile, drawn over the slide where it is at hand."""

from pathlib import Path

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from wsi_cli.reports.overlays import preview
from wsi_core import InputError, TileBag, atomic_path
from wsi_tiling import open_slide

_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def write_heatmap(path: Path, bag: TileBag, values: NDArray[np.float64], label: str) -> None:
    figure = Figure(figsize=(6.4, 5.2), dpi=140)
    axes = figure.add_axes((0.01, 0.01, 0.8, 0.98))
    corners, side = bag.grid.positions, 1
    if bag.grid.coords is not None and bag.grid.span_px:
        corners, side = bag.grid.coords.astype(float), bag.grid.span_px
    tiles = PolyCollection(
        list(corners[:, None] + _SQUARE * side),
        array=values,
        cmap="viridis",
        linewidths=0,
        antialiased=False,
    )
    axes.add_collection(tiles)
    try:
        with open_slide(bag.slide_path or "", need_scale=False) as slide:
            if slide.size_px == bag.grid.slide_size_px:
                x, y, width, height = slide.bounds_px
                grey = preview(slide).convert("L")
                axes.imshow(grey, "gray", vmin=0, vmax=255, extent=(x, x + width, y + height, y))
                tiles.set_alpha(0.6)
    except InputError:
        pass  # Features outlive their slides; the tiles alone still make a map.
    axes.autoscale(tight=True)
    axes.yaxis.set_inverted(True)
    axes.set_aspect("equal")
    axes.set_axis_off()
    figure.colorbar(tiles, figure.add_axes((0.84, 0.15, 0.025, 0.7)), label=label)
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", pil_kwargs={"compress_level": 1})
