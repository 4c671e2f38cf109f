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

_Columns: TypeAlias = NDArray[np.floating]
_BLOCK_COLUMNS = 64
_TOLERANCE = 1e-7
# Far below the noise of the probes, whose entries are 1 in size.
_PROBE_TOLERANCE = 1e-3


class Similarity(float):
    """A number that knows how sure it is."""

    standard_error: float = 0.0
    """0 if it is exact."""


def deltacon(
    a: Any,
    b: Any,
    epsilon: float | None = None,
    *,
    weighted: bool = False,
    probes: int | None = None,
    seed: int = 0,
) -> Similarity:
    """1 / (1 + ‖S(a) − S(b)‖), with S(A) = (I + ε²D − εA)⁻¹: 1 for equal graphs, towards 0.

    `a` and `b` are arrays, SciPy matrices or DGL graphs on the same nodes. D counts incoming plus
    outgoing edges. ε defaults to 1 / (1 + 2 × the largest row sum). Memory is linear in the nodes.
    With `probes` (32 is plenty) time is too: the norm is estimated from random ±1 vectors.
    """
    first, second = as_adjacency(a, weighted=weighted), as_adjacency(b, weighted=weighted)
    if first.shape != second.shape:
        cause = f"the graphs have {first.shape[0]} and {second.shape[0]} nodes"
        raise InputError("DeltaCon", cause, "Compare two graphs on the same nodes.")
    if epsilon is None:
        epsilon = 1 / (1 + 2 * max(m.sum(axis=1).max(initial=0) for m in (first, second)))
    if probes is not None and probes < 2:
        raise InputError("DeltaCon", f"{probes} probes give no standard error", "Use 32.")
    tolerance = _PROBE_TOLERANCE if probes else _TOLERANCE
    solve_first, solve_second = (_solver(m, epsilon, tolerance) for m in (first, second))
    count, rng = first.shape[0], np.random.default_rng(seed)
    squares = np.zeros(probes or count)
    for start in range(0, len(squares), _BLOCK_COLUMNS):
        width = min(_BLOCK_COLUMNS, len(squares) - start)
        columns = (
            rng.integers(2, size=(count, width), dtype=np.int8) * np.float32(2) - 1
            if probes
            else np.eye(count, width, -start, np.float32)
        )
        apart = solve_first(columns) - solve_second(columns)
        squares[start : start + width] = np.einsum("nc,nc->c", apart, apart, dtype=np.float64)
    norm = math.sqrt(squares.mean() if probes else squares.sum())
    similarity = Similarity(1 / (1 + norm))
    if probes and norm:
        # The delta method, from the mean square through its root.
        spread = float(squares.std(ddof=1)) / math.sqrt(probes)
        similarity.standard_error = spread / (2 * norm) * similarity**2
    return similarity


def _solver(
    adjacency: sparse.csr_array, epsilon: float, tolerance: float
) -> Callable[[_Columns], _Columns]:
    """A function that multiplies columns by S(adjacency)."""
    count = adjacency.shape[0]
    degrees = np.diff(adjacency.indptr) + np.bincount(adjacency.indices, minlength=count)
    diagonal = 1 + epsilon**2 * degrees
    step = sparse.diags_array(epsilon / diagonal) @ adjacency
    if abs(step).sum(axis=1).max(initial=0) > 0.75:
        # Only a caller's own large ε gets here; the series below would crawl or diverge.
        return splu((sparse.diags_array(diagonal) - epsilon * adjacency).tocsc()).solve
    # The series is bound by memory, and single precision still gives the score to 1e-7.
    step, scale = step.astype(np.float32), (1 / diagonal[:, None]).astype(np.float32)

    def solve(columns: _Columns) -> _Columns:
        term = columns * scale
        total = term.copy()
        while max(term.max(initial=0), -term.min(initial=0)) > tolerance:
            term = step @ term
            total += term
        return total

    return solve
