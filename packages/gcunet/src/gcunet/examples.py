"""The batches of tiles that are drawn from labelled slides."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcunet.networks.base import SURROUNDINGS_SCALE, UNLABELLED, ContextKind
from gcunet.sampling import LabelledSlide, tile_chances
from gcunet.settings import TlsSettings
from wsi_core import InputError
from wsi_graphs import Subgraph, batch_graphs, grid_graph, khop_subgraph
from wsi_tiling import Slide, tile_box
from wsi_tiling.masks import rasterise
from wsi_tiling.readers.base import Box, Pixels

# Each open slide holds a cache of decoded tiles.
_OPEN_SLIDES = 64
# Turning and zooming need pixels from around the tile.
_WINDOW = 1.25
_WHITE = (255, 255, 255)


class Batch(NamedTuple):
    pixels: Pixels
    """(b, side, side, 3)"""
    labels: NDArray[np.uint8]
    """(b, side, side): the class, or UNLABELLED outside the analysed area."""
    surroundings: Pixels | None
    part: Subgraph | None
    """Only the tiles that the targets' context depends on."""
    features: Tensor | None


def read_surroundings(slide: Slide, box: Box, side: int) -> Pixels:
    """A coarser picture about the same centre. Damage there is left white."""
    x, y, span, _ = box
    reach = span * (SURROUNDINGS_SCALE - 1) // 2
    try:
        return slide.read((x - reach, y - reach, span + 2 * reach, span + 2 * reach), (side, side))
    except InputError:
        return np.full((side, side, 3), 255, np.uint8)


class TileSampler:
    """Tiles are numbered through all the slides. Threads may share one sampler."""

    def __init__(
        self, slides: Sequence[LabelledSlide], settings: TlsSettings, kind: ContextKind = "graph"
    ) -> None:
        self._slides, self._settings, self._kind = slides, settings, kind
        self._starts = np.cumsum([0, *(len(slide.bag) for slide in slides)])
        self.shares = np.concatenate([slide.tile_shares() for slide in slides], axis=1)
        self._cumulative = np.cumsum(tile_chances(slides, self.shares))
        self._open = lru_cache(_OPEN_SLIDES)(LabelledSlide.open)
        if kind == "graph":
            self._graph = batch_graphs([grid_graph(slide.bag.grid.positions) for slide in slides])
            self._graph.create_formats_()  # DGL would otherwise build them in any thread.

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
        return np.searchsorted(self._cumulative, rng.random(count) * self._cumulative[-1], "right")

    def batch(self, tiles: NDArray[np.intp], rng: np.random.Generator | None = None) -> Batch:
        """With `rng`, each tile is shifted, zoomed, turned, mirrored and bent at random."""
        examples = []
        for slide, row in self.locate(tiles):
            box = tile_box(slide.bag.grid, row, self._settings.margin_px)
            side = self._settings.input_px
            examples.append(
                self._distorted(slide, box, rng) if rng else self._read(slide, box, side)
            )
        labels, pixels, *surroundings = map(np.stack, zip(*examples, strict=True))
        if self._kind != "graph":
            return Batch(pixels, labels, surroundings[0] if surroundings else None, None, None)
        return Batch(pixels, labels, None, *self.neighbourhoods(tiles))

    def neighbourhoods(self, tiles: NDArray[np.intp]) -> tuple[Subgraph, Tensor]:
        """The graph that these tiles' context depends on, and its nodes' features."""
        part = khop_subgraph(self._graph, tiles, self._settings.context_layers)
        features = [slide.bag.features[row] for slide, row in self.locate(part.nodes.numpy())]
        return part, torch.from_numpy(np.stack(features))

    def locate(self, tiles: NDArray[np.intp]) -> list[tuple[LabelledSlide, int]]:
        indices = np.searchsorted(self._starts, tiles, "right") - 1
        rows = (tiles - self._starts[indices]).tolist()
        return [
            (self._slides[index], row) for index, row in zip(indices.tolist(), rows, strict=True)
        ]

    def _read(self, slide: LabelledSlide, box: Box, side: int) -> list[NDArray[np.uint8]]:
        """The labels, the pixels, and the surroundings if they are wanted."""
        source = self._open(slide)
        try:
            image, labels = source.read(box, (side, side)), label_map(slide, box, side)
        except InputError:  # A damaged region teaches nothing, and need not stop the training.
            image, labels = (
                np.full((side, side, 3), 255, np.uint8),
                np.full((side, side), UNLABELLED, np.uint8),
            )
        if self._kind == "surroundings":
            return [labels, image, read_surroundings(source, box, side)]
        return [labels, image]

    def _distorted(
        self, slide: LabelledSlide, box: Box, rng: np.random.Generator
    ) -> list[NDArray[np.uint8]]:
        side = self._settings.input_px
        window = round(side * _WINDOW)
        span = round(box[2] * _WINDOW * np.exp(rng.uniform(-0.25, 0.25)))
        # The centre stays inside the tile whose context the network is given.
        shift = rng.uniform(-0.5, 0.5, 2) * (slide.bag.grid.span_px or 0) + (box[2] - span) / 2
        x, y = (box[:2] + shift).astype(int).tolist()
        labels, *images = self._read(slide, (x, y, span, span), window)

        angle, mirror = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
        steps = np.arange(side, dtype=np.float32) - (side - 1) / 2
        turned = (steps * np.float32(mirror) + 1j * steps[:, None]) * np.complex64(
            np.exp(1j * angle)
        )
        source = turned.view(np.float32).reshape(side, side, 2) + (window - 1) / 2
        knots = rng.normal(0, 0.03 * side, (4, 4, 2)).astype(np.float32)
        bent = source + cv2.resize(knots, (side, side), interpolation=cv2.INTER_CUBIC)
        return [
            cv2.remap(labels, bent, None, cv2.INTER_NEAREST, borderValue=UNLABELLED),
            *(
                cv2.remap(image, places, None, cv2.INTER_CUBIC, borderValue=_WHITE)
                for image, places in zip(images, (bent, source), strict=False)
            ),
        ]


def label_map(slide: LabelledSlide, box: Box, side: int) -> NDArray[np.uint8]:
    labels = np.full((side, side), UNLABELLED, np.uint8)
    for value, region in enumerate((slide.truth.area, *slide.truth.regions)):
        labels[rasterise(region, box, (side, side))] = value
    return labels


def confusion_pixels(
    labels: NDArray[np.uint8], said: NDArray[np.intp], size: int
) -> NDArray[np.intp]:
    """[true class, predicted class] over the pixels that have a label."""
    known = labels != UNLABELLED
    return np.bincount(labels[known].astype(int) * size + said[known], minlength=size**2).reshape(
        size, size
    )
