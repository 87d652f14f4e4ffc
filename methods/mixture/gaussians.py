"""The parameters of Gaussian mixtures, and their maximum-likelihood estimate (the M-step)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import lapack
from scipy.special import digamma

from methods.mixture.quadratic_basis import QuadraticBasis, compute_outer_products
from methods.numerics.arrays import Matrix, Spans, Vector, sample_row_indices
from methods.numerics.moments import (
    compute_mean_and_covariance,
    compute_mean_and_variance,
    is_constant,
    pool_vector_variances,
)
from schemas.methods.mixture import CovarianceType

MIN_RELATIVE_VARIANCE = 1e-9
"""As a fraction of the column's variance."""
MIN_CHOLESKY_FEATURES = 7
"""Below this, an eigendecomposition is as fast. At 30 features it takes five times as long."""


@dataclass
class GaussianComponents:
    """Mixture parameters in standardised units. Leading axes index runs, chains or draws."""

    weights: Matrix
    """Shape (..., n_clusters)."""
    means: Matrix
    """Shape (..., n_clusters, n_features)."""
    precisions: Matrix
    """Shape (..., n_clusters, n_features, n_features), without the last axis if diagonal."""
    log_determinants: Matrix
    """The log determinants of the precisions."""

    @classmethod
    def from_covariances(cls, weights: Matrix, means: Matrix, covariances: Matrix) -> Self:
        precisions = np.linalg.inv(covariances)
        symmetric = (precisions + precisions.mT) / 2
        return cls(weights, means, symmetric, -np.linalg.slogdet(covariances)[1])

    @property
    def log_peaks(self) -> Matrix:
        """Each cluster's weighted log density at its mean."""
        constant = self.means.shape[-1] * np.log(2 * np.pi)
        return np.log(self.weights) + 0.5 * (self.log_determinants - constant)

    def compute_coefficients(self, basis: QuadraticBasis) -> Matrix:
        return basis.compute_coefficients(self.log_peaks, self.means, self.precisions)


@dataclass
class CovarianceModel:
    """A covariance type, with the constraint covariance ≥ diag(variance_floors)."""

    covariance_type: CovarianceType
    basis: QuadraticBasis
    variance_floors: Vector
    """Shape (n_features,), in standardised units. They replace scikit-learn's `reg_covar`."""
    rank: int
    """The rank of the data. Constant and collinear columns add no free parameters."""

    @classmethod
    def from_data(
        cls, X: Matrix, weights: Vector | None, covariance_type: CovarianceType, vectors: Spans = ()
    ) -> Self:
        """Derive the basis, the variance floors and the rank from `X`.

        A column quantised in steps of h gets a variance floor of h² / 2π, so that a cluster on one
        repeated value gives that value a probability of at most 1. With a lower floor, a binary
        column or a column of years would determine the clusters.
        """
        center, variance = compute_mean_and_variance(X, weights)
        is_constant_column, column_variance = is_constant(center, variance), variance
        variance = pool_vector_variances(column_variance, vectors)
        is_negligible = column_variance < MIN_RELATIVE_VARIANCE * variance
        mean_variance = (
            variance[~is_constant_column].mean() if not is_constant_column.all() else 1.0
        )
        variance = np.where(
            is_constant_column, np.maximum(mean_variance, (1e-8 * center) ** 2), variance
        )
        differences = np.diff(np.sort(X[sample_row_indices(len(X), 2_000)], axis=0), axis=0)
        quantization_steps = differences.min(axis=0, where=differences > 0, initial=np.inf)
        quantization_variance = np.where(
            np.isfinite(quantization_steps) & ~is_constant_column,
            quantization_steps**2 / (2 * np.pi),
            0,
        )
        # In a near-constant dimension of a vector, noise is weighted as in its other dimensions.
        quantization_variance = np.where(is_negligible, variance, quantization_variance)
        variance_floors = np.clip(quantization_variance, MIN_RELATIVE_VARIANCE * variance, variance)
        if covariance_type == "spherical":
            variance = np.full_like(variance, mean_variance)
        basis = QuadraticBasis(
            center, np.sqrt(variance), is_diagonal=covariance_type in ("diag", "spherical")
        )
        rank = np.count_nonzero(~is_constant_column)
        if not basis.is_diagonal:
            correlations = compute_mean_and_covariance(X, weights)[1] / compute_outer_products(
                basis.scale
            )
            rank = np.count_nonzero(np.linalg.eigvalsh(correlations) > MIN_RELATIVE_VARIANCE)
        return cls(covariance_type, basis, variance_floors / variance, int(rank))

    @property
    def min_cluster_rows(self) -> int:
        """The minimum number of rows for which a cluster's own covariance is estimated."""
        return {"full": self.rank + 1, "tied": 0}.get(self.covariance_type, 2)

    def estimate_overfit(self, counts: Vector) -> float:
        """Return the log-likelihood that clusters of `counts` rows gain by chance.

        It follows from the expected log determinant of a Wishart matrix. It is constant for large
        clusters, and grows steeply as a count approaches the rank.
        """
        if self.covariance_type != "full":
            return 0.0
        n = np.where(counts < self.min_cluster_rows - 0.5, counts.sum(), counts)[:, None]
        half_degrees = np.maximum(n - np.arange(1, self.rank + 1), 1) / 2
        return float((n / 2 * (np.log(n / 2) - digamma(half_degrees))).sum())

    def count_parameters(self, k: int) -> int:
        d = self.rank
        n_matrix_entries = d * (d + 1) // 2
        covariances = {
            "full": k * n_matrix_entries,
            "tied": n_matrix_entries,
            "diag": k * d,
            "spherical": k,
        }
        return k - 1 + k * d + covariances[self.covariance_type]

    def run_m_step(self, stats: Matrix) -> GaussianComponents:
        """Estimate the parameters from sufficient statistics.

        A cluster below `min_cluster_rows` falls back to the pooled covariance.
        """
        counts, means, covariances = self._compute_moments(stats)
        weights = counts / counts.sum(axis=-1, keepdims=True)
        is_too_small = counts < self.min_cluster_rows - 0.5
        if self.covariance_type == "tied":
            precisions, log_determinants = self._invert_covariances(
                self._pool_covariances(weights, covariances)
            )
            precisions = np.broadcast_to(precisions, covariances.shape)
            return GaussianComponents(
                weights, means, precisions, log_determinants + np.zeros_like(weights)
            )
        if is_too_small.any():
            pooled = self._pool_covariances(weights, covariances)
            covariances[is_too_small] = np.broadcast_to(pooled, covariances.shape)[is_too_small]
        return GaussianComponents(weights, means, *self._invert_covariances(covariances))

    def compute_pooled_covariance(self, stats: Matrix) -> tuple[Matrix, Matrix]:
        """Return one mixture's pooled covariance, and the ridge that raises it to the floors."""
        counts, _, covariances = self._compute_moments(stats)
        pooled = self._pool_covariances(counts / counts.sum(), covariances)[0]
        floor_scale = compute_outer_products(np.sqrt(self.variance_floors))
        values, vectors = np.linalg.eigh(pooled / floor_scale)
        return pooled, (vectors * np.maximum(1 - values, 0)) @ vectors.T * floor_scale

    def _compute_moments(self, stats: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        counts = np.maximum(stats[..., 0], 1e-10)
        _, means, products = self.basis.split_stats(stats / counts[..., None])
        return (
            counts,
            means,
            products - (means**2 if self.basis.is_diagonal else compute_outer_products(means)),
        )

    @staticmethod
    def _pool_covariances(weights: Matrix, covariances: Matrix) -> Matrix:
        broadcast_weights = weights.reshape(
            weights.shape + (1,) * (covariances.ndim - weights.ndim)
        )
        return (broadcast_weights * covariances).sum(axis=weights.ndim - 1, keepdims=True)

    def _invert_covariances(self, covariances: Matrix) -> tuple[Matrix, Matrix]:
        """Return the precisions and their log determinants, subject to the variance floors.

        Clipping eigenvalues at the floor gives the constrained maximum, and leaves the others
        exact.
        """
        if self.covariance_type == "spherical":
            variances = np.maximum(
                covariances.mean(axis=-1, keepdims=True), self.variance_floors.min()
            )
            precisions = np.ones_like(covariances) / variances
        elif self.covariance_type == "diag":
            precisions = 1 / np.maximum(covariances, self.variance_floors)
        else:
            floor_scale = compute_outer_products(np.sqrt(self.variance_floors))
            precisions, log_determinants = _invert_with_unit_floor(covariances / floor_scale)
            return precisions / floor_scale, log_determinants - np.log(self.variance_floors).sum()
        return precisions, np.log(precisions).sum(axis=-1)


def compute_precision_cholesky(matrices: Matrix) -> Matrix:
    """Return the upper triangular R with R R' = inverse, for each positive definite matrix."""
    factors: Matrix = np.ascontiguousarray(np.linalg.cholesky(matrices), float)
    for factor in factors.reshape(-1, *factors.shape[-2:]):
        lapack.dtrtri(factor.T, overwrite_c=True)
    return factors.mT


def _invert_with_unit_floor(matrices: Matrix) -> tuple[Matrix, Matrix]:
    """Return inverses and their log determinants, after clipping eigenvalues at a minimum of 1.

    A Cholesky factorisation replaces the eigendecomposition where no eigenvalue needs clipping.
    """
    if (d := matrices.shape[-1]) < MIN_CHOLESKY_FEATURES:
        return _clip_eigenvalues_and_invert(matrices)
    potrf_statuses = [
        lapack.dpotrf(shifted)[1] for shifted in matrices.reshape(-1, d, d) - np.eye(d)
    ]
    needs_clipping = np.reshape(potrf_statuses, matrices.shape[:-2]) != 0
    inverses, log_determinants = np.empty_like(matrices), np.empty(needs_clipping.shape)
    factors = compute_precision_cholesky(matrices[~needs_clipping])
    inverses[~needs_clipping], log_determinants[~needs_clipping] = (
        factors @ factors.mT,
        2 * np.log(factors.diagonal(0, 1, 2)).sum(axis=1),
    )
    if needs_clipping.any():
        inverses[needs_clipping], log_determinants[needs_clipping] = _clip_eigenvalues_and_invert(
            matrices[needs_clipping]
        )
    return inverses, log_determinants


def _clip_eigenvalues_and_invert(matrices: Matrix) -> tuple[Matrix, Matrix]:
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(values, 1)
    return (vectors / values[..., None, :]) @ vectors.mT, -np.log(values).sum(axis=-1)
