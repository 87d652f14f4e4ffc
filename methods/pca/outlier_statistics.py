"""Score distance and orthogonal distance of a PCA model (Jackson and Mudholkar, 1979)."""

import numpy as np

from methods.numerics.arrays import Matrix, Vector
from methods.numerics.sparse import SparseMatrix, compute_squared_norms

# In standard deviations. An exactly reconstructed row has a smaller residual than this.
ZERO_TOLERANCE = 1e-6
# Relative to a sparse row's squared norm, from which its squared scores are subtracted.
CANCELLATION_TOLERANCE = 1e-13


class OutlierStatistics:
    """The square root of Hotelling's T², and the norm of the reconstruction residual.

    The residual is standardised per feature, so that an unscaled model also detects an extreme
    value in a feature with small units.
    """

    def __init__(self, axes: Matrix, variances: Vector, feature_variances: Vector) -> None:
        has_variance = variances > 0
        self.components = np.ascontiguousarray((axes * has_variance).T)
        self.component_weights = 1 / np.where(has_variance, variances, np.inf)
        mean_variance = feature_variances.mean() or 1
        self.feature_weights = 1 / np.where(feature_variances > 0, feature_variances, mean_variance)
        self.has_residual = has_variance.sum() < len(axes)

    def __call__(self, centered: Matrix, scores: Matrix) -> Matrix:
        """Return both statistics, of shape (n_samples, 2). Overwrites `centered`."""
        distances = np.square(scores).dot(self.component_weights)
        if not self.has_residual:
            return np.sqrt((distances, np.zeros(len(scores)))).T
        centered -= scores.dot(self.components)
        statistics = np.sqrt((distances, np.square(centered, centered).dot(self.feature_weights)))
        statistics[statistics < ZERO_TOLERANCE] = 0
        return statistics.T


def compute_fold_statistics(covariances: Matrix, centered: Matrix, n_components: int) -> Matrix:
    """Return `OutlierStatistics` for all the folds of `CovarianceSolver.downdate` at once.

    The result has shape (n_folds * n_rows, 2).
    """
    values, axes = np.linalg.eigh(covariances)
    variances, axes = values[:, None, -n_components:], axes[..., -n_components:]
    has_variance = variances > 100 * np.finfo(float).eps * variances[..., -1:]
    scores = centered @ axes * has_variance
    feature_variances = covariances.diagonal(axis1=1, axis2=2)[:, None]
    mean_variances = feature_variances.mean(axis=2, keepdims=True)
    feature_variances = np.where(feature_variances > 0, feature_variances, mean_variances)
    residuals = centered - scores @ axes.mT
    statistics = [
        np.vecdot(terms, terms / np.where(divisors > 0, divisors, 1)).ravel()
        for terms, divisors in [
            (scores, variances),
            (residuals, feature_variances),
        ]
    ]
    return np.sqrt(np.where(np.less(statistics, ZERO_TOLERANCE**2), 0, statistics)).T


def compute_sparse_statistics(
    X: SparseMatrix, mean: Vector, scores: Matrix, variances: Vector, feature_variances: Vector
) -> Matrix:
    """Return both statistics without centring `X`. All features of the residual share one scale."""
    has_variance, squares = variances > 0, np.square(scores)
    magnitudes = compute_squared_norms(X) + mean @ mean
    residuals = magnitudes - 2 * (X @ mean) - squares @ has_variance
    residuals[residuals < CANCELLATION_TOLERANCE * magnitudes] = 0
    distances = squares @ (1 / np.where(has_variance, variances, np.inf))
    return np.sqrt(np.column_stack([distances, residuals / (feature_variances.mean() or 1)]))
