"""The k-means search, on tables large enough for mini-batches and the compiled kernels."""

import os
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score

from methods.kmeans import KMeans, find_clusters
from methods.kmeans.local_search import LocalSearch
from methods.kmeans.model_selection import select_n_clusters
from methods.kmeans.partition import BoundedPartition, Partition
from methods.numerics.nearest_center import CompiledNearestCenterSearch
from methods.numerics.weighted_rows import WeightedRows
from schemas.methods.kmeans import KMeansParams
from tests.support.data import ROOT

TABLES = {
    "blobs": lambda rng: make_blobs(30_000, 10, centers=20, random_state=0)[0],
    "normal": lambda rng: rng.normal(size=(30_000, 10)),
    "skewed": lambda rng: rng.lognormal(sigma=1.5, size=(30_000, 10)),
}


@pytest.mark.parametrize("kind", TABLES)
def test_minibatch_inertia_matches_scikit_learn(kind):
    X = TABLES[kind](np.random.default_rng(0))
    clustering = find_clusters(X, 20)
    squared_distances = cdist(X, clustering.centers, "sqeuclidean")
    assert_array_equal(clustering.labels, squared_distances.argmin(axis=1))
    assert_array_equal(clustering.sizes, np.bincount(clustering.labels))
    assert clustering.inertia == pytest.approx(squared_distances.min(axis=1).sum())
    assert clustering.inertia <= 1.001 * cluster.KMeans(20, random_state=0).fit(X).inertia_


def test_outliers_missed_by_minibatches_get_a_cluster():
    X, _ = make_blobs(200_000, 3, centers=3, random_state=1)
    X[1000:1002] += 5_000
    assert find_clusters(X, 4).sizes[-1] == 2


def test_rare_distinct_rows_among_duplicates_each_get_a_cluster():
    X = np.zeros((100_000, 2))
    X[[10, 50_000, 99_999]] = [[1, 0], [0, 1e-3], [7, 7]]
    clustering = find_clusters(X, 4)
    assert list(clustering.sizes) == [99_997, 1, 1, 1]
    assert clustering.inertia == pytest.approx(0)


def test_integer_weights_equal_repeated_rows_in_a_large_table():
    rng = np.random.default_rng(0)
    X, counts = rng.random((15_000, 4)), rng.integers(1, 4, 15_000)
    weighted = find_clusters(X, 12, counts.astype(float))
    assert_allclose(weighted.centers, find_clusters(X.repeat(counts, axis=0), 12).centers)


@settings(max_examples=40)
@given(st.integers(1, 400), st.integers(1, 9), st.integers(1, 12), st.integers(0, 99))
def test_hamerly_bounds_skip_no_label_change(n_rows, n_features, k, seed):
    rng = np.random.default_rng(seed)
    rows = WeightedRows(rng.normal(size=(n_rows, n_features)), rng.uniform(0.1, 3, n_rows))
    centers = rng.normal(size=(k, n_features))
    exhaustive, bounded = Partition(rows, centers), BoundedPartition(rows, centers)
    for approximate in (False, True, True, False, False):
        centers = centers + rng.normal(size=centers.shape) * rng.random((k, 1)) ** 4
        exhaustive.move_centers(centers)
        bounded.move_centers(centers, approximate)
        if not approximate:
            assert_array_equal(bounded.labels, exhaustive.labels)
            assert_allclose(bounded.cluster_sums, exhaustive.cluster_sums, atol=1e-9)


@settings(max_examples=40)
@given(
    st.integers(1, 40), st.integers(1, 600), st.sampled_from([1e-30, 1, 1e30]), st.integers(0, 99)
)
def test_nearest_center_is_exact_despite_float32_rounding(n_features, k, scale, seed):
    rng = np.random.default_rng(seed)
    # Two distant groups of centres, and rows almost equidistant from two centres.
    centers = rng.normal(size=(k, n_features)) + rng.choice([0, 1e5], (k, 1))
    fraction = 0.5 + rng.choice([1e-9, 1e-6, 0.3], (300, 1))
    X = fraction * rng.choice(centers, 300) + (1 - fraction) * rng.choice(centers, 300)
    X, centers = X * scale, centers * scale
    labels, squared_distances, second_squared_distances = CompiledNearestCenterSearch(
        centers
    ).query_two_nearest(X)
    expected = cdist(X, centers, "sqeuclidean")
    assert_allclose(squared_distances, expected.min(axis=1), rtol=1e-13)
    assert_allclose(expected[np.arange(300), labels], squared_distances, rtol=1e-13)
    expected[np.arange(300), labels] = np.inf
    assert (second_squared_distances <= expected.min(axis=1) * (1 + 1e-13)).all()


def test_many_separated_clusters_are_recovered():
    X, true_labels = make_blobs(12_000, 24, centers=300, random_state=0)
    assert adjusted_rand_score(true_labels, find_clusters(X, 300).labels) == 1


@pytest.mark.parametrize("has_outlier", [False, True])
def test_codebook_inertia_is_below_that_of_converged_lloyd(has_outlier):
    X = make_blobs(6_000, 256, centers=10, center_box=(-2, 2), random_state=0)[0]
    lloyd_inertia = cluster.KMeans(80, init="random", n_init=1, random_state=0).fit(X).inertia_
    X = np.vstack([X + 1e4, np.full((int(has_outlier), 256), 1e20)]).astype(np.float32)
    clustering = find_clusters(X, 80 + has_outlier)
    assert clustering.inertia < lloyd_inertia
    assert clustering.inertia == pytest.approx(
        cdist(X, clustering.centers, "sqeuclidean").min(axis=1).sum()
    )


def test_selection_samples_a_large_table_and_reports_sample_sizes():
    X, true_labels = make_blobs(40_000, 6, centers=5, random_state=3)
    selection = select_n_clusters(X, None, KMeansParams()).scores
    assert (selection.best_silhouette, selection.has_structure) == (5, True)
    assert (selection.inertia_sample_size, selection.silhouette_sample_size) == (2000, 2000)
    assert selection.inertia[0] == pytest.approx(X.var(axis=0).sum() * len(X), rel=0.02)
    assert selection.inertia[4] == pytest.approx(X.size, rel=0.03)
    expected = silhouette_score(X, true_labels, sample_size=3000, random_state=0)
    assert selection.silhouette[4] == pytest.approx(expected, abs=0.02)


def test_first_small_fit_compiles_nothing_and_equals_the_compiled_fit(tmp_path):
    script = """
import numpy
from methods.kmeans import KMeans
rng = numpy.random.default_rng(0)
continuous, lattice = rng.normal(size=(342, 5)), rng.integers(4, size=(200, 3)) / 10
models = [KMeans().fit_array(continuous), KMeans(n_clusters=7).fit_array(lattice)]
print([model.summary_.model_dump_json() for model in models])
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    interpreted = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
    assert not list(tmp_path.rglob("*.nbi"))
    KMeans.warm_up()
    with redirect_stdout(StringIO()) as compiled:
        exec(script, {})
    assert interpreted.decode() == compiled.getvalue()


def test_cached_kernels_are_loaded_without_a_warm_up():
    KMeans.warm_up()
    script = """
import sys, numpy
from methods.kmeans import KMeans, hartigan
KMeans().fit_array(numpy.random.default_rng(0).normal(size=(1_500, 14)))
sys.exit(not hartigan.KERNELS.is_compiled)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize("seed", range(5))
def test_no_single_transfer_lowers_the_inertia_after_hartigan(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(40, 3)), rng.uniform(0.2, 3, 40)
    centers = np.vstack([X[:4], [50, 50, 50]])  # The last cluster starts empty.
    solution = LocalSearch(WeightedRows(X, weights)).run_transfers(centers, 100)

    def compute_inertia(labels):
        return sum(
            weights[mask] @ np.square(X[mask] - np.average(X[mask], 0, weights[mask])).sum(axis=1)
            for mask in labels == np.unique(labels)[:, None]
        )

    assert len(set(solution.labels)) == 5
    assert solution.inertia == pytest.approx(compute_inertia(solution.labels))
    for row, label in np.ndindex(40, 5):
        labels = solution.labels.copy()
        labels[row] = label
        assert compute_inertia(labels) >= solution.inertia * (1 - 1e-9)
