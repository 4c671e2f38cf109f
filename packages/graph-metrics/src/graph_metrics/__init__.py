"""DeltaCon graph similarity, and the context-awareness of tile features."""

from graph_metrics.context import common_tile_count, context_awareness, neighbour_distances
from graph_metrics.neighbours import Neighbours, nearest_neighbours
from graph_metrics.similarity import Similarity, deltacon

__all__ = [
    "Neighbours",
    "Similarity",
    "common_tile_count",
    "context_awareness",
    "deltacon",
    "nearest_neighbours",
    "neighbour_distances",
]
