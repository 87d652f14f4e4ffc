"""A refit starts from the previous clusters, and keeps them unless a fresh fit is better."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.metrics import adjusted_rand_score

from methods.kmeans import is_clearly_better
from methods.pipeline.fitting import fit_model
from schemas.limits import Limits
from schemas.requests import FitOptions
from tests.support.in_process import make_table, predict_in_process

# Without groups, many partitions are equally good, and a fresh search finds a different one.
UNIFORM = np.random.default_rng(1).random((1200, 4))
METHODS = ["kmeans", "gaussian_mixture", "latent_class"]


def fit(method, rows, previous=None, members=None, **params):
    options = FitOptions(method=method, params=params, **(members or {}))
    return fit_model(make_table(rows), options, Limits(), previous=previous)


def predict_labels(model, rows):
    return predict_in_process(model, rows)["labels"]


def compute_kept_fraction(old, new, rows):
    return np.mean(predict_labels(old, rows) == predict_labels(new, rows))


def make_groups(center_indices, seed):
    centers = np.random.default_rng(0).integers(3, size=(12, 10))[center_indices] * 10
    X, labels = make_blobs(60 * len(centers), centers=centers, random_state=seed)
    return X, labels


def test_refit_matches_sklearn_from_the_previous_centers(api):
    members = {"params": {"n_clusters": 10}, "preprocess": {"scale": "none"}}
    old = api.fit("kmeans", UNIFORM[:900], **members)
    new = api.fit("kmeans", UNIFORM, previous=old["id"], **members)
    fresh = api.fit("kmeans", UNIFORM, previous="none", **members)
    old_labels, new_labels, fresh_labels = (
        np.array(api.predict(model, UNIFORM[:900])["labels"]) for model in (old, new, fresh)
    )
    expected = KMeans(10, init=old["summary"]["centers"], tol=0).fit(UNIFORM)
    assert new["summary"]["inertia"] == pytest.approx(expected.inertia_, rel=0.005)
    assert np.mean(new_labels == old_labels) >= np.mean(expected.labels_[:900] == old_labels) - 0.02
    assert adjusted_rand_score(old_labels, fresh_labels) < 0.7


@pytest.mark.parametrize("method", METHODS)
def test_refit_keeps_the_labels_of_overlapping_clusters(method):
    X = UNIFORM + np.random.default_rng(2).normal(size=(1200, 1)) / 2
    old = fit(method, X[:900], n_clusters=4)
    assert compute_kept_fraction(old, fit(method, X, old, n_clusters=4), X[:900]) >= 0.95


def test_latent_class_refit_keeps_the_labels_when_its_bins_move():
    X = np.random.default_rng(0).permutation(load_breast_cancer().data[:, 4:10])
    old = fit("latent_class", X[:426], n_clusters=5)
    assert compute_kept_fraction(old, fit("latent_class", X, old, n_clusters=5), X[:426]) >= 0.95


def test_warm_start_allows_other_preprocessing_and_weights():
    old_rows = pd.DataFrame(UNIFORM[:900], columns=[*"abcd"])
    old = fit("kmeans", old_rows, n_clusters=10)
    weighted = np.c_[UNIFORM, np.random.default_rng(0).integers(4, 6, 1200)]
    reduce = {"method": "pca", "params": {"n_components": 4}}
    members = {"weights": "w", "preprocess": {"scale": "none", "reduce": reduce}}
    new = fit("kmeans", pd.DataFrame(weighted, columns=[*"abcdw"]), old, members, n_clusters=10)
    assert compute_kept_fraction(old, new, old_rows) > 0.9


@pytest.mark.parametrize("is_auto", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("new_centers", [[0, 1, 2], [0, 1, 2, 3, 4], [0, 1, 8, 9], [5, 6, 7, 8]])
def test_refit_finds_the_groups_of_changed_data(method, new_centers, is_auto):
    old = fit(method, make_groups([0, 1, 2, 3], 0)[0], n_clusters=4)
    X, true_labels = make_groups(new_centers, 1)
    new = fit(method, X, old, n_clusters="auto" if is_auto else len(new_centers))
    assert adjusted_rand_score(true_labels, predict_labels(new, X)) > 0.99


def test_fresh_fit_replaces_a_poor_local_optimum():
    """Two previous centres share one group and the third has two, which Lloyd cannot repair."""
    old_rows = make_blobs(300, centers=[[-1, 0], [1, 0], [25, 0]], cluster_std=0.1, random_state=0)
    X, true_labels = make_blobs(300, centers=[[0, 0], [20, 0], [30, 0]], random_state=0)
    members = {"preprocess": {"scale": "none"}}
    old = fit("kmeans", old_rows[0], None, members, n_clusters=3)
    stuck = KMeans(3, init=old.document.summary["centers"]).fit(X)
    assert adjusted_rand_score(true_labels, stuck.labels_) < 0.6
    new = fit("kmeans", X, old, members, n_clusters=3)
    assert adjusted_rand_score(true_labels, predict_labels(new, X)) == 1


def test_automatic_count_does_not_change_without_evidence():
    X = UNIFORM[:300]
    fresh_count = len(fit("kmeans", X).document.summary["sizes"])
    old = fit("kmeans", X, n_clusters=fresh_count - 1)
    assert compute_kept_fraction(old, fit("kmeans", X, old), X) == 1


@pytest.mark.parametrize(
    ("mean", "weight", "expected"), [(0.29, 50, False), (0.31, 50, True), (0.04, 1e6, False)]
)
def test_gain_must_exceed_three_standard_errors(mean, weight, expected):
    assert is_clearly_better(mean + np.array([-1, 1]), np.full(2, weight)) is expected


def test_refit_adds_no_mixture_component_for_a_similar_bic():
    X = np.random.default_rng(0).permutation(load_breast_cancer().data)
    old = fit("gaussian_mixture", X[:426], covariance_type="full", n_clusters=2)
    new = fit("gaussian_mixture", X, old, covariance_type="full")
    assert compute_kept_fraction(old, new, X[:426]) >= 0.95
