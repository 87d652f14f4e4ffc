"""k-means through the API."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_wine, make_blobs
from sklearn.metrics import silhouette_samples, silhouette_score
from sklearn.preprocessing import scale

from methods.kmeans import KMeans
from tests.reference.differences.kmeans import compute_differences
from tests.support.api import assert_error, get_warning_codes
from tests.support.data import MEASUREMENTS, load_penguins, load_reference

UNSCALED = {"scale": "none"}
PENGUINS, _ = load_penguins()


@pytest.fixture(scope="module")
def model(api):
    return api.fit("kmeans", PENGUINS, {"n_clusters": 3}, return_output=True)


def test_results_match_r(api):
    assert {
        label: difference
        for label, difference in compute_differences(api).items()
        if difference > 1e-8
    } == {}


def test_penguins_reach_the_optimum_on_every_seed(api):
    optimum = load_reference("kmeans_penguins_scaled_k3")["inertia"] * 342 / 341
    for seed in range(20):
        summary = api.fit("kmeans", PENGUINS, {"n_clusters": 3, "random_state": seed})["summary"]
        assert summary["inertia"] == pytest.approx(optimum, rel=1e-10)
        assert summary["sizes"] == [132, 123, 87]


def test_profiles_describe_each_cluster_in_original_units(model):
    groups = PENGUINS.groupby(np.array(model["output"]["labels"]))
    z_scores = (groups.mean() - PENGUINS.mean()) / PENGUINS.std(ddof=0)
    for label, profile in enumerate(model["summary"]["profiles"]):
        assert_allclose(profile["mean"], groups.mean().loc[label])
        assert_allclose(profile["std"], groups.std(ddof=0).loc[label])
        assert_allclose(profile["z_score"], z_scores.loc[label])
        magnitudes = z_scores.loc[label].abs().sort_values(ascending=False)
        distinctive_features = [entry["feature"] for entry in profile["distinctive"]]
        assert distinctive_features == list(magnitudes[magnitudes >= 0.5].index)


def test_transform_returns_distances_and_inverse_returns_nearest_center(api, model):
    centers = np.array(model["summary"]["centers"])
    stds = PENGUINS.std(ddof=0).to_numpy()
    distances = api.transform(model, PENGUINS)
    assert_allclose(distances, cdist(PENGUINS / stds, centers / stds))
    assert_allclose(api.inverse_transform(model, distances), centers[model["output"]["labels"]])


def test_results_are_accurate_far_from_the_origin(api):
    X, _ = make_blobs(2000, n_features=12, centers=5, random_state=0)
    X[:500] += 1e8
    fitted = api.fit("kmeans", X + 1e8, {"n_clusters": 6}, preprocess=UNSCALED)
    expected = cdist(X + 1e8, fitted["summary"]["centers"])
    assert_allclose(api.transform(fitted, X + 1e8), expected, rtol=1e-9)
    assert fitted["summary"]["inertia"] == pytest.approx((expected.min(axis=1) ** 2).sum())


@pytest.mark.parametrize("n_clusters", [6, "auto"])
def test_integer_weights_equal_repeated_rows_on_unclustered_data(api, n_clusters):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))
    counts = rng.integers(1, 5, 300)
    repeated_rows = table.loc[table.index.repeat(counts)].sample(frac=1, random_state=0)
    params = {"n_clusters": n_clusters}
    weighted = api.fit("kmeans", table.assign(w=counts), params, weights="w")["summary"]
    repeated = api.fit("kmeans", repeated_rows, params)["summary"]
    for member in ("centers", "inertia", "silhouette_per_cluster"):
        assert_allclose(weighted[member], repeated[member], atol=1e-9)
    assert weighted["weighted_sizes"] == repeated["sizes"]


def test_n_clusters_above_distinct_row_count_is_rejected(api):
    table = [[0.0, 1.0], [-0.0, 1.0], [2.0, 2.0], [5.0, 1.0]] * 20
    assert "only 3 distinct rows" in assert_error(api.try_fit("kmeans", table, {"n_clusters": 4}))
    assert api.fit("kmeans", table, {"n_clusters": 3})["summary"]["sizes"] == [40, 20, 20]


def test_one_cluster_is_the_mean(api):
    summary = api.fit("kmeans", PENGUINS, {"n_clusters": 1})["summary"]
    assert_allclose(summary["centers"], [PENGUINS.mean()])
    assert summary["inertia"] == pytest.approx(342 * len(MEASUREMENTS))
    assert summary["silhouette"] is None


def test_auto_selects_the_best_silhouette_and_reports_scores(api):
    X = load_wine().data
    fitted = api.fit("kmeans", X, return_output=True)
    summary, labels = fitted["summary"], np.array(fitted["output"]["labels"])
    selection = summary["selection"]
    assert fitted["params"]["n_clusters"] == selection["best_silhouette"] == selection["elbow"] == 3
    assert selection["k"] == list(range(1, 11))
    assert selection["inertia"][0] == pytest.approx(X.size)
    assert selection["silhouette"][2] == pytest.approx(silhouette_score(scale(X), labels))
    silhouettes = pd.Series(silhouette_samples(scale(X), labels)).groupby(labels).mean()
    assert_allclose(summary["silhouette_per_cluster"], silhouettes)
    assert fitted["warnings"] == []


@pytest.mark.parametrize("n_features", [1, 2, 8])
@pytest.mark.parametrize("shape", ["normal", "uniform"])
def test_auto_warns_on_unclustered_data(api, shape, n_features):
    X = getattr(np.random.default_rng(0), shape)(size=(300, n_features))
    assert get_warning_codes(api.fit("kmeans", X)) == ["no_cluster_structure"]


@pytest.mark.parametrize("n_features", [2, 4])
@pytest.mark.parametrize("n_rows", [100, 600])
def test_skewed_and_discrete_data_have_no_cluster_structure(api, n_rows, n_features):
    rng, shape = np.random.default_rng(0), (n_rows, n_features)
    for X in (rng.exponential(size=shape), rng.integers(1, 6, shape)):
        assert get_warning_codes(api.fit("kmeans", X)) == ["no_cluster_structure"]


@pytest.mark.parametrize("sizes", [[3, 3], [4, 4, 4], [380, 20], [100] * 4])
def test_separated_clusters_have_no_warning(api, sizes):
    corners = np.repeat([[0, 0], [12, 12], [0, 12], [12, 0]][: len(sizes)], sizes, axis=0)
    model = api.fit("kmeans", np.random.default_rng(0).normal(corners))
    assert (model["summary"]["sizes"], model["warnings"]) == (sizes, [])


def test_outlier_rate_is_calibrated_on_a_wide_table(api):
    X = np.random.default_rng(0).normal(size=(1200, 100))
    fitted = api.fit("kmeans", X[:200], {"n_clusters": 20}, preprocess=UNSCALED)
    assert 0.001 <= np.mean(api.predict(fitted, X[200:])["is_outlier"]) <= 0.04


def test_sklearn_export_gives_the_same_results():
    X = scale(PENGUINS.to_numpy())
    estimator = KMeans(n_clusters=5).fit(X)
    [exported] = estimator.to_sklearn()
    assert type(exported).__module__.startswith("sklearn.")
    assert_allclose(exported.transform(X), estimator.transform(X))
    assert_array_equal(exported.predict(X), estimator.predict(X))


def test_singleton_outlier_cluster_gives_a_warning(api):
    table = PENGUINS.copy()
    table.loc[7, "bill_depth_mm"] = 951
    fitted = api.fit("kmeans", table, {"n_clusters": 3})
    assert get_warning_codes(fitted) == ["tiny_clusters"]
    assert fitted["summary"]["profiles"][2]["distinctive"][0]["feature"] == "bill_depth_mm"


def test_fitted_attributes_match_scikit_learn():
    X, _ = make_blobs(300, n_features=4, centers=3, random_state=0)
    expected, actual = cluster.KMeans(3, n_init=10, random_state=0).fit(X), KMeans(3).fit(X)
    assert actual.inertia_ == pytest.approx(expected.inertia_)
    assert_allclose(
        actual.cluster_centers_[actual.labels_], expected.cluster_centers_[expected.labels_]
    )
