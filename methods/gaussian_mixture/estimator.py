"""The maximum-likelihood Gaussian mixture estimator."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from methods.framework.capabilities import Capabilities
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.mixture.estimator import BaseMixture
from methods.mixture.full_data import refit_on_full_data
from methods.mixture.model_selection import select_mixture
from methods.numerics.arrays import Integers, Matrix
from methods.numerics.euclidean import choose_origin
from methods.preprocessing.scaling import build_sklearn_shift
from schemas.methods.gaussian_mixture import GaussianMixtureParams, GaussianMixtureSummary


class GaussianMixture(BaseMixture[GaussianMixtureParams]):
    """A Gaussian mixture, p(x) = Σ weight_k N(x | mean_k, covariance_k), fitted by EM.

    The covariance types are mclust's VVV, EEE, VVI and VII (Fraley and Raftery, 2002). There is no
    `reg_covar`: each feature gets a variance floor from the data (`CovarianceModel.from_data`).

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        The number of mixture components. "auto" minimises BIC.
    covariance_type : {"full", "tied", "diag", "spherical", "auto"}, default="auto"
        As in scikit-learn. "auto" starts with "full", or with too few rows or too many features
        "diag" and "spherical". With `n_clusters="auto"`, BIC may select a constrained type instead.
    max_clusters : int, default=20
        The largest count that "auto" tries.
    n_init : int, default=10
        The number of k-means initialisations.
    max_iter : int, default=500
        The maximum number of EM iterations on all rows.
    random_state : int, default=0
        Seed for the initialisations.

    Attributes
    ----------
    weights_ : ndarray of shape (n_clusters,)
        The mixing weights.
    means_ : ndarray of shape (n_clusters, n_features)
        The mean of each cluster.
    covariances_ : ndarray
        Of shape (n_clusters, n_features, n_features) if full, (n_features, n_features) if tied,
        (n_clusters, n_features) if diag, and (n_clusters,) if spherical.
    precisions_, precisions_cholesky_ : ndarray
        The inverse covariances and their Cholesky factors, with the shape of `covariances_`.
    labels_ : ndarray of shape (n_samples,)
        The most probable cluster of each training row.
    converged_ : bool
        Whether EM converged.
    n_iter_ : int
        The number of EM iterations on all rows.
    """

    name = "gaussian_mixture"
    Params = GaussianMixtureParams
    Summary = GaussianMixtureSummary
    capabilities = Capabilities(
        supports_sample_weight=True,
        is_randomized=True,
        fit_strategy="multipass",
    )

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X, warnings = fit_input.X, WarningList()
        fit, candidates, is_fitted = select_mixture(
            X, self.params, self.params.covariance_type, fit_input, warnings
        )
        model, totals, profiles = fit.model, None, None
        if fit_input.data.is_sampled:
            fit, (totals, profiles) = refit_on_full_data(fit, self.params.max_iter, fit_input)
        self.set_components(model.run_m_step(fit.run.stats[0]), fit.sample)
        order, sizes, labels = self.sort_clusters(X, fit_input, self._label_rows, totals)
        converged = bool(fit.run.converged[0])
        if not converged:
            n_iter = int(fit.run.iterations[0])
            remedy = "Lower" if n_iter < self.params.max_iter else "Raise max_iter, or lower"
            warnings.add(
                "not_converged",
                f"EM was still improving after {n_iter:,} iterations. {remedy} n_clusters.",
            )
        summary = GaussianMixtureSummary(
            **self.build_common_summary(X, sizes, model, fit_input, warnings),
            profiles=profiles and [profiles[index] for index in order],
            **fit.criteria.model_dump(exclude={"n_clusters", "covariance_type"}),
            selection=candidates,
            n_iter=int(fit.run.iterations[0]),
            converged=converged,
        )
        return FitResult(
            summary,
            warnings,
            resolved_params={"n_clusters": len(sizes), "covariance_type": model.covariance_type},
            labels=labels,
            compute_held_out_statistics=partial(
                self.compute_held_out_statistics,
                fit.sample.add_excluded_rows(X, is_fitted),
                model.run_m_step,
            ),
            sampled_fields=["selection"],
        )

    def _label_rows(self, X: Matrix) -> Integers:
        return self.compute_log_densities(X).argmax(axis=0)

    @property
    def n_iter_(self) -> int:
        return self.summary_.n_iter  # type: ignore[attr-defined]

    @property
    def converged_(self) -> bool:
        return self.summary_.converged  # type: ignore[attr-defined]

    def _to_sklearn_shape(self, per_cluster: Matrix) -> Matrix:
        if self.params.covariance_type == "tied":
            return per_cluster[0]
        return per_cluster[:, 0] if self.params.covariance_type == "spherical" else per_cluster

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean log-likelihood of the rows of `X`."""
        return float(np.logaddexp.reduce(self.compute_log_densities(self._validate_rows(X))).mean())

    def to_sklearn(self) -> list[BaseEstimator]:
        """Return scikit-learn steps whose `predict_proba` equals this estimator's `transform`."""
        from sklearn import mixture

        covariance_type, origin = self.params.covariance_type, choose_origin(self.means_)
        exported = mixture.GaussianMixture(len(self.weights_), covariance_type=covariance_type)
        exported.weights_, exported.means_ = self.weights_, self.means_ - origin
        exported.covariances_ = self.covariances_
        exported.precisions_cholesky_ = self._to_sklearn_shape(self.precision_factors_)
        exported.precisions_ = self.precisions_
        exported.n_features_in_ = self.means_.shape[1]
        return [*build_sklearn_shift(origin), exported]
