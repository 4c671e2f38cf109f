"""The graph arithmetic, beside DGL's operator and the dense equations. Inputs are synthetic."""

import numpy as np
import torch

from graph_metrics import deltacon, nearest_neighbours
from graph_metrics.adjacency import as_adjacency
from timing import race
from wsi_graphs import Edges, dgl, knn_graph

DIM = 768


def _positions(tiles: int) -> np.ndarray:
    return np.argwhere(np.ones((tiles // 40, 40))).astype(float)


def messages(device: torch.device) -> None:
    def compare(tiles: int) -> None:
        graph, features = knn_graph(_positions(tiles)), torch.randn(tiles, DIM)
        edges, placed = Edges.of(graph, device), features.to(device)

        def theirs() -> torch.Tensor:
            return dgl.ops.u_mul_e_sum(graph, features, graph.edata["weight"])

        torch.testing.assert_close((edges @ placed).cpu(), theirs())
        race(
            f"One message pass, {tiles:,} tiles",
            {"ours": lambda: edges @ placed, "DGL": theirs},
            20,
        )

    for tiles in (1000, 10_000):
        compare(tiles)


def similarity(_: torch.device) -> None:
    tiles, epsilon = 5000, 1 / 17
    points = _positions(tiles), np.random.default_rng(0).normal(size=(tiles, 64))
    graphs = [as_adjacency(nearest_neighbours(these, 8)) for these in points]

    def dense() -> float:
        first, second = (
            np.linalg.inv(np.diag(1 + epsilon**2 * (a.sum(0) + a.sum(1))) - epsilon * a)
            for a in (graph.toarray() for graph in graphs)
        )
        return float(1 / (1 + np.linalg.norm(first - second)))

    exact, estimate = dense(), deltacon(*graphs, probes=32)
    assert abs(deltacon(*graphs) - exact) < 1e-6
    rivals = {
        "estimated": lambda: deltacon(*graphs, probes=32),
        "exact": lambda: deltacon(*graphs),
        "dense": dense,
    }
    best = race(f"DeltaCon, {tiles:,} tiles", rivals, 2, gain=False)
    print(
        f"  exact {best['dense'] / best['exact']:.1f}x, off by {abs(deltacon(*graphs) - exact):.0e}"
    )
    print(
        f"  estimated {best['dense'] / best['estimated']:.0f}x, off by "
        f"{abs(estimate / exact - 1):.2%} with a standard error of "
        f"{estimate.standard_error / exact:.2%}"
    )
    rng = np.random.default_rng(0)
    first, second = [
        nearest_neighbours(p, 8) for p in (_positions(100_000), rng.random((100_000, 3)))
    ]
    race(
        "DeltaCon, 100,000 tiles",
        {"estimated": lambda: deltacon(first, second, probes=32)},
        1,
        gain=False,
    )
