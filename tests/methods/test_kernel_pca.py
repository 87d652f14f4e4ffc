import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, make_blobs, make_circles
from sklearn.decomposition import KernelPCA
from sklearn.preprocessing import StandardScaler

from methods import kernel_pca
from tests.reference.differences.kernel_pca import compute_differences
from tests.support.api import assert_error, get_warning_codes
from tests.support.data import align_signs, count_misassigned, load_penguins
from tests.support.in_process import fit_in_process, predict_in_process

KERNELS = ["rbf", "poly", "sigmoid", "cosine", "linear"]
UNSCALED = {"scale": "none"}
PENGUINS = load_penguins()[0].to_numpy()
CIRCLES, RINGS = make_circles(400, factor=0.3, noise=0.05, random_state=0)


def is_separable(scores, groups):
    inner, outer = scores[groups == 1], scores[groups == 0]
    return inner.min() > outer.max() or outer.min() > inner.max()


def make_scaled_blobs(n_rows):
    return StandardScaler().fit_transform(make_blobs(n_rows, 6, centers=5, random_state=0)[0])


def assert_matches_sklearn(model, X, X_test, tolerance):
    names = ("n_components", "kernel", "gamma", "degree", "coef0")
    reference = KernelPCA(**{name: model.document.params[name] for name in names}, random_state=0)
    expected = reference.fit(X).transform(X_test)
    assert_allclose(model.document.summary["eigenvalues"], reference.eigenvalues_, rtol=tolerance)
    errors = np.abs(align_signs(predict_in_process(model, X_test)["data"], expected) - expected)
    assert (errors.max(axis=0) < tolerance * np.abs(expected).max(axis=0)).all()


def test_results_match_kernlab(api):
    assert {
        label: difference
        for label, difference in compute_differences(api).items()
        if difference > 1e-8
    } == {}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("n_rows", "tolerance"), [(100, 1e-9), (400, 1e-9), (2000, 2e-5)])
def test_out_of_sample_scores_match_sklearn(kernel, n_rows, tolerance):
    X, X_test = np.split(make_scaled_blobs(n_rows + 20) + 0.5, [n_rows])
    params = {"n_components": 3, "kernel": kernel, "degree": 2, "coef0": 0.5}
    assert_matches_sklearn(
        fit_in_process("kernel_pca", X, params, preprocess=UNSCALED), X, X_test, tolerance
    )


def test_small_eigenvalues_fall_back_to_float64():
    X = make_scaled_blobs(2000)[:, :2]
    model = fit_in_process("kernel_pca", X, {"n_components": 5, "gamma": 1e-4}, preprocess=UNSCALED)
    assert_matches_sklearn(model, X, X[:20], 1e-5)


@pytest.mark.parametrize("offset", [0, 1e8])
def test_scores_and_signs_match_sklearn_on_circles(api, offset):
    model = api.fit("kernel_pca", CIRCLES + offset, {"gamma": 2}, preprocess=UNSCALED)
    scores = api.transform(model, CIRCLES + offset)
    assert_allclose(scores, KernelPCA(2, kernel="rbf", gamma=2).fit_transform(CIRCLES), atol=1e-6)
    assert is_separable(scores[:, 0], RINGS)


@pytest.mark.parametrize("scale", ["standard", "none"])
@pytest.mark.parametrize("n_rows", [100, 500])
@pytest.mark.parametrize(
    ("factor", "noise"), [(0.1, 0.1), (0.2, 0.05), (0.3, 0), (0.3, 0.05), (0.3, 0.08), (0.35, 0.03)]
)
def test_default_gamma_separates_circles(factor, noise, n_rows, scale):
    X, rings = make_circles(n_rows, factor=factor, noise=noise, random_state=1)
    model = fit_in_process("kernel_pca", X * 1000, preprocess={"scale": scale})
    assert is_separable(predict_in_process(model, X * 1000)["data"][:, 0], rings)


def test_third_component_separates_close_circles():
    X, rings = make_circles(400, factor=0.4, noise=0.05, random_state=1)
    assert is_separable(
        predict_in_process(fit_in_process("kernel_pca", X, {"n_components": 3}), X)["data"][:, 2],
        rings,
    )


@pytest.mark.parametrize("factor", [0.1, 0.2, 0.3])
def test_kmeans_on_components_separates_circles(factor):
    X, rings = make_circles(400, factor=factor, noise=0.05, random_state=2)
    model = fit_in_process(
        "kmeans", X, {"n_clusters": 2}, preprocess={"reduce": {"method": "kernel_pca"}}
    )
    assert count_misassigned(predict_in_process(model, X)["labels"], rings) == 0


def test_row_between_circles_is_outlier():
    assert predict_in_process(fit_in_process("kernel_pca", CIRCLES), [[0.65, 0], [0, -0.65]])[
        "is_outlier"
    ].all()


@pytest.mark.parametrize("kernel", KERNELS)
def test_nystroem_approximates_exact_fit(kernel):
    X, params = make_scaled_blobs(1200), {"n_components": 3, "kernel": kernel}
    model = fit_in_process("kernel_pca", X, params | {"n_landmarks": 200}, preprocess=UNSCALED)
    assert model.document.summary["solver"] == "nystroem"
    assert_matches_sklearn(model, X, X[:50], 0.02)


def test_large_input_uses_nystroem_with_bounded_memory():
    X, rings = make_circles(30_000, factor=0.3, noise=0.05, random_state=0)
    tracemalloc.start()
    model = fit_in_process("kernel_pca", X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    summary = model.document.summary
    assert (summary["solver"], summary["n_landmarks"]) == ("nystroem", 500)
    assert peak < len(X) * 500 * 8 / 2
    assert is_separable(predict_in_process(model, X[:2000])["data"][:, 0], rings[:2000])


def test_pre_image_error_is_below_sklearn_on_digits():
    X, X_test = np.split(np.random.default_rng(0).permutation(load_digits().data)[:800], [600])
    model = fit_in_process("kernel_pca", X, {"n_components": 10}, preprocess=UNSCALED)
    gamma = model.document.params["gamma"]
    reference = KernelPCA(
        10, kernel="rbf", gamma=gamma, fit_inverse_transform=True, alpha=0.01
    ).fit(X)
    error, sklearn_error = (
        np.mean((estimator.inverse_transform(estimator.transform(X_test)) - X_test) ** 2)
        for estimator in (model.pipeline, reference)
    )
    assert error < sklearn_error


def test_linear_kernel_pre_image_matches_pca(api):
    reconstructions = [
        api.inverse_transform(model, api.transform(model, PENGUINS[:9]))
        for model in (
            api.fit("kernel_pca", PENGUINS, {"kernel": "linear"}),
            api.fit("pca", PENGUINS),
        )
    ]
    assert_allclose(*reconstructions)


def test_indefinite_kernel_retains_positive_eigenvalues(api):
    model = api.fit("kernel_pca", PENGUINS, {"kernel": "sigmoid"})
    assert get_warning_codes(model) == ["indefinite_kernel"]
    assert model["summary"]["explained_variance_ratio"] is None
    rows, params = [[1], [2], [3]], {"kernel": "sigmoid", "gamma": 1}
    centering = np.eye(3) - 1 / 3
    values = np.linalg.eigvalsh(centering @ np.tanh(np.outer(rows, rows) + 1) @ centering)
    model = api.fit("kernel_pca", rows, params, preprocess=UNSCALED)
    assert_allclose(model["summary"]["eigenvalues"], values[values > 1e-12])


def test_saturated_kernel_is_rejected(api):
    params = {"kernel": "sigmoid", "gamma": 1}
    assert "no variance" in assert_error(
        api.try_fit("kernel_pca", PENGUINS, params, preprocess=UNSCALED)
    )


def test_n_components_above_rank_is_rejected_only_if_explicit(api):
    column, linear = PENGUINS[:, :1], {"kernel": "linear"}
    assert api.fit("kernel_pca", column, linear)["params"]["n_components"] == 1
    assert "at most 1" in assert_error(
        api.try_fit("kernel_pca", column, linear | {"n_components": 2})
    )


def test_large_gamma_warns_of_narrow_kernel(api):
    assert get_warning_codes(api.fit("kernel_pca", PENGUINS, {"gamma": 1e4})) == ["narrow_kernel"]


def test_kernel_overflow_is_rejected(api):
    params = {"kernel": "poly", "gamma": 1e50}
    assert "overflows" in assert_error(api.try_fit("kernel_pca", PENGUINS, params))


def test_fitted_attributes_match_sklearn():
    X, params = make_scaled_blobs(120), {"n_components": 3, "kernel": "rbf", "gamma": 0.2}
    actual, expected = kernel_pca.KernelPCA(**params).fit(X), KernelPCA(**params).fit(X)
    for name in ("eigenvalues_", "eigenvectors_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-9, strict=True)
    assert not hasattr(kernel_pca.KernelPCA(n_landmarks=30).fit(X), "eigenvectors_")


@pytest.mark.parametrize(("n_factors", "n_components"), [(8, 5), (9, 15)])
def test_every_copy_of_a_repeated_eigenvalue_is_found(n_factors, n_components):
    """On a two-level factorial design, each interaction of one order has the same eigenvalue."""
    X = np.indices([2] * n_factors).reshape(n_factors, -1).T.astype(float)
    orders = np.sort(X.sum(axis=1))[1 : n_components + 1]
    expected = (1 - np.exp(-0.3)) ** orders * (1 + np.exp(-0.3)) ** (n_factors - orders)
    model = kernel_pca.KernelPCA(n_components=n_components, gamma=0.3).fit(X)
    assert_allclose(model.eigenvalues_, expected, rtol=1e-9)
