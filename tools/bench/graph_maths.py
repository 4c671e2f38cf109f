"""The graph arithmetic, beside DGL's operator and the dense equations. Inputs are synthetic."""

import numpy as np
import torch
from torch.nn import functional

from carmil import CAR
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


def car_step(device: torch.device) -> None:
    def compare(tiles: int) -> None:
        car, features = CAR(DIM).to(device), torch.randn(tiles, DIM, device=device)
        edges = Edges.of(knn_graph(_positions(tiles)), device)
        a = torch.zeros(tiles, tiles, device=device)
        a[edges.targets, edges.sources] = edges.weights
        mixing = functional.normalize(a + torch.eye(tiles, device=device), p=1)
        encoder, decoder = car.parameters()

        def dense() -> torch.Tensor:
            u = mixing @ (mixing @ features.relu() @ encoder.T).relu() @ decoder.T
            return functional.binary_cross_entropy_with_logits(u @ u.T, a)

        torch.testing.assert_close(car(features, edges)[1], dense(), rtol=1e-3, atol=1e-4)
        rivals = {
            "ours": lambda: car(features, edges)[1].backward(),
            "dense": lambda: dense().backward(),
        }
        race(f"CAR forward and backward, {tiles:,} tiles", rivals)

    for tiles in (1000, 4000):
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

    assert abs(deltacon(*graphs) - dense()) < 1e-6
    race(f"DeltaCon, {tiles:,} tiles", {"ours": lambda: deltacon(*graphs), "dense": dense}, 2)
