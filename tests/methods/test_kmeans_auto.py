"""Automatic selection of `n_clusters`, and bootstrap Jaccard stability."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import normalize, scale

from methods.kmeans import KMeans
from tests.reference.stability_tables import load_table
from tests.support.data import load_reference


def fit_kmeans(X, **params):
    model = KMeans(**params).fit_array(np.ascontiguousarray(X, float))
    return model, [notice.code for notice in model.warnings_]


def make_blob_grid(n_clusters, rows_per_cluster):
    centers = 9 * np.transpose(np.divmod(np.arange(n_clusters), int(n_clusters**0.5) + 1))
    return make_blobs(n_clusters * rows_per_cluster, centers=centers, random_state=0)


@pytest.mark.parametrize("n_clusters", [15, 50])
def test_auto_selects_more_than_ten_clusters(n_clusters):
    X, y = make_blob_grid(n_clusters, 20)
    model, codes = fit_kmeans(X)
    assert (model.params.n_clusters, codes) == (n_clusters, [])
    assert adjusted_rand_score(model.predict_labels(X), y) > 0.99


def test_auto_warns_when_max_clusters_is_reached():
    model, codes = fit_kmeans(make_blob_grid(16, 20)[0], max_clusters=14)
    assert model.params.n_clusters == 14
    assert "max_clusters_reached" in codes


def test_model_silhouette_equals_the_selection_silhouette():
    rng = np.random.default_rng(0)
    X = scale(np.c_[rng.normal(size=(6000, 3)), rng.random((6000, 2)) < [0.01, 0.04]])
    model, _ = fit_kmeans(X)
    summary, k = model.summary_, model.params.n_clusters
    assert summary.silhouette == pytest.approx(summary.selection.silhouette[k - 1])
    expected = silhouette_score(X, model.predict_labels(X), sample_size=2000, random_state=0)
    assert expected == pytest.approx(max(summary.selection.silhouette[1:]), abs=0.03)


@pytest.mark.parametrize("distance", [40, 1e6])
def test_outliers_do_not_form_clusters_or_affect_k(distance):
    X, y = make_blob_grid(4, 50)
    outliers = distance * np.array([[1, 1], [1.02, 1], [1, 1.02], [-1, 0]])
    model, codes = fit_kmeans(np.vstack([X, outliers]))
    assert (codes, model.summary_.selection.n_far_rows) == (["far_rows"], 4)
    assert sum(model.summary_.sizes) == 204
    assert adjusted_rand_score(model.predict_labels(X), y) == 1


def test_clusters_are_detected_in_high_dimensions():
    topics, _ = make_blobs(400, 200, centers=8, center_box=(-0.7, 0.7), random_state=0)
    for X, k in (scale(load_breast_cancer().data), 2), (normalize(topics), 8):
        model, codes = fit_kmeans(X)
        assert model.params.n_clusters == k
        assert "no_cluster_structure" not in codes


@pytest.mark.parametrize("shape", [(100, 100), (400, 30)])
def test_high_dimensional_noise_has_no_cluster_structure(shape):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=shape)
    correlated = noise + rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    for X in noise, correlated, np.exp(correlated / 3), correlated.round().clip(-2, 2):
        assert "no_cluster_structure" in fit_kmeans(scale(X))[1]


def test_one_factor_item_responses_have_no_cluster_structure():
    rng = np.random.default_rng(0)
    responses = (3 + rng.normal(size=(500, 25)) + rng.normal(size=(500, 1))).round().clip(1, 5)
    assert "no_cluster_structure" in fit_kmeans(scale(responses))[1]


@pytest.mark.parametrize("column_scales", [[1], [1, -1.8], [1, 0]])
def test_collinear_data_has_no_cluster_structure(column_scales):
    for line in np.random.default_rng(0).normal(size=300), np.random.default_rng(0).random(300):
        assert "no_cluster_structure" in fit_kmeans(np.outer(line, column_scales))[1]


@pytest.mark.parametrize(("k", "expected"), [(2, [1, 1]), (3, [0.907, 0.996, 0.906])])
def test_stability_matches_clusterboot(k, expected):
    """R, fpc 2.2: clusterboot(scale(iris[, 1:4]), B = 150, clustermethod = kmeansCBI, krange = k,
    runs = 10)$bootmean, by the clusters' sizes, largest first."""
    model, _ = fit_kmeans(scale(load_iris().data), n_clusters=k)
    assert model.summary_.stability == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize(
    ("table", "k", "expected"),
    [
        pytest.param(table, int(k), np.mean(scores), id=f"{table}-{k}")
        for table, by_k in load_reference("clusterboot")["stability"].items()
        for k, scores in by_k.items()
    ],
)
def test_mean_stability_is_within_a_tenth_of_clusterboot(table, k, expected):
    model = KMeans(n_clusters=k).fit_array(*load_table(table))
    assert np.mean(model.summary_.stability) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(("k", "expected"), [(3, []), (9, ["unstable_clusters"])])
def test_too_many_clusters_of_wine_are_reported_as_unstable(k, expected):
    codes = fit_kmeans(load_table("wine")[0], n_clusters=k)[1]
    assert [code for code in codes if code != "tiny_clusters"] == expected


@pytest.mark.parametrize("row_count", [600, 4000])
def test_many_separated_clusters_are_all_stable(row_count):
    X, _ = make_blobs(row_count, 8, centers=12, random_state=0)
    assert min(fit_kmeans(X, n_clusters=12)[0].summary_.stability) > 0.9


def test_unstable_cluster_gives_a_warning():
    X, _ = make_blobs([300, 60], 8, centers=[[0] * 8, [9] * 8], random_state=0)
    model, codes = fit_kmeans(X, n_clusters=6)
    assert codes == ["unstable_clusters"]
    assert model.summary_.stability[model.predict_labels(X[X[:, 0] > 5])[0]] > 0.95


@pytest.mark.parametrize("n_far_rows", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_far_rows_among_skewed_rows_are_excluded(seed, n_far_rows):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.lognormal(size=(200, 5)), rng.gamma(2, size=(200, 6))]
    X[:n_far_rows, :5] = rng.uniform(80, 120, (n_far_rows, 5))
    summary = fit_kmeans(scale(X))[0].summary_
    assert summary.selection.n_far_rows >= n_far_rows
    assert min(summary.sizes) > 5


@pytest.mark.parametrize(("n_scores", "n_levels"), [(2, 5), (3, 5), (5, 2)])
def test_auto_does_not_slice_a_lattice_of_scores(n_scores, n_levels):
    rng = np.random.default_rng(0)
    scores = rng.integers(n_levels, size=(1000, n_scores))
    derived = scores.sum(axis=1), scores @ 10 ** np.arange(n_scores)
    X = np.column_stack([scores, *derived, scores[:, 0] + rng.random(1000)])
    assert fit_kmeans(scale(X))[0].params.n_clusters <= 10


def test_auto_finds_a_grid_of_groups_in_discrete_columns():
    X, y = make_blobs(1000, centers=9 * np.array([*np.ndindex(5, 5)]), random_state=0)
    X = scale((X / 3).round())
    assert adjusted_rand_score(fit_kmeans(X)[0].predict_labels(X), y) > 0.99
