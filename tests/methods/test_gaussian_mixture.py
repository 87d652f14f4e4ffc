import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from methods.gaussian_mixture import GaussianMixture
from methods.mixture.gaussians import CovarianceModel
from methods.mixture.observations import Observations
from schemas.errors import LimitExceededError
from tests.reference.differences.gaussian_mixture import MCLUST_MODEL_NAMES, compute_differences
from tests.support.api import assert_error
from tests.support.data import EXAMPLES, count_misassigned, load_penguins, load_reference
from tests.support.in_process import fit_in_process, predict_in_process

METHOD = "gaussian_mixture"
PENGUINS, SPECIES = load_penguins()
FAITHFUL = pd.read_csv(EXAMPLES / "faithful.csv")[["eruptions", "waiting"]]


def fit_summary(rows, params=None, **members):
    return fit_in_process(METHOD, rows, params, **members).document.summary


def get_codes(model):
    return [warning.code for warning in model.document.warnings]


def test_results_match_mclust(api):
    # On the penguins mclust stops at its default tolerance, short of the optimum.
    for label, difference in compute_differences(api).items():
        assert difference < (0.02 if label.startswith("penguins") else 0.005), label


def test_log_likelihood_is_in_original_units_and_reaches_mclust():
    summary = fit_summary(FAITHFUL)
    assert (
        0 <= summary["log_likelihood"] - load_reference("mclust_faithful_G2_VVV")["loglik"] < 1e-3
    )
    clusters = zip(summary["weights"], summary["centers"], summary["covariances"], strict=True)
    density = sum(w * multivariate_normal(mean, cov).pdf(FAITHFUL) for w, mean, cov in clusters)
    assert_allclose(summary["log_likelihood"], np.log(density).sum(), rtol=1e-10)


def test_auto_selects_lowest_bic():
    document = fit_in_process(METHOD, FAITHFUL, {"covariance_type": "tied"}).document
    reference, table = load_reference("mclust_faithful_auto"), document.summary["selection"]
    assert document.params["n_clusters"] == reference["G"]
    assert [candidate["n_clusters"] for candidate in table] == [1, 2, 3, 4, 5, 6]
    assert (
        document.summary["bic"] == min(candidate["bic"] for candidate in table) <= -reference["bic"]
    )
    assert all(candidate["icl"] >= candidate["bic"] - 1e-6 for candidate in table)


def test_reaching_max_clusters_or_max_iter_warns():
    assert get_codes(fit_in_process(METHOD, PENGUINS, {"max_clusters": 2})) == [
        "max_clusters_reached"
    ]
    assert get_codes(fit_in_process(METHOD, PENGUINS, {"n_clusters": 3, "max_iter": 1})) == [
        "not_converged"
    ]


@pytest.mark.parametrize("factor", [1e-3, 1e8])
def test_species_are_recovered_for_any_seed_and_scale(factor):
    for seed in range(10):
        params = {"n_clusters": 3, "random_state": seed}
        model = fit_in_process(METHOD, PENGUINS * factor, params, preprocess={"scale": "none"})
        assert (
            count_misassigned(predict_in_process(model, PENGUINS * factor)["labels"], SPECIES) <= 5
        )


@pytest.mark.parametrize("covariance_type", MCLUST_MODEL_NAMES)
def test_export_is_equivalent_sklearn_model(covariance_type):
    model = fit_in_process(METHOD, PENGUINS, {"n_clusters": 3, "covariance_type": covariance_type})
    scaler, estimator = model.steps
    X, (exported,) = scaler.transform(PENGUINS.to_numpy()), estimator.to_sklearn()
    assert_allclose(exported.predict_proba(X), estimator.transform(X), atol=1e-10)
    log_jacobian = 2 * len(X) * np.log(scaler.scale_).sum()
    assert_allclose(exported.bic(X) + log_jacobian, model.document.summary["bic"])
    initial_params = {
        f"{name}_init": getattr(exported, f"{name}_") for name in ("weights", "means")
    }
    refitted = mixture.GaussianMixture(
        3, covariance_type=covariance_type, precisions_init=exported.precisions_, **initial_params
    ).fit(X)
    assert_allclose(refitted.covariances_, exported.covariances_, atol=1e-3)


def test_integer_weights_equal_repeated_rows():
    counts = np.arange(len(FAITHFUL)) % 3 + 1
    weighted = fit_summary(FAITHFUL.assign(w=counts), {"n_clusters": 2}, weights="w")
    repeated = fit_summary(FAITHFUL.loc[FAITHFUL.index.repeat(counts)], {"n_clusters": 2})
    for name in ("centers", "covariances", "weights", "bic", "icl"):
        assert_allclose(weighted[name], repeated[name], rtol=1e-4)


def test_coreset_search_reaches_oracle_likelihood():
    rng = np.random.default_rng(0)
    y_true = np.repeat(np.arange(6), [12_000, 8_000, 5_000, 3_000, 2_000, 20])
    centers = rng.normal(size=(6, 4)) * [[2], [2], [2], [2], [2], [30]]
    factors = rng.normal(size=(6, 4, 4)) * 0.6
    X = centers[y_true] + np.matvec(factors[y_true], rng.normal(size=(len(y_true), 4)))
    precisions = np.linalg.inv(factors @ factors.mT)
    oracle = mixture.GaussianMixture(6, means_init=centers, precisions_init=precisions).fit(X)
    summary = fit_summary(X, {"n_clusters": 6})
    assert summary["log_likelihood"] >= oracle.score(X) * len(X) - 0.5
    assert summary["sizes"][-1] == 20


def test_constant_and_collinear_columns_warn_without_changing_clusters():
    table = PENGUINS.assign(site=4.0, bill=PENGUINS.bill_length_mm + np.pi * PENGUINS.bill_depth_mm)
    model = fit_in_process(METHOD, table)
    assert model.document.summary["sizes"] == fit_summary(PENGUINS)["sizes"]
    (warning,) = model.document.warnings
    assert "'site'" in warning.message
    assert "'bill'" in warning.message
    assert "body_mass_g" not in warning.message


def test_quantized_values_do_not_become_clusters():
    rng = np.random.default_rng(0)
    item_responses = np.round(rng.normal(size=(400, 1)) * 0.7 + rng.normal(size=(400, 4)) * 0.7)
    assert len(fit_summary(item_responses)["sizes"]) == 1


@pytest.mark.parametrize("n_values", [2, 3])
def test_low_cardinality_column_does_not_determine_clusters(n_values):
    table = PENGUINS.assign(year=2007 + np.arange(len(PENGUINS)) % n_values)
    labels = predict_in_process(fit_in_process(METHOD, table, {"n_clusters": 3}), table)["labels"]
    assert count_misassigned(labels, SPECIES) <= 10


def test_far_row_is_an_outlier_and_not_a_cluster():
    table = np.vstack([PENGUINS, [40, 18, 200, 4e6]])
    model = fit_in_process(METHOD, table)
    prediction = predict_in_process(model, table)
    assert count_misassigned(prediction["labels"][:-1], SPECIES) <= 5
    assert get_codes(model) == ["far_rows"]
    assert len(model.document.summary["sizes"]) == 3
    assert get_codes(fit_in_process(METHOD, table, {"n_clusters": 4})) == ["small_clusters"]
    assert prediction["is_outlier"][-1]


@pytest.mark.parametrize("n_rows", [24, 150])
def test_auto_uses_constrained_covariances_with_few_rows(n_rows):
    X, y_true = make_blobs(n_rows, 30, centers=2, random_state=0)
    model = fit_in_process(METHOD, X)
    assert model.document.params["covariance_type"] != "full"
    assert count_misassigned(predict_in_process(model, X)["labels"], y_true) == 0


def test_outlier_rate_is_calibrated_with_few_rows_per_feature():
    X = np.random.default_rng(0).normal(size=(3150, 30))
    model = fit_in_process(METHOD, X[:150], {"n_clusters": 1})
    assert predict_in_process(model, X[150:])["is_outlier"].mean() < 0.03


def test_infeasible_fits_are_rejected(api):
    def get_error_message(table, **params):
        return assert_error(api.try_fit(METHOD, table, params))

    assert "2 distinct rows" in get_error_message([[1.0, 2.0], [2.0, 1.0]] * 10, n_clusters=3)
    assert "at least 6 rows" in get_error_message(
        PENGUINS[:5], n_clusters=2, covariance_type="full"
    )
    with pytest.raises(LimitExceededError, match="'diag'"):
        fit_in_process(METHOD, np.eye(400), {"covariance_type": "tied"})


def test_auto_reaches_the_bic_of_mclust_on_skewed_columns():
    """mclust 6.0.0 on the scaled table, with G = 1:20 and VII, VVI, EEE and VVV."""
    summary = GaussianMixture().fit(scale(load_breast_cancer().data)).summary_
    assert summary.bic <= 4949.5
    assert len(summary.selection) < 50  # Covariance types that cannot win are abandoned.


def test_m_step_clips_only_eigenvalues_below_floor():
    X = np.random.default_rng(0).normal(size=(200, 9))
    X[:100, 0] = X[:100, 1]
    model = CovarianceModel.from_data(X, None, "full")
    model.variance_floors[:] = 0.01
    stats = Observations(X, None, model.basis).compute_stats_by_label(
        np.arange(200)[None] // 100, 2
    )
    fitted = model.run_m_step(stats[0])
    for cluster, rows in enumerate(np.split(scale(X), 2)):
        expected = np.maximum(np.linalg.eigvalsh(np.cov(rows.T, bias=True)), 0.01)
        assert_allclose(1 / np.linalg.eigvalsh(fitted.precisions[cluster])[::-1], expected)
        assert_allclose(fitted.log_determinants[cluster], -np.log(expected).sum())


@pytest.mark.parametrize(("n_rows", "n_features", "k"), [(600, 20, 6), (1000, 6, 9), (150, 5, 4)])
def test_auto_recovers_clusters_that_full_covariances_merge(n_rows, n_features, k):
    X, _ = make_blobs(n_rows, n_features, centers=k, center_box=(-4, 4), random_state=0)
    assert GaussianMixture(max_clusters=10).fit(X).params.n_clusters == k


def test_binary_columns_exclude_spherical_covariances():
    rng = np.random.default_rng(0)
    X = np.hstack([rng.lognormal(size=(80, 5)), rng.integers(2, size=(80, 3))])
    candidates = GaussianMixture(max_clusters=3).fit_array(X).summary_.selection
    assert {candidate.covariance_type for candidate in candidates} == {"full", "diag", "tied"}


@pytest.mark.parametrize("covariance_type", MCLUST_MODEL_NAMES)
def test_fitted_attributes_match_sklearn(covariance_type):
    X, _ = make_blobs([200, 120, 60], centers=[[0, 0], [12, 0], [0, 15]], random_state=0)
    X = X @ [[1, 0.4], [0, 1]]
    actual = GaussianMixture(n_clusters=3, covariance_type=covariance_type).fit(X)
    expected = mixture.GaussianMixture(
        3, covariance_type=covariance_type, reg_covar=0, random_state=0
    ).fit(X)
    order = np.argsort(-expected.weights_)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        is_shared = covariance_type == "tied" and name not in ("weights_", "means_")
        values = getattr(expected, name) if is_shared else getattr(expected, name)[order]
        assert_allclose(getattr(actual, name), values, atol=1e-6, strict=True, err_msg=name)
    assert actual.converged_ is expected.converged_ is True


@pytest.mark.parametrize("seed", range(3))
def test_wide_table_gets_its_true_clusters_and_no_nearly_singular_one(seed):
    rng = np.random.default_rng(seed)
    centers, labels = rng.normal(size=(4, 40)), rng.integers(4, size=400)
    X = centers[labels] + rng.normal(size=(400, 40))
    assert adjusted_rand_score(labels, GaussianMixture(n_clusters=4).fit(X).labels_) > 0.95
