"""How well a slide's features follow its layout."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graph_metrics.neighbours import nearest_neighbours
from graph_metrics.similarity import deltacon
from wsi_core import InputError


def context_awareness(
    features: ArrayLike, positions: ArrayLike, k: int = 8, *, weighted: bool = False
) -> float:
    """DeltaCon between the tiles' k nearest neighbours on the slide and in feature space.

    Scores compare only between equal numbers of tiles. `weighted` uses the kernel exp(−d / 2) in
    place of edges of 1, which makes the score depend on the features' scale.
    """
    spatial = nearest_neighbours(positions, k)
    count = len(spatial.indices)
    if count < k + 2:
        cause = f"among {count} tiles, each is a neighbour of all the others"
        raise InputError("context-awareness", cause, f"Give at least {k + 2} tiles.")
    similar = nearest_neighbours(features, k, positions=positions)
    # A fixed ε: the textbook one shrinks with the hubs that noisy features have, and flatters them.
    return deltacon(spatial, similar, 1 / (1 + 2 * k), weighted=weighted)


def neighbour_distances(
    features: ArrayLike, positions: ArrayLike, k: int = 8
) -> NDArray[np.float64]:
    """For each tile, the mean distance from its unit-length features to its k spatial neighbours'.

    This is the map of the CARMIL paper's figure 3: low where features change smoothly.
    """
    features = np.asarray(features, np.float32)
    unit = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
    neighbours = nearest_neighbours(positions, k).indices
    total = np.zeros(len(unit))
    for column in neighbours.T:
        total += np.linalg.norm(unit - unit[column], axis=1)
    return total / max(1, neighbours.shape[1])
