"""Any graph as a sparse matrix in which A[p, q] says that q is a neighbour of p."""

from typing import Any

import numpy as np
from scipy import sparse

from graph_metrics.neighbours import Neighbours
from wsi_core import InputError


def as_adjacency(graph: Any, *, weighted: bool = False) -> sparse.csr_array:
    """From an array, a SciPy matrix, a DGL graph or `Neighbours`. Edges count 1 unless weighted."""
    if isinstance(graph, Neighbours):
        count, k = graph.indices.shape
        weights = np.exp(-graph.distances.ravel() / 2) if weighted else np.ones(count * k)
        rows = np.arange(count).repeat(k)
        matrix = sparse.csr_array((weights, (rows, graph.indices.ravel())), (count, count))
    elif hasattr(graph, "edata"):
        # DGL's edges run from the neighbour to the tile, so its sources are the columns.
        columns, rows = (ends.cpu().numpy() for ends in graph.edges())
        has_weights = weighted and "weight" in graph.edata
        weights = (
            graph.edata["weight"].detach().cpu().numpy() if has_weights else np.ones(len(rows))
        )
        matrix = sparse.csr_array((weights, (rows, columns)), (graph.num_nodes(),) * 2, np.float64)
    else:
        given = graph if sparse.issparse(graph) else np.asarray(graph)
        matrix = sparse.csr_array(given, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]
    if not (is_square and np.isfinite(matrix.data).all() and (matrix.data >= 0).all()):
        cause = f"this matrix of shape {matrix.shape} is not an adjacency matrix"
        raise InputError("DeltaCon", cause, "Give a square one, finite and not negative.")
    if not weighted:
        matrix.data[:] = 1
    return matrix
