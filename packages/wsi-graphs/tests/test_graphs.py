import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graph_metrics import deltacon
from wsi_graphs import batch_graphs, dgl, grid_graph, khop_subgraph, knn_graph

lattices = st.lists(
    st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=35, unique=True
)


def full(side):
    return np.argwhere(np.ones((side, side))).astype(float)


def dense(graph):
    matrix = np.zeros((graph.num_nodes(),) * 2)
    sources, targets = graph.edges()
    matrix[targets.numpy(), sources.numpy()] = graph.edata["weight"].numpy()
    return matrix


@given(lattices, st.integers(1, 10))
def test_knn_graph_matches_brute_force(tiles, k):
    expected = np.zeros((len(tiles),) * 2)
    for p, (x, y) in enumerate(tiles):
        ranked = sorted(((u - x) ** 2 + (v - y) ** 2, v, u, q) for q, (u, v) in enumerate(tiles))
        for squared, _, _, q in ranked[1 : k + 1]:
            expected[p, q] = np.exp(-(squared**0.5) / 2)
    np.testing.assert_allclose(dense(knn_graph(tiles, k, sampled=False)), expected, atol=1e-6)


def test_a_small_full_grid_is_measured_in_tile_widths():
    row = dense(knn_graph(torch.tensor(full(5))))[12].reshape(5, 5)
    side, corner = np.exp(-0.5), np.exp(-(2**0.5) / 2)
    ring = [[corner, side, corner], [side, 0, side], [corner, side, corner]]
    np.testing.assert_allclose(row, np.pad(ring, 1), atol=1e-6)


@pytest.mark.parametrize("side", [32, 100, 316])
def test_neighbours_weigh_the_same_however_sparse_the_sample(side):
    sample = np.random.default_rng(0).permutation(full(side))[:1000]
    totals = dense(knn_graph(sample)).sum(axis=1)
    assert (totals / (totals + 1)).mean() == pytest.approx(0.81, abs=0.03)


@given(lattices)
def test_grid_graph_matches_brute_force(tiles):
    steps = np.abs(np.array(tiles)[:, None] - np.array(tiles)).sum(axis=2)
    np.testing.assert_array_equal(dense(grid_graph(np.array(tiles) + 0.37)), steps == 1)


def test_pieces_on_other_lattices_are_not_joined():
    graph = grid_graph(np.vstack([full(2), full(2) + np.array([2, 0.5])]))
    assert graph.num_edges() == 16


@given(lattices, lattices)
def test_a_batch_has_no_edge_between_its_graphs(first, second):
    a, b = dense(knn_graph(first)), dense(knn_graph(second))
    gap = np.zeros((len(a), len(b)))
    joined = dense(batch_graphs([knn_graph(first), knn_graph(second)]))
    np.testing.assert_array_equal(joined, np.block([[a, gap], [gap.T, b]]))


@given(lattices, st.integers(0, 3))
def test_khop_nodes_match_matrix_powers_and_dgl(tiles, hops):
    graph, targets = knn_graph(tiles, 2), [len(tiles) - 1, 0, 0]
    part = khop_subgraph(graph, targets, hops)
    reach = np.linalg.matrix_power(dense(graph) + np.eye(len(tiles)), hops)[targets].any(axis=0)
    assert part.nodes.tolist() == np.flatnonzero(reach).tolist()
    assert part.nodes[part.targets].tolist() == targets
    theirs, _ = dgl.khop_in_subgraph(graph, sorted(set(targets)), hops)
    assert theirs.num_edges() == part.graph.num_edges()


def test_deltacon_transposes_dgl_graphs():
    rng = np.random.default_rng(0)
    a, b = knn_graph(rng.random((30, 2)), 3), knn_graph(rng.random((30, 2)), 3)
    assert deltacon(a, dense(a), weighted=True) == pytest.approx(1)
    assert deltacon(a, b) == pytest.approx(deltacon(dense(a), dense(b)))


def test_graphs_can_be_saved(tmp_path):
    dgl.save_graphs(str(tmp_path / "g.bin"), [knn_graph(full(4))])
    (loaded,), _ = dgl.load_graphs(str(tmp_path / "g.bin"))
    np.testing.assert_array_equal(dense(loaded), dense(knn_graph(full(4))))


def test_the_import_is_silent_and_leaves_home_alone(tmp_path):
    env = {key: value for key, value in os.environ.items() if key != "DGLBACKEND"}
    command = [sys.executable, "-c", "import wsi_graphs"]
    done = subprocess.run(command, env=env | {"HOME": str(tmp_path)}, capture_output=True)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (0, b"", [])
