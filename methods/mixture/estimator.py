"""The base class of both Gaussian mixtures: fitted attributes, prediction and outlier distances."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from methods.framework.estimator import Clusterer, OutputArrays, ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.mixture.degeneracy import warn_if_degenerate
from methods.mixture.gaussians import (
    CovarianceModel,
    GaussianComponents,
    compute_precision_cholesky,
)
from methods.mixture.held_out import compute_held_out_log_densities
from methods.mixture.observations import Observations
from methods.mixture.quadratic_basis import QuadraticBasis, apply_softmax, compute_outer_products
from methods.numerics.arrays import (
    Integers,
    Matrix,
    Vector,
    iter_chunks,
    make_numbered_names,
    order_by_size,
)
from methods.outliers.thresholds import DEFAULT_OUTLIER_RATE
from methods.preprocessing.scaling import Scaler
from methods.reporting.charts import (
    LineChart,
    Plot,
)
from methods.reporting.context import ReportContext
from schemas.methods.mixture import MAX_REPORTED_FEATURES, MixtureParams

ParamsT = TypeVar("ParamsT", bound=MixtureParams)
MAX_OUTLIER_CLUSTER_FRACTION = 0.7 * DEFAULT_OUTLIER_RATE
"""The smallest clusters, up to this fraction of the rows, count as outliers. It is below the
outlier rate, so that they cannot determine the threshold.
"""


class BaseMixture(Clusterer[ParamsT]):
    """A fitted mixture of Gaussians.

    Attributes
    ----------
    weights_ : ndarray of shape (n_clusters,)
        The mixing weights.
    means_ : ndarray of shape (n_clusters, n_features)
        The mean of each cluster.
    covariances_, precisions_, precisions_cholesky_ : ndarray
        As in scikit-learn, and derived from `precision_factors_`.
    precision_factors_ : ndarray of shape (n_clusters, n_features, n_features)
        The lower triangular L with L L' = precision. For diag and spherical covariances, its
        diagonal, of shape (n_clusters, n_features).
    n_inlier_clusters_ : int
        The number of largest clusters from which outlier distances are measured, so that outliers
        that form a cluster are still flagged.
    size_order_ : ndarray of shape (n_clusters,) or None
        The cluster indices by decreasing size. None if the clusters are in that order.
    """

    weights_: Vector
    means_: Matrix
    precision_factors_: Matrix
    n_inlier_clusters_: int
    size_order_: Integers | None = None

    def set_components(self, fit: GaussianComponents, sample: Observations) -> None:
        """Set the fitted attributes from `fit`."""
        basis = sample.basis
        self.weights_ = fit.weights
        self.means_ = fit.means * basis.scale + basis.center
        if basis.is_diagonal:
            self.precision_factors_ = np.sqrt(fit.precisions) / basis.scale
        else:
            self.precision_factors_ = np.linalg.cholesky(fit.precisions) / basis.scale[:, None]

    def sort_clusters(
        self,
        X: Matrix,
        fit_input: FitInput,
        label_rows: Callable[[Matrix], Integers],
        assignment_totals: Matrix | None = None,
    ) -> tuple[Integers, Integers, Integers]:
        """Order the clusters by size, or to match the previous model.

        Return the order, each cluster's row count, and the new labels of `X`. If `X` is a sample,
        `assignment_totals` are those of all rows.
        """
        k = len(self.weights_)
        chunks = iter_chunks(len(X), k + X.shape[1])
        labels = np.concatenate([label_rows(X[rows]) for rows in chunks])
        counts = np.bincount(labels, minlength=k)
        sizes = np.bincount(labels, fit_input.weights, k).astype(float)
        if assignment_totals is not None:
            counts, sizes = assignment_totals[0].astype(np.int64), assignment_totals[1]
        order = order_by_size(sizes, self.means_)
        if fit_input.previous:
            size_order, order = order, fit_input.previous.reorder(order, labels)
            self.size_order_ = np.argsort(order)[size_order]
        self.weights_, self.means_ = self.weights_[order], self.means_[order]
        self.precision_factors_ = self.precision_factors_[order]
        self._clear_cached_properties()
        self.n_inlier_clusters_ = int(
            (np.cumsum(np.sort(sizes)) > MAX_OUTLIER_CLUSTER_FRACTION * sizes.sum()).sum()
        )
        return order, counts[order], np.argsort(order)[labels]

    def build_common_summary(
        self,
        X: Matrix,
        sizes: Integers,
        model: CovarianceModel,
        fit_input: FitInput,
        warnings: WarningList,
    ) -> dict[str, Any]:
        """Return the fields that both summaries share, and warn of degenerate clusters."""
        warn_if_degenerate(
            self.precision_factors_, self._cluster_covariances, sizes, model, fit_input, warnings
        )
        return {
            "centers": self._compute_original_centers(X, fit_input).tolist(),
            "weights": self.weights_.tolist(),
            "sizes": sizes.tolist(),
            "covariances": self._compute_original_covariances(fit_input),
        }

    @property
    def covariances_(self) -> Matrix:
        return self._to_sklearn_shape(self._cluster_covariances)

    @property
    def precisions_(self) -> Matrix:
        factors = self.precision_factors_
        return self._to_sklearn_shape(factors**2 if factors.ndim == 2 else factors @ factors.mT)

    @property
    def precisions_cholesky_(self) -> Matrix:
        """Upper triangular, as in scikit-learn, whereas `precision_factors_` is lower."""
        if self.precision_factors_.ndim == 2:
            return self._to_sklearn_shape(self.precision_factors_)
        return self._to_sklearn_shape(compute_precision_cholesky(self._cluster_covariances))

    def _to_sklearn_shape(self, per_cluster: Matrix) -> Matrix:
        """Drop the axis along which the covariance type repeats its values, if there is one."""
        return per_cluster

    @property
    def _cluster_covariances(self) -> Matrix:
        """Each cluster's covariance matrix, or its diagonal for diag and spherical covariances."""
        if self.precision_factors_.ndim == 2:
            return self.precision_factors_**-2.0
        # Row equilibration keeps the inverse accurate when feature scales differ widely.
        row_norms = np.linalg.norm(self.precision_factors_, axis=2)
        factors = np.linalg.inv(self.precision_factors_ / row_norms[..., None])
        return factors.mT @ factors / compute_outer_products(row_norms)

    def _compute_original_centers(self, X: Matrix, fit_input: FitInput) -> Matrix:
        """Return the means in original units, or weighted row means if a step has no inverse."""
        if (centers := fit_input.to_original(self.means_)) is not None:
            return centers
        responsibilities = BaseMixture.transform_array(self, X).T * (
            1 if fit_input.weights is None else fit_input.weights
        )
        return responsibilities / responsibilities.sum(axis=1, keepdims=True) @ fit_input.original

    def _compute_original_covariances(self, fit_input: FitInput) -> list[Any] | None:
        scalers = [step for step in fit_input.upstream_steps if isinstance(step, Scaler)]
        d = self.means_.shape[1]
        if d > MAX_REPORTED_FEATURES or len(scalers) < len(fit_input.upstream_steps):
            return None
        covariances = self._cluster_covariances
        if covariances.ndim == 2:
            covariances = covariances[..., None] * np.eye(d)
        for scaler in scalers:
            covariances = covariances * compute_outer_products(scaler.scale_)
        return covariances.tolist()

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names("cluster", len(self.weights_), start=0)

    def compute_log_densities(self, X: Matrix) -> Matrix:
        """Return the weighted log densities, of shape (n_clusters, n_samples)."""
        distances = np.empty((len(self.weights_), len(X)))
        factors = self.precision_factors_
        for clusters in iter_chunks(len(factors), X.size, 2**13):  # All at once for a few rows.
            whitened, factor = X - self.means_[clusters, None], factors[clusters]
            whitened = whitened @ factor if factor.ndim == 3 else whitened * factor[:, None]
            np.einsum("kij,kij->ki", whitened, whitened, out=distances[clusters])
        return self._log_peaks[:, None] - 0.5 * distances

    @cached_property
    def _log_peaks(self) -> Vector:
        factors = self.precision_factors_
        diagonals = factors if factors.ndim == 2 else np.diagonal(factors, axis1=1, axis2=2)
        return np.log(self.weights_) + np.log(diagonals / np.sqrt(2 * np.pi)).sum(axis=1)

    def transform_array(self, X: Matrix) -> Matrix:
        return compute_responsibilities(self.compute_log_densities(X))

    def predict_proba(self, X: ArrayLike) -> Matrix:
        return self._transform(X)

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        log_densities = self.compute_log_densities(X)
        distances = self.compute_outlier_distances(log_densities)
        probabilities = compute_responsibilities(log_densities)
        return {"labels": probabilities.argmax(axis=1), "probabilities": probabilities}, distances

    def compute_outlier_distances(self, log_densities: Matrix) -> Matrix:
        """Return sqrt(2 × (peak log density − row's log density)) over the inlier clusters.

        The result has shape (n_samples, 1). For one cluster it is the Mahalanobis distance.
        """
        inlier_clusters, log_peak = self._inlier_clusters
        deficit = log_peak - np.maximum.reduce(log_densities[inlier_clusters])
        return np.sqrt(2.0 * np.maximum(deficit, 0.0))[:, None]

    @cached_property
    def _inlier_clusters(self) -> tuple[Integers | slice, float]:
        """Their indices, and the highest of their peak log densities."""
        leading = slice(self.n_inlier_clusters_)
        indices = leading if self.size_order_ is None else self.size_order_[leading]
        return indices, float(self._log_peaks[indices].max())

    def compute_held_out_statistics(
        self, sample: Observations, refit: Callable[[Matrix], GaussianComponents], rows: Integers
    ) -> Matrix:
        """Return held-out outlier distances. `refit` maps sufficient statistics to a mixture."""
        scale = sample.basis.scale
        coefficients = self._to_standardized_components(sample.basis).compute_coefficients(
            sample.basis
        )
        densities = compute_held_out_log_densities(sample, coefficients, refit, rows)
        return self.compute_outlier_distances(densities - np.log(scale).sum())

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from super().build_report(context)
        candidates = sorted(context["selection"], key=lambda candidate: candidate["n_clusters"])
        if len(candidates) > 1:
            counts, bic, icl = (
                [candidate[name] for candidate in candidates]
                for name in ("n_clusters", "bic", "icl")
            )
            labels = "number of clusters", "criterion (lower is better)"
            chart = LineChart(*labels, counts, {"BIC": bic, "ICL": icl}, chosen=len(self.weights_))
            caption = "BIC penalises the number of parameters. ICL also penalises cluster overlap."
            yield Plot("bic", "Choosing the number of clusters", caption, chart)

    def _to_standardized_components(self, basis: QuadraticBasis) -> GaussianComponents:
        if basis.is_diagonal:
            diagonals = self.precision_factors_ * basis.scale
            precisions = diagonals**2
        else:
            factors = self.precision_factors_ * basis.scale[:, None]
            diagonals, precisions = np.diagonal(factors, axis1=1, axis2=2), factors @ factors.mT
        means = basis.standardize(self.means_)
        return GaussianComponents(
            self.weights_, means, precisions, 2 * np.log(diagonals).sum(axis=1)
        )


def compute_responsibilities(log_densities: Matrix) -> Matrix:
    """Return responsibilities of shape (n_samples, n_clusters). Overwrites `log_densities`."""
    apply_softmax(log_densities)
    return np.ascontiguousarray(log_densities.T)
