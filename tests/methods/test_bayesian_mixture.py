import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import mixture
from sklearn.datasets import load_iris, make_blobs

from methods.bayesian_mixture import BayesianMixture
from methods.bayesian_mixture.conjugate import Posterior, Prior
from methods.bayesian_mixture.diagnostics import compute_convergence_diagnostics
from methods.bayesian_mixture.gibbs import run_gibbs_sampler
from methods.framework.progress import ignore_progress
from methods.mixture.gaussians import CovarianceModel
from methods.mixture.observations import Observations
from tests.support.api import assert_error, get_warning_codes
from tests.support.data import count_misassigned, load_penguins
from tests.support.in_process import fit_in_process, predict_in_process

METHOD = "bayesian_mixture"
PENGUINS, SPECIES = load_penguins()
UNSCALED = {"scale": "none"}


@pytest.fixture(scope="module")
def model(api):
    return api.fit(METHOD, PENGUINS, return_output=True)


def test_chains_converge_and_recover_species(model):
    summary, labels = model["summary"], model["output"]["labels"]
    assert count_misassigned(labels, SPECIES) <= 6
    assert summary["sizes"] == np.bincount(labels).tolist()
    assert summary["r_hat"] < 1.01
    assert get_warning_codes(model) == []
    assert_allclose(np.sum(model["output"]["probabilities"], axis=1), 1)


@pytest.mark.parametrize(("seed", "factor"), [(1, 1e-3), (2, 1e8)])
def test_prior_adapts_to_data_scale(seed, factor):
    params = {"n_clusters": 3, "draws": 500, "random_state": seed}
    fitted = fit_in_process(METHOD, PENGUINS * factor, params, preprocess=UNSCALED)
    assert count_misassigned(predict_in_process(fitted, PENGUINS * factor)["labels"], SPECIES) <= 6


def test_overlapping_clusters_are_recovered():
    X, y_true = load_iris(return_X_y=True)
    fitted = fit_in_process(METHOD, X, {"n_clusters": 3})
    assert count_misassigned(predict_in_process(fitted, X)["labels"], y_true) <= 6
    assert fitted.document.summary["r_hat"] < 1.01


def test_constant_columns_do_not_favour_large_clusters(model):
    table = PENGUINS.assign(a=1.0, b=2.0, c=3.0, d=4.0)
    fitted = fit_in_process(METHOD, table, {"n_clusters": 3, "draws": 500})
    assert_allclose(fitted.document.summary["weights"], model["summary"]["weights"], atol=0.005)


def test_interval_width_grows_with_uncertainty_and_level(api, model):
    def predict_interval(level):
        prediction = api.predict(model, PENGUINS, credible_level=level)
        return np.array(prediction["probabilities_lower"]), np.array(
            prediction["probabilities_upper"]
        )

    (lower, upper), (inner_lower, inner_upper) = predict_interval(0.95), predict_interval(0.5)
    assert ((lower <= inner_lower) & (inner_lower <= inner_upper) & (inner_upper <= upper)).all()
    widths, confidence = (upper - lower).max(axis=1), np.max(model["output"]["probabilities"], 1)
    assert widths[confidence.argmin()] > 0.3
    assert widths[confidence.argmax()] < 1e-3


@pytest.mark.parametrize("inference", ["gibbs", "variational"])
def test_single_cluster_matches_closed_form_posterior(inference):
    X = np.random.default_rng(0).normal(size=(15, 2)) @ [[2, 1], [0, 1]] + 7
    params = {"n_clusters": 1, "inference": inference}
    summary = fit_in_process(METHOD, X, params, preprocess=UNSCALED).document.summary
    (n, d), prior = X.shape, summary["prior"]
    degrees_of_freedom, mean_precision = (
        prior["degrees_of_freedom"] + n,
        prior["mean_precision"] + n,
    )
    scale = (degrees_of_freedom - n - d - 1) * np.array(prior["covariance"]) + n * np.cov(
        X.T, ddof=0
    )
    assert_allclose(summary["covariances"][0], scale / (degrees_of_freedom - d - 1))
    marginal_scale = np.sqrt(np.diag(scale) / mean_precision / (degrees_of_freedom - d + 1))
    bounds = np.array([summary["centers_lower"][0], summary["centers_upper"][0]])
    cdf_values = stats.t(degrees_of_freedom - d + 1, X.mean(axis=0), marginal_scale).cdf(bounds)
    assert_allclose(cdf_values, [[0.025] * 2, [0.975] * 2], atol=0.012)


def test_posterior_draws_match_theoretical_moments():
    scale = np.array([[3, 1, -1], [1, 2, 0.5], [-1, 0.5, 4]])
    ones = np.ones((40_000, 2))
    posterior = Posterior(
        ones * [2, 6], np.zeros((*ones.shape, 3)), ones * 4, ones * 9, ones[..., None, None] * scale
    )
    components = posterior.draw_components(np.random.default_rng(0))
    wishart = stats.wishart(9, np.linalg.inv(scale))
    assert_allclose(components.precisions.mean(axis=(0, 1)), wishart.mean(), rtol=0.02)
    assert_allclose(components.precisions.var(axis=(0, 1)), wishart.var(), rtol=0.04)
    assert_allclose(np.cov(components.means.reshape(-1, 3).T), scale / (9 - 3 - 1) / 4, atol=0.005)
    assert_allclose(components.weights.var(axis=0), stats.dirichlet([2, 6]).var(), rtol=0.04)
    assert_allclose(
        components.log_determinants, np.linalg.slogdet(components.precisions)[1], atol=1e-9
    )


def test_marginal_draws_match_the_multivariate_t_and_the_joint_draws():
    scale, centers = np.array([[3, 1, -1], [1, 2, 0.5], [-1, 0.5, 4]]), np.arange(6.0).reshape(2, 3)
    precisions, degrees = np.array([4.0, 1.0]), np.array([9.0, 14.0])
    posterior = Posterior(np.array([2.0, 6.0]), centers, precisions, degrees, np.array([scale] * 2))
    rng = np.random.default_rng(0)
    joint = posterior.draw_components(rng, (20_000,))
    for weights, means in posterior.draw_marginals(rng, 20_000), (joint.weights, joint.means):
        assert stats.kstest(weights[:, 0], stats.beta(2, 6).cdf).pvalue > 0.001
        for cluster, t_degrees in enumerate(degrees - 3 + 1):
            t_scale = np.sqrt(scale.sum() / precisions[cluster] / t_degrees)
            expected = stats.t(t_degrees, centers[cluster].sum(), t_scale)
            assert stats.kstest(means[:, cluster].sum(axis=1), expected.cdf).pvalue > 0.001


def test_credible_intervals_have_nominal_coverage():
    rng, centers, covered = np.random.default_rng(0), np.array([[0, 0], [3, 1.5]]), []
    for _ in range(50):
        is_second_cluster = rng.random(300) < 0.3
        X = (
            centers[is_second_cluster * 1]
            + rng.normal(size=(300, 2)) * np.where(is_second_cluster, 0.7, 1)[:, None]
        )
        params = {"n_clusters": 2, "draws": 200, "chains": 2, "n_init": 1}
        summary = fit_in_process(METHOD, X, params).document.summary
        inside = (summary["centers_lower"] < centers) & (centers < summary["centers_upper"])
        covered += [*inside.flat, summary["weights_lower"][1] < 0.3 < summary["weights_upper"][1]]
    assert 0.91 <= np.mean(covered) <= 0.985


def test_label_switching_between_chains_is_removed():
    X, y_true = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    model = CovarianceModel.from_data(X, None, "full")
    sample = Observations(X, None, model.basis)
    initial_stats = sample.compute_stats_by_label(
        np.array([y_true, (y_true + 1) % 3, 2 - y_true]), 3
    )
    prior, rng = Prior.from_stats(initial_stats[0], model, 1.0), np.random.default_rng(0)
    means = run_gibbs_sampler(sample, prior, initial_stats, 50, 30, rng, ignore_progress).means
    assert np.ptp(means.mean(axis=1), axis=0).max() < 0.05


def test_high_r_hat_warns():
    blob = np.random.default_rng(0).normal(size=(60, 2))
    rotated = [
        blob @ np.linalg.matrix_power([[0, 1], [-1, 0]], n_rotations) for n_rotations in range(4)
    ]
    square = np.vstack(rotated) + np.repeat([[9, 9], [-9, 9], [-9, -9], [9, -9]], 60, axis=0)
    # With a few seeds, averaging over equally good optima also leaves a cluster empty.
    document = fit_in_process(
        METHOD, square, {"n_clusters": 3, "draws": 200, "random_state": 2}
    ).document
    assert document.summary["r_hat"] > 1.1
    assert [warning.code for warning in document.warnings] == ["chains_disagree"]


@pytest.mark.parametrize("n_draws", [400, 301])
def test_r_hat_and_ess_match_arviz(n_draws):
    with warnings.catch_warnings(action="ignore"):
        import arviz

    draws = np.random.default_rng(0).standard_t(3, size=(5, 4, n_draws))
    for step in range(1, n_draws):
        draws[:, :, step] += np.array([0, 0.9, -0.5, 0.3, 0.3])[:, None] * draws[:, :, step - 1]
    draws[3, 0] += 2
    draws[4, 0] *= 3
    diagnostics = compute_convergence_diagnostics(draws)
    assert_allclose(diagnostics.r_hat, [arviz.rhat(quantity) for quantity in draws], rtol=1e-6)
    assert_allclose(
        diagnostics.ess_bulk, [arviz.ess(quantity, method="bulk") for quantity in draws], rtol=1e-6
    )
    assert_allclose(
        diagnostics.ess_tail, [arviz.ess(quantity, method="tail") for quantity in draws], rtol=1e-6
    )


def test_large_input_uses_variational_inference_and_matches_sklearn():
    X = make_blobs([7000, 3001], centers=[[0, 0], [4, 1]], random_state=0)[0]
    fitted = fit_in_process(METHOD, X, {"n_clusters": 2}, preprocess=UNSCALED)
    document, prediction = fitted.document, predict_in_process(fitted, X)
    assert document.params["inference"] == "variational"
    assert document.summary["r_hat"] is None
    assert [warning.code for warning in document.warnings] == ["variational_inference"]
    assert document.summary["sizes"] == np.bincount(prediction["labels"]).tolist()
    reference = mixture.BayesianGaussianMixture(n_components=2, tol=1e-4, random_state=0).fit(X)
    expected = reference.predict_proba(X)[:, np.argsort(-reference.weights_)]
    assert_allclose(prediction["probabilities"], expected, atol=0.02)


def test_stored_size_is_independent_of_draw_count():
    fitted = fit_in_process(METHOD, PENGUINS[:60], {"n_clusters": 2, "draws": 1500, "chains": 5})
    assert fitted.estimator.coefficients_.shape == (500, 2, 15)
    assert fitted.plot_data["traces"]["weights"].shape == (5, 250, 2)


def test_size_limits_are_enforced(api):
    X = np.random.default_rng(0).normal(size=(300, 101))
    assert "'reduce'" in assert_error(api.try_fit(METHOD, X), 413)
    params = {"n_clusters": 4, "draws": 20_000, "chains": 16}
    assert "chains × draws" in assert_error(api.try_fit(METHOD, X[:, :20], params), 413)


def test_active_set_does_not_change_posterior(monkeypatch):
    X, _ = make_blobs([100, 100, 60], centers=[[0, 0], [3, 0], [0, 30]], random_state=0)
    params = {"n_clusters": 3, "draws": 600, "n_init": 2}
    with_active_set = fit_in_process(METHOD, X, params).document
    monkeypatch.setattr("methods.bayesian_mixture.gibbs.ACTIVATION_THRESHOLD", -1.0)
    with_all_rows = fit_in_process(METHOD, X, params).document
    for name, tolerance in {"centers": 0.05, "centers_upper": 0.1, "weights_lower": 0.03}.items():
        assert_allclose(with_active_set.summary[name], with_all_rows.summary[name], atol=tolerance)


def test_high_dimensional_clusters_are_not_split():
    X, y_true = make_blobs(240, 41, centers=3, random_state=0)
    model = fit_in_process(METHOD, X, {"draws": 20, "max_clusters": 4})
    assert count_misassigned(predict_in_process(model, X)["labels"], y_true) == 0


def test_fitted_attributes_match_sklearn():
    """The priors differ, and their effect is of order 1 / n_samples."""
    X, _ = make_blobs([4000, 2000], centers=[[0, 0], [8, 2]], random_state=0)
    X = X @ [[1, 0.4], [0, 1]]
    actual = BayesianMixture(n_clusters=2, inference="variational").fit(X)
    expected = mixture.BayesianGaussianMixture(
        n_components=2, mean_precision_prior=0.01, covariance_prior=np.eye(2), random_state=0
    ).fit(X)
    order = np.argsort(-expected.weights_)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        assert_allclose(
            getattr(actual, name),
            getattr(expected, name)[order],
            atol=0.005,
            strict=True,
            err_msg=name,
        )
