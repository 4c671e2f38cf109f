"""Labelled slides, and how often each of their tiles is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from gcunet.labels import ClassRegions
from wsi_core import TileBag
from wsi_tiling import Outline, Slide, open_slide
from wsi_tiling.tiles import tile_squares

_HARD_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class LabelledSlide:
    name: str
    patient: str
    bag: TileBag
    """The context features of tiles that cover `truth.area`, and where the slide is."""
    truth: ClassRegions
    objects: Sequence[Outline] = ()
    negatives: BaseGeometry = field(default_factory=shapely.Polygon)
    """Background that the user outlined."""
    looks: NDArray[np.float32] | None = None
    """Features by which tiles are found to look like objects, if not the bag's own."""
    is_searched: bool = False
    """Whether the user marked the area as searched in full."""

    def open(self) -> Slide:
        assert self.bag.slide_path
        return open_slide(self.bag.slide_path, self.bag.grid.slide_mpp)

    def tile_shares(self) -> NDArray[np.float64]:
        """(2 + classes, tiles): the share of each tile that is labelled, negative, of each
        class.
        """
        boxes = tile_squares(self.bag.grid)
        regions = self.truth.area, self.negatives, *self.truth.regions
        shares = np.zeros((len(regions), len(boxes)))
        for share, region in zip(shares, regions, strict=True):
            shapely.prepare(region)
            share[:] = shapely.contains(region, boxes)
            for row in np.flatnonzero(shapely.intersects(region, boxes) & (share == 0)):
                share[row] = shapely.clip_by_rect(region, *boxes[row].bounds).area / boxes[row].area
        return shares


def tile_chances(
    slides: Sequence[LabelledSlide], shares: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For tiles numbered through all the slides. Half goes to the classes, in equal parts.

    The rest is background of any kind, and up to a fifth of all is hard: outlined by the user as
    negative, or most like the objects. A hard tile comes up no more often than an object's.
    """
    labelled, negative, *classes = shares
    present = [share / share.sum() for share in classes if share.any()]
    if not present:
        return labelled / labelled.sum()
    objects = np.sum(classes, axis=0)
    plain = (objects == 0) & (labelled > 0.5)
    kinds = [
        own for own in (plain & (negative > 0), _lookalikes(slides, objects, plain)) if own.any()
    ]
    hard = [
        own * min(_HARD_SHARE / len(kinds) / own.sum(), 0.5 / np.count_nonzero(objects))
        for own in kinds
    ]
    anywhere = labelled / labelled.sum() * (0.5 - np.sum(hard))
    return np.sum([np.mean(present, axis=0) / 2, anywhere, *hard], axis=0)


def _lookalikes(
    slides: Sequence[LabelledSlide], objects: NDArray[np.float64], plain: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The plain tiles that lie farthest towards the objects, along the line between the means."""
    chosen = np.zeros_like(plain)
    looks = np.concatenate([s.bag.features if s.looks is None else s.looks for s in slides])
    if count := min(np.count_nonzero(objects), np.count_nonzero(plain) // 10):
        towards = (objects / objects.sum() - plain / plain.sum()).astype(np.float32) @ looks
        likeness = looks @ (towards / (looks[:: len(looks) // 10_000 + 1].var(axis=0) + 1e-9))
        chosen[np.argsort(np.where(plain, likeness, -np.inf))[-count:]] = True
    return chosen
