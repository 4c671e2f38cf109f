"""DeltaCon for directed graphs (CARMIL, eq. 9)."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from graph_metrics.adjacency import as_adjacency
from wsi_core import InputError

_Columns: TypeAlias = NDArray[np.float64]
_BLOCK_COLUMNS = 64
_TOLERANCE = 1e-9


def deltacon(a: Any, b: Any, epsilon: float | None = None, *, weighted: bool = False) -> float:
    """1 / (1 + ‖S(a) − S(b)‖), with S(A) = (I + ε²D − εA)⁻¹: 1 for equal graphs, towards 0.

    `a` and `b` are arrays, SciPy matrices or DGL graphs on the same nodes. D counts incoming plus
    outgoing edges. ε defaults to 1 / (1 + 2 × the largest row sum). Memory is linear in the nodes.
    """
    first, second = as_adjacency(a, weighted=weighted), as_adjacency(b, weighted=weighted)
    if first.shape != second.shape:
        cause = f"the graphs have {first.shape[0]} and {second.shape[0]} nodes"
        raise InputError("DeltaCon", cause, "Compare two graphs on the same nodes.")
    if epsilon is None:
        epsilon = 1 / (1 + 2 * max(m.sum(axis=1).max(initial=0) for m in (first, second)))
    solve_first, solve_second = _solver(first, epsilon), _solver(second, epsilon)
    count, squared = first.shape[0], 0.0
    for start in range(0, count, _BLOCK_COLUMNS):
        columns = np.eye(count, min(_BLOCK_COLUMNS, count - start), -start)
        squared += np.square(solve_first(columns) - solve_second(columns)).sum()
    return 1 / (1 + math.sqrt(squared))


def _solver(adjacency: sparse.csr_array, epsilon: float) -> Callable[[_Columns], _Columns]:
    """A function that multiplies columns by S(adjacency)."""
    count = adjacency.shape[0]
    degrees = np.diff(adjacency.indptr) + np.bincount(adjacency.indices, minlength=count)
    diagonal = 1 + epsilon**2 * degrees
    step = sparse.diags_array(epsilon / diagonal) @ adjacency
    if abs(step).sum(axis=1).max(initial=0) > 0.75:
        # Only a caller's own large ε gets here; the series below would crawl or diverge.
        return splu((sparse.diags_array(diagonal) - epsilon * adjacency).tocsc()).solve

    def solve(columns: _Columns) -> _Columns:
        term = columns / diagonal[:, None]
        total = term.copy()
        while np.abs(term).max() > _TOLERANCE:
            term = step @ term
            total += term
        return total

    return solve
