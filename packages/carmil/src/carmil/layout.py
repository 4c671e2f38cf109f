"""Where the tiles of a bag are, and the graphs that follow from it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from wsi_core import InputError, reading_order
from wsi_graphs import DGLGraph, Edges, batch_graphs, knn_graph

_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Layout:
    """One patient's tiles. Several slides make one bag, with no edge between slides."""

    positions: tuple[NDArray[np.float64], ...]
    """For each slide, (tiles, 2) in tile widths."""
    sampled: tuple[bool | None, ...]
    """For each slide, whether its tiles are a scattered sample; see `knn_graph`."""
    shuffle_seed: int | None = None
    """Scatters the adjacency's entries at random: the ablation of the paper's table 3."""
    _edges: dict[int, Edges] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return sum(map(len, self.positions))

    def edges(self, k: int) -> Edges:
        if k not in self._edges:
            slides = zip(self.positions, self.sampled, strict=True)
            graphs = [knn_graph(positions, k, sampled=sampled) for positions, sampled in slides]
            edges = Edges.of(graphs[0] if len(graphs) == 1 else batch_graphs(graphs), _CPU)
            seed = self.shuffle_seed
            self._edges[k] = edges if seed is None else _shuffled(edges, seed)
        return self._edges[k]

    def reading_order(self) -> NDArray[np.intp]:
        """The bag's rows by slide, y and x."""
        starts = np.cumsum([0, *map(len, self.positions)])
        slides = zip(starts, self.positions, strict=False)
        return np.concatenate([start + reading_order(positions) for start, positions in slides])


def _shuffled(edges: Edges, seed: int) -> Edges:
    count, others = len(edges), max(1, len(edges) - 1)
    cells = np.random.default_rng(seed).choice(count * others, len(edges.weights), replace=False)
    targets, sources = map(torch.from_numpy, np.divmod(cells, others))
    return replace(
        edges,
        sources=sources + (sources >= targets),
        targets=targets,
        degrees=targets.bincount(minlength=count),
    )


Place: TypeAlias = ArrayLike | Layout | DGLGraph | Edges
"""Of one bag: positions (tiles, 2) in tile widths, a layout, or a ready graph."""


class Group(NamedTuple):
    """Bags that are computed together, each padded to `tiles` nodes of `edges`."""

    sizes: list[int]
    tiles: int
    edges: Edges


def tiles_at_once(device: torch.device) -> int:
    """A CPU is fastest on what fits its cache, and a GPU on as few calls as possible."""
    return 2048 if device.type == "cpu" else 65_536


class Layouts:
    """The places of a batch's bags. Each graph is built once, however many networks ask for it."""

    def __init__(self, places: Iterable[Place]) -> None:
        self._places = [
            place
            if isinstance(place, Layout | DGLGraph | Edges)
            else Layout((torch.as_tensor(place).detach().cpu().double().numpy(),), (None,))
            for place in places
        ]
        self._groups: dict[tuple[int, torch.device], list[Group]] = {}

    @classmethod
    def of(cls, places: "Layouts | Iterable[Place]") -> "Layouts":
        return places if isinstance(places, Layouts) else cls(places)

    def __iter__(self) -> Iterator[Layout]:
        for place in self._places:
            if not isinstance(place, Layout):
                raise InputError("this model", "it cannot use a ready graph", "Give positions.")
            yield place

    def groups(self, k: int, device: torch.device) -> list[Group]:
        """The bags in their order, with their k-nearest-neighbour graphs."""
        if (k, device) not in self._groups:
            runs: list[list[Edges]] = []
            for place in self._places:
                edges = place.edges(k) if isinstance(place, Layout) else Edges.of(place, _CPU)
                joined = [*runs[-1], edges] if runs else []
                if joined and len(joined) * max(map(len, joined)) <= tiles_at_once(device):
                    runs[-1] = joined
                else:
                    runs.append([edges])
            self._groups[k, device] = [
                Group(list(map(len, run)), tiles, Edges.stacked(run, tiles, device))
                for run in runs
                for tiles in [max(map(len, run))]
            ]
        return self._groups[k, device]

    def split(self, features: torch.Tensor, k: int) -> Iterator[tuple[Group, torch.Tensor]]:
        """Each group with the nodes' features (bags × tiles, d), out of a padded batch."""
        groups = self.groups(k, features.device)
        sizes = [size for group in groups for size in group.sizes]
        if len(sizes) != len(features) or max(sizes) > features.shape[1]:
            cause = f"features {tuple(features.shape)} do not fit bags of {sizes} positions"
            raise InputError("the batch", cause, "Give one position for each tile.")
        parts = features.split([len(group.sizes) for group in groups])
        for group, part in zip(groups, parts, strict=True):
            yield group, part[:, : group.tiles].flatten(0, 1)


def join_groups(parts: Iterable[tuple[Group, torch.Tensor]], tiles: int) -> torch.Tensor:
    """The inverse of `Layouts.split`: (bags, tiles, d)."""
    padded = [
        bags
        if group.tiles == tiles
        else torch.nn.functional.pad(bags, (0, 0, 0, tiles - group.tiles))
        for group, nodes in parts
        for bags in [nodes.unflatten(0, (-1, group.tiles))]
    ]
    return padded[0] if len(padded) == 1 else torch.cat(padded)
