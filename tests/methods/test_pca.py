import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from methods import pca
from methods.pca.solvers import CovarianceSolver, GramSolver
from tests.reference.differences.pca import compute_differences
from tests.support.api import assert_error, get_warning_codes
from tests.support.data import (
    EXAMPLES,
    MEASUREMENTS,
    align_signs,
    get_shared_path,
    load_penguins,
    load_reference,
)
from tests.support.in_process import fit_in_process, predict_in_process

UNSCALED = {"scale": "none"}
IRIS, DIGITS, PENGUINS = load_iris().data, load_digits().data, load_penguins()[0]


def make_factor_data(n_rows, n_features, n_factors=3):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(n_rows, n_factors)) @ rng.normal(size=(n_factors, n_features))
    return signal + rng.normal(size=(n_rows, n_features))


def test_results_match_r(api):
    assert {
        label: difference
        for label, difference in compute_differences(api).items()
        if difference > 1e-9
    } == {}


def test_scaled_variances_match_prcomp_up_to_divisor():
    r = load_reference("pca_adult_scaled")
    table = pd.read_csv(get_shared_path("data/adult.csv"))[r["variables"]]
    summary = fit_in_process("pca", table, {"n_components": 6}).document.summary
    assert_allclose(np.array(summary["explained_variance"]) * (1 - 1 / r["n"]), r["variance"])
    rotation = align_signs(np.transpose(summary["components"]), r["rotation"])
    assert_allclose(rotation, r["rotation"], atol=1e-9)


@pytest.mark.parametrize("whiten", [False, True])
def test_transform_and_inverse_match_sklearn(api, whiten):
    model = api.fit("pca", DIGITS, {"n_components": 10, "whiten": whiten}, preprocess=UNSCALED)
    assert model["summary"]["cumulative_variance_ratio"][-1] == pytest.approx(0.738, abs=5e-4)
    reference = PCA(10, whiten=whiten, svd_solver="full").fit(DIGITS)
    scores = api.transform(model, DIGITS[:50])
    assert_allclose(scores, reference.transform(DIGITS[:50]), atol=1e-8)
    assert_allclose(
        api.inverse_transform(model, scores), reference.inverse_transform(scores), atol=1e-8
    )
    assert get_warning_codes(model) == ["constant_columns"]


@pytest.mark.parametrize("shape", [(40, 500), (320, 400), (400, 320), (30_000, 80)])
def test_wide_and_tall_data_match_sklearn(shape):
    X = make_factor_data(*shape) * 3 + 1000
    model = fit_in_process("pca", X, {"n_components": 5})
    scaled = StandardScaler().fit_transform(X)
    reference = PCA(5, svd_solver="full").fit(scaled)
    assert_allclose(
        predict_in_process(model, X[:9])["data"], reference.transform(scaled[:9]), atol=1e-7
    )
    ratios = model.document.summary["explained_variance_ratio"]
    assert_allclose(ratios, reference.explained_variance_ratio_)


def test_variances_are_invariant_to_large_offset(api):
    summary = api.fit("pca", IRIS + 1e8, {"n_components": 4}, preprocess=UNSCALED)["summary"]
    assert_allclose(
        summary["explained_variance"], load_reference("pca_iris_unscaled")["variance"], 1e-7
    )


def test_graded_covariance_keeps_small_eigenvalues_accurate():
    scales = np.array([1e-6, 1e12, 1, 1e-12, 1e6])
    X = make_factor_data(200, 5) * scales
    model = fit_in_process("pca", X, {"n_components": 5, "whiten": True}, preprocess=UNSCALED)
    # In this limit each variance is the residual variance after regression on the larger columns.
    order = np.argsort(-scales)
    residual_std = np.linalg.cholesky(np.cov((X / scales)[:, order].T)).diagonal() * scales[order]
    assert_allclose(model.document.summary["explained_variance"], residual_std**2, rtol=1e-9)
    assert_allclose(np.cov(predict_in_process(model, X)["data"].T), np.eye(5), atol=1e-8)
    assert [warning.code for warning in model.document.warnings] == ["dominant_feature"]


@pytest.mark.parametrize("ratio", [0.5, 0.9, 0.999999])
def test_variance_ratio_selects_same_count_as_sklearn(ratio):
    model = fit_in_process("pca", DIGITS, {"n_components": ratio}, preprocess=UNSCALED)
    assert model.document.params["n_components"] == PCA(ratio).fit(DIGITS).n_components_


def test_variance_ratio_is_parsed_from_form_field(api):
    fields = {"n_components": "0.9", "features": ",".join(MEASUREMENTS)}
    assert api.fit_file(EXAMPLES / "penguins.csv", "pca", **fields)["params"]["n_components"] == 3


@pytest.mark.parametrize("shape", [(300, 12), (60, 200)])
def test_auto_recovers_factor_count_and_reports_parallel_analysis(shape):
    X = np.column_stack([make_factor_data(*shape), np.ones(shape[0])])
    document = fit_in_process("pca", X, {"n_components": "auto"}).document
    evidence = document.summary["parallel_analysis"]
    assert document.params["n_components"] == 3
    expected = np.linalg.eigvalsh(np.corrcoef(X[:, :-1].T))[::-1]
    assert_allclose(evidence["eigenvalues"][:4], expected[:4])
    assert list(np.greater(evidence["eigenvalues"], evidence["thresholds"])[:4]) == [1, 1, 1, 0]


def test_auto_selects_five_components_on_bfi():
    items = pd.read_csv(get_shared_path("data/bfi.csv")).filter(regex=r"^[ACENO]\d$")
    assert (
        fit_in_process("pca", items, {"n_components": "auto"}).document.params["n_components"] == 5
    )


def test_auto_warns_on_uncorrelated_features(api):
    model = api.fit("pca", make_factor_data(200, 6, n_factors=0), {"n_components": "auto"})
    assert (model["params"]["n_components"], get_warning_codes(model)) == (1, ["no_structure"])


@pytest.mark.parametrize("shape", [(120, 5), (30, 150)])
@pytest.mark.parametrize("scale", ["standard", "robust", "none"])
def test_integer_weights_equal_repeated_rows(shape, scale):
    X, counts = make_factor_data(*shape), np.arange(shape[0]) % 4
    members = {"preprocess": {"scale": scale}}
    weighted = fit_in_process(
        "pca", np.column_stack([X, counts]), weights=f"x{shape[1]}", **members
    )
    repeated = fit_in_process("pca", X.repeat(counts, axis=0), **members)
    for name in ("explained_variance", "components", "loadings"):
        assert_allclose(weighted.document.summary[name], repeated.document.summary[name], atol=1e-9)


@pytest.mark.parametrize("solver_class", [CovarianceSolver, GramSolver])
def test_downdate_equals_refit_without_rows(solver_class):
    X, weights = make_factor_data(60, 8) + 5, np.arange(60) % 3 + 1.0
    refit, centered = solver_class(X, weights).decompose_without(np.arange(10), 3)
    covariance = np.cov(X[10:].T, fweights=weights[10:].astype(int))
    values, vectors = np.linalg.eigh(covariance)
    assert_allclose(refit.mean, np.average(X[10:], axis=0, weights=weights[10:]))
    assert_allclose(centered, X[:10] - refit.mean)
    assert_allclose(refit.feature_variances, covariance.diagonal())
    assert_allclose(refit.variances[:3], values[:-4:-1])
    assert_allclose(align_signs(refit.axes, vectors[:, :-4:-1]), vectors[:, :-4:-1], atol=1e-9)


def test_downdate_restandardizes_held_out_rows():
    X = make_factor_data(60, 8)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    refit, centered = CovarianceSolver(X, None).decompose_without(np.arange(10), 3)
    assert_allclose(refit.variances[:3], np.linalg.eigvalsh(np.corrcoef(X[10:].T))[:-4:-1])
    assert_allclose(centered, (X[:10] - X[10:].mean(axis=0)) / X[10:].std(axis=0, ddof=1))


def test_symmetric_input_warns(api):
    assert "square_table_read_as_features" in get_warning_codes(api.fit("pca", PENGUINS.corr()))


def test_single_feature_defaults_to_one_component_and_rejects_two(api):
    column = PENGUINS[["body_mass_g"]]
    assert api.fit("pca", column)["params"]["n_components"] == 1
    assert "at most 1" in assert_error(api.try_fit("pca", column, {"n_components": 2}))


@pytest.mark.parametrize("invalid", [0, 1.5, -1, True, "all"])
def test_invalid_n_components_is_rejected(api, invalid):
    assert "n_components" in assert_error(api.try_fit("pca", IRIS, {"n_components": invalid}))


def test_zero_variance_component_warns_and_is_not_whitened(api):
    table = PENGUINS.assign(total=PENGUINS.sum(axis=1))
    model = api.fit("pca", table, {"n_components": 5, "whiten": True}, return_output=True)
    assert get_warning_codes(model) == ["empty_components"]
    assert np.abs(model["output"]["data"]).max(axis=0)[4] < 1e-9
    assert np.mean(model["output"]["is_outlier"]) < 0.02
    assert api.predict(model, table[:1].assign(total=5000))["is_outlier"] == [True]


@pytest.mark.parametrize("n_components", [1, 0.9, "auto"])
def test_variance_within_rounding_error_is_rejected(api, n_components):
    rows = [[1.0], [1 + 2e-16], [1.0]]
    assert "rounding" in assert_error(
        api.try_fit("pca", rows, {"n_components": n_components}, preprocess=UNSCALED)
    )


@pytest.mark.parametrize("shape", [(200, 6), (40, 150)])
def test_fitted_attributes_match_sklearn(shape):
    X = make_factor_data(*shape) + 3
    actual, expected = pca.PCA(n_components=3).fit(X), PCA(3, svd_solver="full").fit(X)
    for name in ("components_", "explained_variance_", "explained_variance_ratio_", "mean_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-9, strict=True)
    assert actual.n_components_ == expected.n_components_
