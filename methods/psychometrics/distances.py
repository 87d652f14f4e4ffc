"""Outlier statistics of a factor model: score distance, residual distance and maximum z-score."""

import numpy as np

from methods.numerics.arrays import Matrix, Vector, iter_chunks
from methods.outliers.thresholds import DEFAULT_OUTLIER_RATE, MIN_VARIANCE_FRACTION

MIN_UNIQUENESS = 0.005
"""The lower bound in R's factanal and psych."""


class FactorDistances:
    """Splits the model's Mahalanobis distance into parts within and orthogonal to the factor space.

    The third statistic is the maximum absolute z-score, because a sum over many skewed features
    would mask one extreme value.
    """

    def __init__(self, loadings: Matrix, factor_covariance: Matrix) -> None:
        """`loadings`, of shape (n_features, n_factors), are for standardised features."""
        communalities = np.einsum("ij,ij->i", loadings @ factor_covariance, loadings)
        self.unique_std = np.sqrt((1 - communalities).clip(min=MIN_UNIQUENESS))
        self.basis, r_factor = np.linalg.qr(loadings / self.unique_std[:, None])
        common_variances, eigenvectors = np.linalg.eigh(r_factor @ factor_covariance @ r_factor.T)
        self.basis = self.basis @ eigenvectors
        self.score_std = np.sqrt(1 + common_variances.clip(min=0))

    def compute_statistics(self, standardized: Matrix) -> Matrix:
        """Return the statistics of the `standardized` rows, of shape (n_samples, 3)."""
        return _stack_statistics(*self._decompose(standardized), standardized)

    def compute_held_out_statistics(
        self, standardized: Matrix, weights: Vector | None, n_samples: float
    ) -> Matrix:
        """Return approximate leave-one-out statistics of the `standardized` training rows.

        Each feature is in effect regressed on the factors, so its residual is externally
        studentised: corrected for the row's leverage and its contribution to the residual variance.
        """
        parts = scores, residuals, _ = (*self._decompose(standardized), standardized)
        row_weights = np.ones(len(scores)) if weights is None else weights
        row_weights = row_weights * (n_samples / row_weights.sum())
        sums_of_squares = [
            np.einsum("i,ij,ij->j", row_weights, part, part) + 1e-12 for part in parts
        ]
        leverage = 1 / n_samples + np.square(scores) @ (1 / sums_of_squares[0])
        leverage_complement = (1 - leverage).clip(min=1 / n_samples)[:, None]
        statistics = np.vstack(
            [
                _stack_statistics(
                    scores[chunk] / np.sqrt(leverage_complement[chunk]),
                    _studentize(residuals[chunk], leverage_complement[chunk], sums_of_squares[1]),
                    _studentize(standardized[chunk], 1 - 1 / n_samples, sums_of_squares[2]),
                )
                for chunk in iter_chunks(
                    len(leverage_complement), len(self.unique_std), cells=2**14
                )
            ]
        )
        # A new row can tie with a value that several training rows share, so do not adjust it.
        max_z_scores = abs(standardized).max(axis=1)
        _, inverse, counts = np.unique(max_z_scores, return_inverse=True, return_counts=True)
        statistics[:, 2] = np.where(counts[inverse] > 1, max_z_scores, statistics[:, 2])
        return statistics

    def compute_normal_quantiles(self) -> Vector:
        """Return the quantiles that 1% of normal rows exceed, for a model fitted without rows."""
        from scipy.special import chdtri

        n_features, n_factors = self.basis.shape
        tail_probabilities = np.array([1, 1, 1 / n_features]) * DEFAULT_OUTLIER_RATE
        return np.sqrt(chdtri([n_factors, max(1, n_features - n_factors), 1], tail_probabilities))

    def _decompose(self, standardized: Matrix) -> tuple[Matrix, Matrix]:
        """Return the standardised scores and the whitened residuals."""
        whitened = standardized / self.unique_std
        projections = whitened @ self.basis
        whitened -= projections @ self.basis.T
        return projections / self.score_std, whitened


def _studentize(
    residuals: Matrix, leverage_complement: Matrix | float, sum_of_squares: Vector
) -> Matrix:
    """Return externally studentised `residuals`. `sum_of_squares` has one value per column."""
    deleted_residuals = residuals * (1 / leverage_complement)
    variance_fraction = 1 - residuals * deleted_residuals * (1 / sum_of_squares)
    return deleted_residuals / np.sqrt(variance_fraction.clip(min=MIN_VARIANCE_FRACTION))


def _stack_statistics(scores: Matrix, residuals: Matrix, standardized: Matrix) -> Matrix:
    norms = (np.sqrt(np.einsum("ij,ij->i", part, part)) for part in (scores, residuals))
    return np.column_stack([*norms, abs(standardized).max(axis=1)])
