import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from methods.dbscan import DBSCAN
from methods.framework.fit_input import FitInput
from schemas.errors import LimitExceededError
from schemas.limits import Limits
from tests.support.api import assert_error, get_warning_codes

MOONS, _ = make_moons(400, noise=0.1, random_state=0)


def fit_dbscan(X, **params):
    return DBSCAN(**params).fit_array(X)


def assert_matches_sklearn(X, labels, eps, min_samples):
    expected = cluster.DBSCAN(eps, min_samples=min_samples, algorithm="kd_tree").fit(X)
    core = expected.core_sample_indices_
    assert_array_equal(labels == -1, expected.labels_ == -1)
    assert adjusted_rand_score(labels[core], expected.labels_[core]) == 1
    # A border point may be within eps of two clusters, but must be within eps of its own.
    is_reachable = (cdist(X, X[core]) <= eps) & (labels[:, None] == labels[core])
    assert_array_equal(is_reachable.any(axis=1), labels >= 0)


@pytest.mark.parametrize("n_rows", [300, 1000, 5000])
@pytest.mark.parametrize(
    ("make_dataset", "options"),
    [
        (make_moons, {"noise": 0.0}),
        (make_moons, {"noise": 0.05}),
        (make_moons, {"noise": 0.1}),
        (make_circles, {"noise": 0.0, "factor": 0.5}),
        (make_circles, {"noise": 0.05, "factor": 0.5}),
        (make_circles, {"noise": 0.08, "factor": 0.3}),
    ],
)
def test_defaults_recover_moons_and_circles(make_dataset, options, n_rows):
    X, y_true = make_dataset(n_rows, random_state=42, **options)
    labels = fit_dbscan(scale(X)).predict(scale(X))
    assert labels.max() == 1
    assert adjusted_rand_score(y_true, labels) >= 0.95


@settings(max_examples=60)
@given(
    n_features=st.sampled_from([1, 2, 5, 20]),
    min_samples=st.integers(1, 40),
    quantile=st.floats(0.05, 1),
    is_lattice=st.booleans(),
    seed=st.integers(0, 99),
)
def test_labels_match_sklearn(n_features, min_samples, quantile, is_lattice, seed):
    X, _ = make_blobs(300, n_features, centers=12, center_box=(-6, 6), random_state=seed)
    X = X.round() if is_lattice else X
    eps = np.quantile(np.sort(cdist(X, X))[:, min_samples], quantile) * 1.0001
    eps = max(np.ceil(eps), 1) if is_lattice else eps
    labels = fit_dbscan(X, eps=eps, min_samples=min_samples).predict(X)
    assert_matches_sklearn(X, labels, eps, min_samples)


def test_components_merge_beyond_stored_neighbors():
    positions = np.r_[np.arange(20), np.arange(22, 35)]
    X = positions.repeat(30)[:, None] + np.random.default_rng(0).normal(0, 0.01, (990, 2))
    assert list(np.bincount(fit_dbscan(X, eps=1.5).predict(X))) == [600, 390]


def test_summary_matches_training_labels(api):
    model = api.fit("dbscan", MOONS, {"eps": 0.15}, return_output=True)
    labels, summary = np.array(model["output"]["labels"]), model["summary"]
    assert model["params"] == {"eps": 0.15, "min_samples": 5}
    assert_matches_sklearn(scale(MOONS), labels, 0.15, 5)
    assert [summary["n_noise"], *summary["sizes"]] == list(np.bincount(labels + 1))
    means = [MOONS[labels == label].mean(axis=0) for label in range(summary["n_clusters"])]
    assert_allclose(summary["centers"], means)


def test_predict_uses_nearest_core_point_within_eps(api):
    table = [[0.0], [0.1], [0.2], [0.3], [2.0], [2.1], [2.2], [9.0]]
    model = api.fit("dbscan", table, {"eps": 1, "min_samples": 3}, preprocess={"scale": "none"})
    rows = [[1.1], [1.2], [-1.0], [-1.01], [9.0]]
    assert api.predict(model, rows)["labels"] == [0, 1, 0, -1, -1]
    assert_allclose(api.transform(model, rows)[:, 1], [0.8, 0.8, 1, 1.01, 6.8])


def test_memory_is_bounded_with_large_neighborhoods():
    X, y_true = make_blobs(40_000, centers=[[0, 0], [30, 0]], random_state=0)
    tracemalloc.start()
    model = fit_dbscan(X, eps=5.0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40e6  # the 800 million pairs within eps would take 6 GB
    assert adjusted_rand_score(y_true, model.predict(X)) == 1


@pytest.mark.parametrize("n_features", [1, 2, 6])
def test_unimodal_data_warns_of_one_cluster(api, n_features):
    model = api.fit("dbscan", np.random.default_rng(0).normal(size=(1000, n_features)))
    assert model["summary"]["sizes"][0] >= 950
    assert get_warning_codes(model) == ["one_cluster"]


def test_small_eps_or_large_min_samples_is_reported(api):
    assert get_warning_codes(api.fit("dbscan", MOONS, {"eps": 0.08})) == ["mostly_noise"]
    assert "Raise eps" in assert_error(api.try_fit("dbscan", MOONS, {"eps": 1e-4}))
    assert "400 rows" in assert_error(api.try_fit("dbscan", MOONS, {"min_samples": 401}))


def test_max_neighbor_rows_is_enforced():
    fit_input = FitInput.from_array(MOONS, limits=Limits(max_neighbor_rows=399))
    with pytest.raises(LimitExceededError, match="max_neighbor_rows"):
        DBSCAN().run_fit(fit_input)


def test_duplicate_rows_do_not_determine_eps():
    X, y_true = make_moons(600, noise=0.05, random_state=0)
    X, y_true = np.vstack([X, np.full((200, 2), 9.0)]), np.r_[y_true, [2] * 200]
    assert adjusted_rand_score(y_true, fit_dbscan(X).predict(X)) >= 0.99


def test_noisy_ring_is_not_fragmented():
    X, y_true = make_circles(500, noise=0.08, factor=0.5, random_state=1)
    assert adjusted_rand_score(y_true, fit_dbscan(scale(X)).predict(scale(X))) >= 0.95


def test_constant_column_does_not_change_eps():
    X = np.random.default_rng(0).normal(size=(40, 1))
    assert fit_dbscan(np.column_stack([X, np.ones(40)])).eps_ == fit_dbscan(X).eps_


def test_fitted_attributes_match_sklearn():
    actual, expected = DBSCAN(eps=0.1).fit(MOONS), cluster.DBSCAN(0.1).fit(MOONS)
    assert_array_equal(*(sorted(model.components_.tolist()) for model in (actual, expected)))
    assert_matches_sklearn(MOONS, actual.labels_, 0.1, 5)


@pytest.mark.parametrize(("n_features", "eps"), [(2, 0.25), (12, 2.8)])
def test_held_out_statistic_is_the_distance_to_the_nearest_other_core_point(n_features, eps):
    X = np.random.default_rng(0).normal(size=(300, n_features))
    X = np.vstack([X, X[:20]])
    core_indices = cluster.DBSCAN(eps).fit(X).core_sample_indices_
    assert 0.3 < len(core_indices) / len(X) < 0.9
    distances = cdist(X, X)
    np.fill_diagonal(distances, np.inf)
    result = DBSCAN(eps=eps).run_fit(FitInput.from_array(X))
    statistics = result.compute_held_out_statistics(np.arange(len(X)))
    assert_allclose(statistics[:, 0], distances[:, core_indices].min(axis=1))
