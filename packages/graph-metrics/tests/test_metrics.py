import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse

from graph_metrics import context_awareness, deltacon, nearest_neighbours, neighbour_distances
from wsi_core import InputError

lattices = st.lists(
    st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1, max_size=40, unique=True
)
GRID = np.argwhere(np.ones((32, 32))).astype(float)


def brute_force(points, positions, k):
    def rank(i, j):
        return np.square(points[i] - points[j]).sum(), positions[j][1], positions[j][0]

    rows = range(len(points))
    return [sorted((j for j in rows if j != i), key=lambda j: rank(i, j))[:k] for i in rows]


def as_printed(a, b, epsilon):
    def affinity(m):
        degrees = np.diag((m > 0).sum(0) + (m > 0).sum(1))
        return np.linalg.inv(np.eye(len(m)) + epsilon**2 * degrees - epsilon * m)

    return 1 / (1 + np.linalg.norm(affinity(a) - affinity(b)))


@given(lattices, st.integers(1, 12))
def test_spatial_neighbours_match_brute_force_with_ties(tiles, k):
    points = np.array(tiles, float)
    assert nearest_neighbours(points, k).indices.tolist() == brute_force(points, points, k)


@given(lattices, st.integers(1, 12), st.sampled_from([2, 6]))
def test_feature_neighbours_match_brute_force_with_duplicates(tiles, k, dim):
    features = np.random.default_rng(k).integers(0, 2, (len(tiles), dim)).astype(float)
    found = nearest_neighbours(features, k, positions=tiles)
    assert found.indices.tolist() == brute_force(features, tiles, k)
    expected = np.linalg.norm(features[found.indices] - features[:, None], axis=2)
    np.testing.assert_allclose(found.distances, expected, atol=1e-6)


def test_feature_search_across_blocks():
    features = np.random.default_rng(0).normal(size=(2500, 8))
    distances = np.linalg.norm(features[-50:, None] - features, axis=2)
    found = nearest_neighbours(features, 4).indices[-50:]
    np.testing.assert_array_equal(found, distances.argsort(axis=1)[:, 1:5])


@pytest.mark.parametrize("copies", [1, 3, 400])
def test_the_shortlist_loses_no_neighbour_that_single_precision_cannot_tell_apart(copies):
    rng = np.random.default_rng(copies)
    features = 100 * rng.normal(size=(1200 // copies, 8)).repeat(copies, axis=0)
    features += rng.integers(-9, 9, features.shape) / 16
    features = np.rint(features * 16) / 16
    positions = np.c_[np.arange(1200), np.zeros(1200)]
    squared = np.square(features[:, None] - features).sum(axis=2) + np.diag([np.inf] * 1200)
    found = nearest_neighbours(features, 2, positions=positions).indices
    np.testing.assert_array_equal(
        np.take_along_axis(squared, found, 1), np.sort(squared, axis=1)[:, :2]
    )


def test_probes_estimate_the_score_with_an_honest_standard_error():
    features = np.random.default_rng(0).normal(size=(1024, 16))
    a, b = nearest_neighbours(GRID, 8), nearest_neighbours(features, 8)
    exact, estimates = deltacon(a, b), [deltacon(a, b, probes=32, seed=s) for s in range(60)]
    assert exact.standard_error == 0
    assert np.abs(np.divide(estimates, exact) - 1).max() < 0.015
    scaled = [(estimate - exact) / estimate.standard_error for estimate in estimates]
    assert (np.mean(scaled), np.std(scaled)) == pytest.approx((0, 1), abs=0.35)


@given(st.integers(2, 90), st.booleans(), st.sampled_from([None, 0.02, 0.9]))
def test_deltacon_matches_the_dense_inverse(count, weighted, epsilon):
    rng = np.random.default_rng(count)
    a, b = rng.random((2, count, count)) * (rng.random((2, count, count)) < 0.1)
    plain = (a, b) if weighted else (1.0 * (a > 0), 1.0 * (b > 0))
    default = 1 / (1 + 2 * max(m.sum(1).max() for m in plain))
    found = deltacon(a, sparse.coo_matrix(b), epsilon, weighted=weighted)
    assert found == pytest.approx(as_printed(*plain, epsilon or default), abs=1e-7)
    assert deltacon(a, a) == 1


def test_noise_scores_low_and_smooth_features_high():
    noise = np.random.default_rng(0).normal(size=(32, 32, 256))
    smooth = ndimage.gaussian_filter(noise, (2, 2, 0))
    assert context_awareness(noise.reshape(1024, -1), GRID) == pytest.approx(0.112, abs=0.005)
    assert context_awareness(smooth.reshape(1024, -1), GRID) > 0.4
    assert context_awareness(GRID * 3, GRID) == 1


def test_context_awareness_matches_brute_force_in_any_row_order():
    rng = np.random.default_rng(0)
    positions, features = rng.permutation(GRID[:70]), rng.normal(size=(70, 5))
    a, b = np.zeros((2, 70, 70))
    np.put_along_axis(a, np.array(brute_force(positions, positions, 8)), 1, 1)
    np.put_along_axis(b, np.array(brute_force(features, positions, 8)), 1, 1)
    assert context_awareness(features, positions) == pytest.approx(as_printed(a, b, 1 / 17))


def test_neighbour_distances_mark_a_border():
    distances = neighbour_distances(np.eye(2)[(GRID[:, 0] > 15) * 1] * 7, GRID).reshape(32, 32)
    assert distances[5, 5] == 0
    assert distances[15, 5] == pytest.approx(3 * np.sqrt(2) / 8)


def test_bad_input():
    with pytest.raises(InputError, match="at least 10"):
        context_awareness(GRID[:9], GRID[:9])
    with pytest.raises(InputError, match="finite"):
        context_awareness(GRID * np.nan, GRID)
    with pytest.raises(InputError, match="3 and 4 nodes"):
        deltacon(np.eye(3), np.eye(4))
