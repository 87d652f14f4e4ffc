"""Fits on sparse rows, compared with scikit-learn and with the same rows in a dense table."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from methods.numerics.sparse import to_sparse
from methods.pca.sparse_solver import SparseSolver
from methods.pipeline.fitting import fit_model
from methods.preprocessing.table import Table
from methods.preprocessing.vectors import build_vector_table
from schemas.limits import Limits
from schemas.requests import FitOptions
from tests.support.sparse import make_counts

LIMITS = Limits()
COUNTS, TOPICS = make_counts(300, 700)


def to_table(X):
    return build_vector_table(to_sparse(X), "data") if sparse.issparse(X) else Table(X)


def fit(X, method, params=None, previous=None, **preprocess):
    options = FitOptions(method=method, params=params or {}, preprocess=preprocess)
    return fit_model(to_table(X), options, LIMITS, previous=previous)


def predict(model, X, **options):
    return model.predict(to_table(X), LIMITS, **options).fields


@pytest.mark.parametrize(
    ("X", "count"),
    [
        (COUNTS, 10),
        (COUNTS[:12], 11),
        (COUNTS[:, :5], 5),
        (COUNTS[:, :17], 17),
        (sparse.eye_array(90), 40),
        (sparse.vstack([COUNTS[:3]] * 20), 8),
        (sparse.hstack([COUNTS[:, :40], 1e4 + COUNTS[:, :1].toarray()]), 6),
        (COUNTS * 1e-40, 3),
    ],
    ids=["wide", "few rows", "narrow", "full", "equal", "low rank", "offset", "tiny"],
)
def test_solver_matches_the_dense_eigendecomposition(X, count):
    covariance = np.cov(X.toarray().T)
    expected = np.linalg.eigvalsh(covariance)[::-1][:count]
    result = SparseSolver(to_sparse(X), None, LIMITS).decompose(count)
    np.testing.assert_allclose(result.variances, expected, atol=1e-9 * expected[0])
    np.testing.assert_allclose(result.axes.T @ result.axes, np.eye(count), atol=1e-9)
    residual = covariance @ result.axes - result.axes * expected
    assert np.abs(residual).max() < 1e-6 * expected[0]


@pytest.mark.parametrize("is_noise", [False, True], ids=["topics", "flat spectrum"])
def test_large_matrix_has_the_variances_of_arpack(is_noise):
    X = make_counts(8000, 3000)[0]
    if is_noise:
        X = sparse.random_array(X.shape, density=0.007, format="csr", rng=0)
    expected = PCA(20, svd_solver="arpack", random_state=0).fit(X).explained_variance_
    variances = SparseSolver(to_sparse(X), None, LIMITS).decompose(20).variances
    np.testing.assert_allclose(variances, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("n_components", "preprocess"),
    [
        (0.5, {}),
        ("auto", {}),
        (3, {"log": True, "scale": "unit"}),
        (3, {"scale": "standard", "missing": "mean"}),
        (3, {"scale": "minmax", "missing": "median"}),
        (3, {"scale": "robust"}),
    ],
)
def test_preprocessing_gives_the_scores_of_the_dense_table(n_components, preprocess):
    dense = COUNTS[:, :60].toarray()
    dense[3], dense[5, 0], dense[6, 40] = 0, np.nan, np.nan
    X, params = sparse.csr_array(dense), {"n_components": n_components}
    expected = predict(fit(dense, "pca", params, **{"scale": "none"} | preprocess), dense)["data"]
    model = fit(X, "pca", params, **preprocess)
    np.testing.assert_allclose(predict(model, X)["data"], expected, atol=1e-5)
    np.testing.assert_allclose(predict(model, dense)["data"], expected, atol=1e-5)


def test_wide_matrix_is_never_made_dense():
    X = make_counts(5000, 20_000)[0]
    fit(COUNTS, "kmeans", {"n_clusters": 2})  # Loads the kernels.
    tracemalloc.start()
    model = fit(X, "kmeans", {"n_clusters": 4}, reduce={"method": "pca"})
    predict(model, X, explain=True)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * X.shape[0] * X.shape[1] / 10
    assert len(model.document.model_dump_json()) < 500_000


def test_summary_refers_to_the_reported_columns():
    model = fit(COUNTS, "kmeans", {"n_clusters": 4})
    document, labels = model.document, predict(model, COUNTS)["labels"]
    assert (document.preprocess.reduce.method, document.preprocess.scale) == ("pca", "none")
    assert adjusted_rand_score(TOPICS, labels) > 0.9
    columns = [int(name[1:]) for name in document.encoded_features]
    expected = COUNTS.toarray()[labels == 0][:, columns].mean(axis=0)
    np.testing.assert_allclose(document.summary["profiles"][0]["mean"], expected, atol=1e-12)
    np.testing.assert_allclose(document.summary["centers"][0], expected, atol=0.1)
    matches = np.zeros(len(labels), bool)
    for conditions in document.summary["rules"][0]["alternatives"]:
        values = COUNTS.toarray()[:, [int(item["column"][1:]) for item in conditions]]
        is_above = values > [item["value"] for item in conditions]
        matches |= (is_above == [item["operator"] == ">" for item in conditions]).all(axis=1)
    assert document.summary["rules"][0]["precision"] == pytest.approx((labels[matches] == 0).mean())


def test_outliers_are_calibrated_and_explained_by_column():
    model = fit(make_counts(1500, 2000)[0], "pca", {"n_components": 20})
    new_rows = make_counts(4000, 2000, seed=1)[0]
    assert 0.003 < predict(model, new_rows)["is_outlier"].mean() < 0.025
    spike = sparse.csr_array(([40.0], ([0], [1234])), (1, 2000))
    [reasons] = predict(model, new_rows[:1] + spike, explain=True)["outlier_reasons"]
    assert [reason["feature"] for reason in reasons] == ["x1234"]


def test_training_rows_of_a_wide_matrix_are_not_outliers():
    model = fit(COUNTS, "pca", {"n_components": 50}, log=True, scale="unit")
    assert predict(model, COUNTS)["is_outlier"].mean() < 0.03


def test_neighbor_search_explains_an_outlier_by_column():
    row = COUNTS[:1] + sparse.csr_array(([40.0], ([0], [123])), (1, 700))
    [reasons] = predict(fit(COUNTS, "neighbors"), row, explain=True)["outlier_reasons"]
    assert reasons[0]["feature"] == "x123"


@pytest.mark.parametrize("method", ["kmeans", "hierarchical", "gaussian_mixture"])
def test_centers_after_a_reduction_without_inverse_are_means(method):
    X = COUNTS[:80]
    model = fit(X, method, {"n_clusters": 2}, reduce={"method": "mds"})
    assert [name for name, _ in model.pipeline.steps][-3:] == ["project", "reduce", "estimator"]
    summary = model.document.summary
    mean = np.average(summary["centers"], axis=0, weights=summary.get("weights", summary["sizes"]))
    np.testing.assert_allclose(mean, X.mean(axis=0)[model.schema.reported_columns], atol=1e-2)


def test_refit_keeps_the_cluster_numbers():
    old = fit(COUNTS, "kmeans", {"n_clusters": 4})
    new_rows = make_counts(300, 700, seed=2)[0]
    new = fit(new_rows, "kmeans", {"n_clusters": 4}, previous=old)
    assert np.mean(predict(old, new_rows)["labels"] == predict(new, new_rows)["labels"]) > 0.9
