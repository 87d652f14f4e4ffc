import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from methods.hdbscan import HDBSCAN, MutualReachabilityTree
from tests.support.api import assert_error, get_warning_codes


def make_varying_density_blobs(seed, n_features=2):
    """Return two dense clusters, closer to each other than the rows of a sparse third cluster."""
    centers = np.pad([[0, 0], [0.6, 0], [12, 12]], ((0, 0), (0, n_features - 2)))
    return make_blobs(
        [200, 150, 100], centers=centers, cluster_std=[0.05, 0.05, 2], random_state=seed
    )


def add_uniform_noise(X):
    return np.vstack([X, np.random.default_rng(0).uniform(X.min(0), X.max(0), (60, X.shape[1]))])


TABLES = {
    "moons": add_uniform_noise(make_moons(600, noise=0.06, random_state=0)[0]),
    "unequal": add_uniform_noise(make_varying_density_blobs(0)[0]),
    "wide": add_uniform_noise(make_blobs(500, 20, centers=6, random_state=0)[0]),
    "repeats": make_varying_density_blobs(0)[0][np.random.default_rng(0).integers(450, size=700)],
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("min_cluster_size", "min_samples"), [(60, 5), (20, 20), (70, 50)])
def test_fitted_labels_match_sklearn(table, min_cluster_size, min_samples):
    X = TABLES[table]
    expected = cluster.HDBSCAN(min_cluster_size, min_samples, copy=True).fit(X).labels_
    actual = HDBSCAN(min_cluster_size=min_cluster_size, min_samples=min_samples).fit(X).labels_
    assert actual.max() == expected.max()
    assert adjusted_rand_score(actual, expected) > 0.98  # Tied distances may merge in any order.


@pytest.mark.parametrize("n_features", [1, 2, 5])
def test_edge_lengths_match_exact_spanning_tree(n_features):
    X, _ = make_blobs(800, n_features, centers=12, center_box=(-40, 40), random_state=0)
    distances = cdist(X, X)
    core_distances = np.sort(distances)[:, 4]
    exact = minimum_spanning_tree(
        np.maximum(distances, np.maximum.outer(core_distances, core_distances))
    )
    assert_allclose(MutualReachabilityTree.build(X, 5).edges[2], np.sort(exact.data), rtol=0.01)


def test_leaf_selection_matches_sklearn():
    X, y = make_blobs(900, centers=[[0, 0], [4.5, 0], [300, 0]], random_state=0)
    params = {"min_cluster_size": 100, "min_samples": 10, "cluster_selection_method": "leaf"}
    expected = cluster.HDBSCAN(**params, copy=True).fit_predict(X)
    assert adjusted_rand_score(HDBSCAN(**params).fit_predict(X), expected) > 0.98
    assert adjusted_rand_score(HDBSCAN(**params, assign_noise=True).fit_predict(X), y) > 0.9


@pytest.mark.parametrize("n_features", [2, 15])
def test_defaults_recover_and_predict_clusters_of_varying_density(api, n_features):
    (X, y), (X_test, y_test) = (
        make_varying_density_blobs(0, n_features),
        make_varying_density_blobs(1, n_features),
    )
    model = api.fit("hdbscan", X, preprocess={"scale": "none"}, return_output=True)
    assert (model["summary"]["sizes"], model["warnings"]) == ([200, 150, 100], [])
    assert_array_equal(model["output"]["labels"], y)
    assert_allclose(model["summary"]["centers"], [X[y == label].mean(0) for label in range(3)])
    response = api.predict(model, np.vstack([X_test, np.full(n_features, 100)]))
    assert np.mean(response["labels"][:-1] == y_test) > 0.98
    assert (response["labels"][-1], response["is_outlier"][-1]) == (-1, True)


def test_assign_noise_removes_noise_label(api):
    X = TABLES["moons"]
    model = api.fit("hdbscan", X)
    labels = np.array(api.predict(model, X)["labels"])
    assert np.count_nonzero(labels == -1) == model["summary"]["n_noise"] > 15
    assigned = api.fit("hdbscan", X, {"assign_noise": True})
    assert assigned["summary"]["n_noise"] == 0
    assert min(api.predict(assigned, X * 50)["labels"]) == 0


def test_unimodal_data_warns_of_one_cluster(api):
    model = api.fit(
        "hdbscan", np.random.default_rng(0).normal(size=(200, 2)), {"min_cluster_size": 80}
    )
    assert (model["summary"]["sizes"], get_warning_codes(model)) == ([200], ["one_cluster"])


@pytest.mark.parametrize("name", ["min_cluster_size", "min_samples"])
def test_size_parameter_above_row_count_is_rejected(api, name):
    body = {"method": "hdbscan", "data": np.eye(4)[:, :3].tolist(), "params": {name: 5}}
    assert f"{name} is 5, but the table has 4 rows" in assert_error(api.post("/fit", json=body))
