"""Labelled slides, and the batches of tiles that are drawn from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import shapely
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcunet.labels import ClassRegions
from gcunet.settings import TlsSettings
from wsi_core import InputError, TileBag
from wsi_graphs import DGLGraph, batch_graphs, grid_graph, khop_subgraph
from wsi_tiling import Slide, open_slide, tile_box
from wsi_tiling.masks import rasterise
from wsi_tiling.readers.base import Box
from wsi_tiling.tiles import tile_squares

UNLABELLED = 255
# Each open slide holds a cache of decoded tiles.
_OPEN_SLIDES = 64
# Turning and zooming need pixels from around the tile.
_WINDOW = 1.25


@dataclass(frozen=True, eq=False)
class LabelledSlide:
    name: str
    patient: str
    bag: TileBag
    """The context features of tiles that cover `truth.area`, and where the slide is."""
    truth: ClassRegions

    @cached_property
    def graph(self) -> DGLGraph:
        return grid_graph(self.bag.grid.positions)

    def tile_shares(self) -> NDArray[np.float64]:
        """(1 + classes, tiles): the share of each tile that is labelled at all, then by class."""
        boxes = tile_squares(self.bag.grid)
        shares = np.zeros((1 + len(self.truth.regions), len(boxes)))
        for share, region in zip(shares, (self.truth.area, *self.truth.regions), strict=True):
            shapely.prepare(region)
            share[:] = shapely.contains(region, boxes)
            for row in np.flatnonzero(shapely.intersects(region, boxes) & (share == 0)):
                share[row] = shapely.clip_by_rect(region, *boxes[row].bounds).area / boxes[row].area
        return shares


class Batch(NamedTuple):
    pixels: NDArray[np.uint8]
    """(b, side, side, 3)"""
    labels: NDArray[np.uint8]
    """(b, side, side): the class, or UNLABELLED outside the analysed area."""
    graph: DGLGraph
    """Only the tiles that the targets' context depends on."""
    features: Tensor
    targets: Tensor


class TileSampler:
    """Draws half of its tiles from all tissue, and half from the classes in equal parts."""

    def __init__(self, slides: Sequence[LabelledSlide], settings: TlsSettings, hops: int) -> None:
        self._slides, self._settings, self._hops = slides, settings, hops
        self._starts = np.cumsum([0, *(len(slide.bag) for slide in slides)])
        shares = np.concatenate([slide.tile_shares() for slide in slides], axis=1)
        shares = shares[shares.sum(axis=1) > 0]
        chances = shares / shares.sum(axis=1, keepdims=True)
        self._cumulative = np.cumsum(chances[0] + chances[1:].sum(axis=0) / max(1, len(shares) - 1))
        self._open: Callable[[str, float], Slide] = lru_cache(_OPEN_SLIDES)(open_slide)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """Tiles, numbered through all the slides."""
        return np.searchsorted(self._cumulative, rng.random(count) * self._cumulative[-1], "right")

    def batch(self, tiles: NDArray[np.intp], rng: np.random.Generator | None = None) -> Batch:
        """With `rng`, each tile is shifted, zoomed, turned, mirrored and bent at random."""
        pixels, labels, graphs, features, targets, nodes = [], [], [], [], [], 0
        for tile in tiles:
            index = int(np.searchsorted(self._starts, tile, "right")) - 1
            slide, row = self._slides[index], int(tile - self._starts[index])
            box = tile_box(slide.bag.grid, row, self._settings.margin_px)
            side = self._settings.input_px
            image, label = self._distorted(slide, box, rng) if rng else self._read(slide, box, side)
            part = khop_subgraph(slide.graph, [row], self._hops)
            pixels.append(image)
            labels.append(label)
            graphs.append(part.graph)
            features.append(torch.from_numpy(slide.bag.features[part.nodes.numpy()]))
            targets.append(part.targets + nodes)
            nodes += len(part.nodes)
        return Batch(
            np.stack(pixels),
            np.stack(labels),
            batch_graphs(graphs),
            torch.cat(features),
            torch.cat(targets),
        )

    def _read(
        self, slide: LabelledSlide, box: Box, side: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        assert slide.bag.slide_path and slide.bag.grid.slide_mpp
        source = self._open(slide.bag.slide_path, slide.bag.grid.slide_mpp)
        label = np.full((side, side), UNLABELLED, np.uint8)
        try:
            image = source.read(box, (side, side))
        except InputError:  # A damaged region teaches nothing, and need not stop the training.
            return np.full((side, side, 3), 255, np.uint8), label
        for value, region in enumerate((slide.truth.area, *slide.truth.regions)):
            label[rasterise(region, box, (side, side))] = value
        return image, label

    def _distorted(
        self, slide: LabelledSlide, box: Box, rng: np.random.Generator
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        side = self._settings.input_px
        window = round(side * _WINDOW)
        span = round(box[2] * _WINDOW * np.exp(rng.uniform(-0.25, 0.25)))
        # The centre stays inside the tile whose context the network is given.
        shift = rng.uniform(-0.5, 0.5, 2) * (slide.bag.grid.span_px or 0) + (box[2] - span) / 2
        x, y = (box[:2] + shift).astype(int).tolist()
        image, label = self._read(slide, (x, y, span, span), window)

        angle, mirror = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
        rows, columns = np.indices((side, side), np.float32) - (side - 1) / 2
        turned = (columns * mirror + 1j * rows) * np.exp(1j * angle)
        bend = cv2.resize(
            rng.normal(0, 0.03 * side, (4, 4, 2)), (side, side), interpolation=cv2.INTER_CUBIC
        )
        source = (np.dstack([turned.real, turned.imag]) + bend + (window - 1) / 2).astype(
            np.float32
        )
        return (
            cv2.remap(image, source, None, cv2.INTER_CUBIC, borderValue=(255, 255, 255)),
            cv2.remap(label, source, None, cv2.INTER_NEAREST, borderValue=UNLABELLED),
        )
