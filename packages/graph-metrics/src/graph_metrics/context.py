"""How well a slide's features follow its layout."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graph_metrics.neighbours import nearest_neighbours
from graph_metrics.similarity import Similarity, deltacon
from wsi_core import InputError

_CACHED_ROWS = 64


def context_awareness(
    features: ArrayLike,
    positions: ArrayLike,
    k: int = 8,
    *,
    weighted: bool = False,
    probes: int | None = None,
    seed: int = 0,
) -> Similarity:
    """DeltaCon between the tiles' k nearest neighbours on the slide and in feature space.

    Scores compare only between equal numbers of tiles. `weighted` uses the kernel exp(−d / 2) in
    place of edges of 1, which makes the score depend on the features' scale. `probes` estimates it,
    as in `deltacon`.
    """
    spatial = nearest_neighbours(positions, k)
    count = len(spatial.indices)
    if count < k + 2:
        cause = f"among {count} tiles, each is a neighbour of all the others"
        raise InputError("context-awareness", cause, f"Give at least {k + 2} tiles.")
    similar = nearest_neighbours(features, k, positions=positions)
    # A fixed ε: the textbook one shrinks with the hubs that noisy features have, and flatters them.
    return deltacon(spatial, similar, 1 / (1 + 2 * k), weighted=weighted, probes=probes, seed=seed)


def common_tile_count(counts: Iterable[int], most: int, k: int = 8) -> int:
    """How many tiles each slide should give, so that their scores compare; 0 if none has enough.

    A slide with under a quarter of the usual count does not set it for the rest.
    """
    capped = [min(most, count) for count in counts]
    floor = max(k + 2, float(np.median(capped)) / 4)
    return min((count for count in capped if count >= floor), default=0)


def neighbour_distances(
    features: ArrayLike, positions: ArrayLike, k: int = 8
) -> NDArray[np.float64]:
    """For each tile, the mean distance from its unit-length features to its k spatial neighbours'.

    This is the map of the CARMIL paper's figure 3: low where features change smoothly.
    """
    features = np.asarray(features, np.float32)
    lengths = np.sqrt(np.einsum("nd,nd->n", features, features)).clip(min=1e-12)
    unit = features / lengths[:, None]
    neighbours = nearest_neighbours(positions, k).indices
    total = np.zeros(len(unit))
    for start in range(0, len(unit), _CACHED_ROWS):
        rows = slice(start, start + _CACHED_ROWS)
        apart = unit[neighbours[rows]]
        apart -= unit[rows, None]
        total[rows] = np.sqrt(np.einsum("nkd,nkd->nk", apart, apart)).sum(axis=1)
    return total / max(1, neighbours.shape[1])
