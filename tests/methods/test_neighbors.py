import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from methods.numerics.neighbors import NeighborIndex

BLOBS, _ = make_blobs(700, 9, centers=6, random_state=0)
TABLES = {
    "narrow": BLOBS[:, :2],
    "groups": BLOBS,
    "far from zero": BLOBS + 1e9,
    "huge": BLOBS * 1e100,
    "tiny": BLOBS * 1e-100,
    "finer than float32": BLOBS.round(-1) + BLOBS * 1e-9,
    "one outlier": np.vstack([BLOBS, np.full(9, 1e12)]),
    "identical rows": np.ones((50, 9)),
}


@pytest.mark.parametrize("table", TABLES)
def test_neighbors_match_brute_force(table):
    X, points = TABLES[table][::3], TABLES[table][::2]
    pairwise_distances = cdist(X, points)
    distances, indices = NeighborIndex(points).query(X, 20)
    assert_allclose(distances, np.sort(pairwise_distances)[:, :20], rtol=1e-12)
    assert_allclose(distances, np.take_along_axis(pairwise_distances, indices, 1), rtol=1e-12)


@pytest.mark.parametrize("table", [name for name in TABLES if name != "narrow"])
def test_single_queries_match_brute_force_in_many_features(table):
    rows = np.tile(TABLES[table], 2)
    X, points = rows[1::20], rows[::2]
    index = NeighborIndex(points)
    distances = np.vstack([index.query(row[None], 20)[0] for row in X])
    assert_allclose(distances, np.sort(cdist(X, points))[:, :20], rtol=1e-12)


@pytest.mark.parametrize("n_features", [1, 2, 7, 64, 301])
@pytest.mark.parametrize("query_scale", [1, 1e3, 1e6])
def test_near_ties_are_exact_in_any_batch(n_features, query_scale):
    rng = np.random.default_rng(0)
    # The copies of a row differ by about one quantisation step.
    points = np.tile(rng.standard_t(3, (30, n_features)), (21, 1))
    points += rng.normal(0, 1e-4, points.shape)
    X = query_scale * rng.normal(size=(43, n_features))
    index = NeighborIndex(points, orders_ties=True)
    distances, indices = index.query(X, 5)
    assert_array_equal(indices, cdist(X, points).argsort(kind="stable")[:, :5])
    assert_array_equal(distances, np.vstack([index.query(row[None], 5)[0] for row in X]))


def test_ties_go_to_the_lowest_index_and_max_distance_is_inclusive():
    X = np.random.default_rng(0).integers(0, 2, size=(400, 12)).astype(float)
    pairwise_distances = cdist(X[:50], X)
    distances, indices = NeighborIndex(X).query(X[:50], 401, max_distance=2)
    is_in_radius = np.pad(np.sort(pairwise_distances) <= 2, ((0, 0), (0, 1)))
    assert_array_equal(np.isfinite(distances), is_in_radius)
    assert_array_equal(
        indices[:, :-1], pairwise_distances.argsort(kind="stable") * is_in_radius[:, :-1]
    )


def test_approximate_search_returns_k_neighbors_with_high_recall():
    X, _ = make_blobs(3000, 30, centers=6, random_state=0)
    exact = NeighborIndex(X).query(X[:200], 10)[1]
    assert np.mean(NeighborIndex(X, max_comparisons=600).query(X[:200], 10)[1] == exact) > 0.95
    distances, indices = NeighborIndex(X, max_comparisons=10).query(X[:200], 10)
    assert np.isfinite(distances).all()
    assert (indices != exact).any()
