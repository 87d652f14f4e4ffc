"""The Bayesian Gaussian mixture estimator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from methods.bayesian_mixture.conjugate import Prior
from methods.bayesian_mixture.draws import PosteriorDraws
from methods.bayesian_mixture.gibbs import run_gibbs_sampler
from methods.bayesian_mixture.summary import (
    build_trace_plot,
    build_traces,
    check_convergence,
    compute_credible_intervals,
    summarize_prior,
)
from methods.bayesian_mixture.variational import run_variational_inference
from methods.framework.capabilities import Capabilities
from methods.framework.estimator import OutputArrays, ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.mixture.estimator import BaseMixture
from methods.mixture.gaussians import CovarianceModel
from methods.mixture.limits import resolve_cluster_counts
from methods.mixture.model_selection import CovarianceTypeOption, select_mixture
from methods.mixture.observations import Observations
from methods.mixture.quadratic_basis import QuadraticBasis, apply_softmax
from methods.mixture.search import MixtureFit
from methods.numerics.arrays import Integers, Matrix, iter_chunks
from methods.reporting.context import ReportContext
from schemas.errors import LimitExceededError
from schemas.methods.bayesian_mixture import BayesianMixtureParams, BayesianMixtureSummary

Inference = Literal["gibbs", "variational"]

MAX_FEATURES = 100
"""A draw has about n_features² / 2 values per cluster, and a prediction reads every draw."""
MAX_AUTO_GIBBS_ROWS, MAX_AUTO_GIBBS_PRODUCTS = 10_000, 5_000_000
"""`auto` uses Gibbs up to these rows and rows × features². An explicit `gibbs` allows 10 times."""
MAX_DRAWN_VALUES = 20_000_000
"""160 MB of centres and weights, which the diagnostics need all at once."""
MAX_STORED_DRAWS = {"gibbs": 500, "variational": 100}
"""More draws reduce Monte Carlo error and slow prediction. A narrow posterior needs fewer."""
MAX_STORED_VALUES = 2**21
"""16 MB in the model's file."""
MIN_STORED_DRAWS = 32
"""With fewer, the bounds of a credible interval are nearly the extreme draws."""
LOCAL_OPTIMUM_MARGIN = 4.0
"""A local optimum within this log-likelihood of the best may have much of the posterior mass."""


class BayesianMixture(BaseMixture[BayesianMixtureParams]):
    """A full-covariance Gaussian mixture whose predictions average over posterior draws.

    The priors are conjugate: Dirichlet on the weights, and normal-inverse-Wishart on each cluster.
    An EM fit selects the number of clusters and initialises the inference. The mixture is
    finite: unlike scikit-learn's default, it has no Dirichlet process (stick-breaking) prior.

    Parameters
    ----------
    n_clusters, max_clusters, n_init, max_iter, random_state
        As in `GaussianMixture`, for the EM fit.
    inference : {"auto", "gibbs", "variational"}, default="auto"
        "auto" uses Gibbs sampling, or variational inference for large data.
    draws : int, default=2000
        The number of draws per chain, after warm-up.
    chains : int, default=4
        The number of chains.
    weight_concentration_prior : float, default=1.0
        The concentration of the Dirichlet prior.

    Attributes
    ----------
    weights_ : ndarray of shape (n_clusters,)
        The posterior mean of the mixing weights.
    means_ : ndarray of shape (n_clusters, n_features)
        The posterior mean of each cluster's mean.
    covariances_ : ndarray of shape (n_clusters, n_features, n_features)
        The posterior mean of each cluster's covariance.
    precisions_, precisions_cholesky_ : ndarray of shape (n_clusters, n_features, n_features)
        The inverses of `covariances_`, and their Cholesky factors.
    labels_ : ndarray of shape (n_samples,)
        The most probable cluster of each training row.
    coefficients_ : ndarray of shape (n_stored_draws, n_clusters, n_terms)
        Each draw's weighted log densities, as coefficients in a `QuadraticBasis`.
    center_, scale_ : ndarray of shape (n_features,)
        The standardisation of that basis.
    """

    name = "bayesian_mixture"
    Params = BayesianMixtureParams
    Summary = BayesianMixtureSummary
    capabilities = Capabilities(
        is_randomized=True,
        has_slow_transform=True,
        # One-hot columns have a singular covariance, and a Gibbs step is quadratic in their count.
        uses_categories=False,
    )

    coefficients_: Matrix

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X, warnings = fit_input.X, WarningList()
        inference = self._resolve_inference(X, warnings)
        em_input = replace(
            fit_input, progress=lambda stage, fraction: fit_input.progress(stage, 0.3 * fraction)
        )
        covariance_type: CovarianceTypeOption = (
            "auto" if self.params.n_clusters == "auto" else "full"
        )
        em_fit, candidates, is_fitted = select_mixture(
            X, self.params, covariance_type, em_input, warnings
        )
        resolved = {"inference": inference, "n_clusters": em_fit.criteria.n_clusters}
        params = self.params.model_copy(update=resolved)
        sample, model = em_fit.sample, em_fit.model
        initial_stats = _select_chain_initializations(em_fit, self.params.chains)
        if model.covariance_type != "full":
            # A new search with full covariances would favour tiny, near-singular clusters.
            coefficients = model.run_m_step(initial_stats).compute_coefficients(sample.basis)
            labels = np.array(
                [
                    sample.compute_log_densities(chain_coefficients).argmax(axis=0)
                    for chain_coefficients in coefficients
                ]
            )
            model = CovarianceModel.from_data(sample.X, None, "full", fit_input.vectors)
            sample = Observations(sample.X, None, model.basis)
            resolve_cluster_counts(sample, model, params)  # Raises if there are too few rows.
            initial_stats = sample.compute_stats_by_label(labels, initial_stats.shape[1])
        prior = Prior.from_stats(initial_stats[0], model, self.params.weight_concentration_prior)
        draws = self._sample_posterior(params, sample, prior, initial_stats, fit_input)

        self.center_, self.scale_ = sample.basis.center, sample.basis.scale
        self.coefficients_ = draws.coefficients
        self.set_components(draws.posterior_mean, sample)
        order, sizes, row_labels = self.sort_clusters(
            X, fit_input, partial(self._label_rows, inference)
        )
        self.coefficients_ = np.ascontiguousarray(draws.coefficients[:, order])
        draws = replace(draws, weights=draws.weights[:, :, order], means=draws.means[:, :, order])
        plot_data = {}
        if draws.log_likelihoods is not None:
            log_jacobian = len(sample.X) * (fit_input.log_jacobian - np.log(self.scale_).sum())
            plot_data["traces"] = build_traces(draws, draws.log_likelihoods + log_jacobian)
        summary = BayesianMixtureSummary(
            **self.build_common_summary(X, sizes, model, fit_input, warnings),
            **compute_credible_intervals(draws, sample.basis, fit_input),
            **check_convergence(draws, fit_input, warnings),
            selection=candidates,
            inference=inference,
            n_stored_draws=len(self.coefficients_),
            prior=summarize_prior(prior),
        )
        return FitResult(
            summary,
            warnings,
            resolved_params=resolved,
            labels=row_labels,
            compute_held_out_statistics=partial(
                self.compute_held_out_statistics,
                sample.add_excluded_rows(X, is_fitted),
                lambda stats: prior.compute_posterior(stats).compute_mean(),
            ),
            plot_data=plot_data,
        )

    def _resolve_inference(self, X: Matrix, warnings: WarningList) -> Inference:
        n, d = X.shape
        if d > MAX_FEATURES:
            raise LimitExceededError(
                f"{self.name} takes at most {MAX_FEATURES} features, not {d:,}. Use 'reduce'."
            )
        relative_size = max(n / MAX_AUTO_GIBBS_ROWS, n * d**2 / MAX_AUTO_GIBBS_PRODUCTS)
        size_text = f"{n:,} rows of {d} features are"
        if self.params.inference == "gibbs" and relative_size > 10:
            raise LimitExceededError(
                f"{size_text} too many to sample. Set inference to 'variational'."
            )
        if self.params.inference != "auto":
            return self.params.inference
        if relative_size <= 1:
            return "gibbs"
        warnings.add(
            "variational_inference",
            f"{size_text} too many for Gibbs sampling, so the fit is variational. It has no "
            "R-hat, and its intervals are too narrow where clusters overlap.",
        )
        return "variational"

    def _sample_posterior(
        self,
        params: BayesianMixtureParams,
        sample: Observations,
        prior: Prior,
        initial_stats: Matrix,
        fit_input: FitInput,
    ) -> PosteriorDraws:
        best_stats = initial_stats[:1]
        n_stored = min(MAX_STORED_DRAWS[params.inference], MAX_STORED_VALUES // best_stats.size)
        k, d = best_stats.shape[1], sample.basis.n_features
        if n_stored < MIN_STORED_DRAWS:
            raise LimitExceededError(
                f"The draws of {k} clusters in {d} features are too large to store. "
                "Lower n_clusters, or use 'reduce'."
            )
        rng = np.random.default_rng(params.random_state)

        def report_progress(stage: str, fraction: float) -> None:
            fit_input.progress(stage, 0.3 + 0.65 * fraction)

        if params.inference == "variational":
            return run_variational_inference(
                sample, prior, best_stats, n_stored, rng, report_progress
            )
        if (max_draws := MAX_DRAWN_VALUES // (k * (d + 1))) < params.chains * params.draws:
            raise LimitExceededError(
                f"With {k} clusters in {d} features, chains × draws may be at most {max_draws:,}."
            )
        operations_per_draw = params.chains * k * len(sample.X) * (2 * sample.basis.n_terms + 200)
        fit_input.limits.check_work(
            params.draws * operations_per_draw,
            "Lower 'draws' or 'chains', or set inference to 'variational'",
        )
        return run_gibbs_sampler(
            sample, prior, initial_stats, params.draws, n_stored, rng, report_progress
        )

    def _label_rows(self, inference: Inference, X: Matrix) -> Integers:
        if inference == "gibbs":
            return self.transform_array(X).argmax(axis=1)
        # The posterior of large data is so narrow that its mean determines most labels.
        mean_probabilities = super().transform_array(X)
        labels, is_uncertain = (
            mean_probabilities.argmax(axis=1),
            mean_probabilities.max(axis=1) < 0.99,
        )
        labels[is_uncertain] = self.transform_array(X[is_uncertain]).argmax(axis=1)
        return labels

    def transform_array(self, X: Matrix) -> Matrix:
        probabilities = np.empty((len(X), self.coefficients_.shape[1]))
        for rows, draw_probabilities in self._iter_draw_probabilities(X):
            probabilities[rows] = draw_probabilities.mean(axis=0).T
        return probabilities

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        probabilities = self.transform_array(X)
        prediction = {"labels": probabilities.argmax(axis=1), "probabilities": probabilities}
        return prediction, self.compute_outlier_distances(self.compute_log_densities(X))

    def predict_intervals(self, X: Matrix, level: float) -> OutputArrays:
        bounds = np.empty((2, len(X), self.coefficients_.shape[1]))
        for rows, draw_probabilities in self._iter_draw_probabilities(X):
            bounds[:, rows] = np.quantile(
                draw_probabilities, [(1 - level) / 2, (1 + level) / 2], axis=0
            ).mT
        return {"probabilities_lower": bounds[0], "probabilities_upper": bounds[1]}

    def _iter_draw_probabilities(self, X: Matrix) -> Iterator[tuple[slice, Matrix]]:
        """Yield row slices with their probabilities, of shape (n_draws, n_clusters, n_rows)."""
        n_draws, k, n_terms = self.coefficients_.shape
        flat_coefficients = self.coefficients_.reshape(-1, n_terms)
        for rows in iter_chunks(
            len(X), len(flat_coefficients), cells=max(2**17, 64 * len(flat_coefficients))
        ):
            draw_probabilities = (flat_coefficients @ self._basis.expand_rows(X[rows])).reshape(
                n_draws, k, -1
            )
            apply_softmax(draw_probabilities)
            yield rows, draw_probabilities

    @cached_property
    def _basis(self) -> QuadraticBasis:
        return QuadraticBasis(self.center_, self.scale_)

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from super().build_report(context)
        if context.has_fields("traces"):
            yield build_trace_plot(context["traces"], context.cluster_labels)

    @classmethod
    def warm_up(cls) -> None:
        import scipy.optimize  # noqa: F401


def _select_chain_initializations(em_fit: MixtureFit, chains: int) -> Matrix:
    """Return initial statistics from the local optima near the best, so that R-hat detects them.

    Poor optima are excluded, because a chain stuck in one would have the same weight as the others.
    """
    all_runs = em_fit.all_runs
    n_near_best = np.count_nonzero(
        all_runs.log_likelihoods >= all_runs.log_likelihoods[0] - LOCAL_OPTIMUM_MARGIN
    )
    initial_stats = all_runs.stats[np.linspace(0, n_near_best - 1, chains).round().astype(int)]
    initial_stats[0] = em_fit.run.stats[0]
    return initial_stats
