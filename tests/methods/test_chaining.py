"""`preprocess.reduce`: a reduction and an estimator in one model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_circles
from sklearn.decomposition import PCA

from tests.support.api import assert_error
from tests.support.data import count_misassigned, load_penguins


def test_pca_then_kmeans_matches_sklearn_pipeline(api):
    X = load_digits().data
    preprocess = {"scale": "none", "reduce": {"method": "pca", "params": {"n_components": 10}}}
    model = api.fit("kmeans", X, {"n_clusters": 10}, preprocess=preprocess)
    summary, pca = model["summary"], PCA(10).fit(X)
    scores = pca.transform(X)
    assert summary["inertia"] <= 1.001 * KMeans(10, n_init=10, random_state=0).fit(scores).inertia_

    labels = np.array(api.predict(model, X)["labels"])
    assert_array_equal(np.bincount(labels), summary["sizes"])
    means = np.array([scores[labels == label].mean(axis=0) for label in range(10)])
    assert_allclose(summary["centers"], pca.inverse_transform(means), atol=1e-6)
    reconstructed = api.inverse_transform(model, api.transform(model, X[:5]))
    assert_allclose(reconstructed, np.array(summary["centers"])[labels[:5]], atol=1e-9)


@pytest.mark.parametrize("params", [{}, {"n_components": 1}])
@pytest.mark.parametrize(("factor", "noise"), [(0.3, 0.05), (0.35, 0.03), (0.2, 0.1)])
def test_kernel_pca_then_kmeans_separates_concentric_circles(api, params, factor, noise):
    X, true_labels = make_circles(800, factor=factor, noise=noise, random_state=0)
    reduce = {"method": "kernel_pca", "params": params}
    model = api.fit("kmeans", X[:500], {"n_clusters": 2}, preprocess={"reduce": reduce})
    assert count_misassigned(api.predict(model, X)["labels"], true_labels) <= 8


def test_centers_are_original_row_means_without_inverse_transform(api):
    table, _ = load_penguins()
    reduce = {"method": "mds", "params": {"algorithm": "nonmetric"}}
    model = api.fit("kmeans", table, {"n_clusters": 3}, preprocess={"reduce": reduce})
    labels = np.array(api.predict(model, table)["labels"])
    assert_allclose(model["summary"]["centers"], table.groupby(labels).mean())
    assert "no inverse" in assert_error(
        api.try_apply("/inverse-transform", model, [[1.0, 2.0, 3.0]])
    )
