"""A dataset of patients' bags, and its collate function, for any task and training loop."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, default_collate

from carmil.cohort import BagCache
from carmil.draws import layout_of, training_rows
from carmil.layout import Layout, Layouts
from carmil.settings import Sampling
from wsi_core import InputError


class DrawnBag(NamedTuple):
    features: Tensor
    """(tiles, dim)"""
    layout: Layout
    target: Any = None


class BagBatch(NamedTuple):
    features: Tensor
    """(patients, tiles, dim), padded with zeros."""
    mask: Tensor
    """(patients, tiles): false for padding."""
    layouts: Layouts
    """For `CAR`, as its positions."""
    targets: Any


class BagDataset(Dataset[DrawnBag]):
    """Each item is a fresh draw of up to `tiles` from each slide of one patient.

    `bags` has, for each patient, a feature file or several. `targets` can be anything that torch
    can collate. Draws follow torch's random generator.
    """

    def __init__(
        self,
        bags: Sequence[str | Path | Sequence[str | Path]],
        targets: Sequence[Any] | None = None,
        *,
        tiles: int = 1000,
        sampling: Sampling = "blocks",
        cache: BagCache | None = None,
    ) -> None:
        self._paths = [
            tuple(map(Path, [own] if isinstance(own, str | Path) else own)) for own in bags
        ]
        self._targets = [None] * len(bags) if targets is None else list(targets)
        if len(self._targets) != len(bags):
            cause = f"it has {len(bags)} patients and {len(self._targets)} targets"
            raise InputError("the dataset", cause, "Give one target for each patient.")
        self._tiles, self._sampling, self._cache = tiles, sampling, cache or BagCache()
        self._whole: dict[int, Layout] = {}

    @property
    def dim(self) -> int:
        """The number of features of a tile."""
        return self._cache.dim(self._paths[0][0])

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> DrawnBag:
        return self.draw(index, np.random.default_rng(int(torch.randint(2**62, ()))))

    def draw(self, index: int, rng: np.random.Generator) -> DrawnBag:
        paths = self._paths[index]
        grids = list(map(self._cache.grid, paths))
        rows = [training_rows(grid, self._tiles, self._sampling, rng) for grid in grids]
        layout = self._whole.get(index) or layout_of(grids, rows, self._sampling)
        if all(len(grid) <= self._tiles for grid in grids):
            self._whole[index] = layout  # Its graphs never change.
        parts = list(map(self._cache.rows, paths, rows))
        for path in (path for path in paths if self._cache.dim(path) != self.dim):
            cause = f"it has {self._cache.dim(path)} features a tile, and the first bag {self.dim}"
            raise InputError(path, cause, "Embed every slide with one encoder.")
        features = torch.from_numpy(parts[0] if len(parts) == 1 else np.concatenate(parts))
        return DrawnBag(features, layout, self._targets[index])


def pad_bags(features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The padded batch and its mask."""
    padded = pad_sequence(list(features), batch_first=True)
    sizes = torch.tensor(list(map(len, features)), device=padded.device)
    return padded, torch.arange(padded.shape[1], device=padded.device) < sizes[:, None]


def collate_bags(bags: Sequence[DrawnBag]) -> BagBatch:
    features, layouts, targets = zip(*bags, strict=True)
    collated = None if targets[0] is None else default_collate(list(targets))
    return BagBatch(*pad_bags(features), Layouts(layouts), collated)
