"""Eigendecomposition of the covariance matrix or, for wide data, of the Gram matrix."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from methods.framework.fit_input import FitInput
from methods.numerics.arrays import Integers, Matrix, Vector, compute_column_signs
from methods.numerics.compiled import map_in_threads
from methods.numerics.eigen import compute_leading_eigenpairs
from methods.numerics.moments import (
    Moments,
    compute_mean_and_covariance,
    compute_mean_and_variance,
    compute_total_weight,
    is_constant,
)

EPS = float(np.finfo(float).eps)
# The error of a symmetric eigensolver is eps times the largest variance. A feature below this ratio
# to the largest makes the matrix graded, and needs the Jacobi SVD.
GRADED_VARIANCE_RATIO = 1e-8
MAX_JACOBI_FEATURES = 1000
"""With more features the Jacobi SVD is too slow, so the smallest variances lose precision."""
# In float32, a variance keeps six digits if its ratio to the largest variance exceeds
# MIN_FLOAT32_RATIO, and the feature variances are well above the underflow threshold.
MIN_FLOAT32_RATIO = 1e-3
MIN_FLOAT32_VARIANCE = 1e-30


@dataclass
class Decomposition:
    """The mean, variances and principal axes of a set of rows."""

    mean: Vector
    feature_variances: Vector
    """Shape (n_features,). 0 for a constant feature."""
    variances: Vector
    """The eigenvalues, at least one per column of `axes`. Those within rounding error are 0."""
    axes: Matrix
    """The eigenvectors, of shape (n_features, n_components)."""


class CovarianceSolver:
    """PCA from the covariance matrix, of shape (n_features, n_features)."""

    def __init__(self, X: Matrix, weights: Vector | None, moments: Moments | None = None) -> None:
        """If `X` is a sample, `moments` holds the moments of all rows and is used instead."""
        self.X, self.weights, self.is_float32 = X, weights, False
        if moments is None:
            with np.errstate(all="ignore"):
                self.mean, self.covariance = compute_mean_and_covariance(X, weights, X.dtype)
            self.is_float32, variances = X.dtype == np.float32, self.covariance.diagonal()
            is_varying = (variances != 0) | (X[0] != self.mean)
            if not (
                (MIN_FLOAT32_VARIANCE < variances[is_varying]) & (variances[is_varying] < np.inf)
            ).all():
                self._recompute_in_float64()
        else:
            self.mean = moments.compute_mean_and_variance()[0]
            self.covariance = moments.compute_covariance_and_correlation()[0]

    def decompose(self, n_components: int) -> Decomposition:
        decomposition = _decompose_covariance(self.mean, self.covariance, n_components)
        if (
            self.is_float32
            and decomposition.variances[n_components - 1]
            <= MIN_FLOAT32_RATIO * decomposition.variances[0]
        ):
            self._recompute_in_float64()
            return self.decompose(n_components)
        return decomposition

    def _recompute_in_float64(self) -> None:
        if self.is_float32:
            self.mean, self.covariance = compute_mean_and_covariance(self.X, self.weights)
            self.is_float32 = False

    def decompose_without(self, rows: Integers, n_components: int) -> tuple[Decomposition, Matrix]:
        """Return the decomposition without `rows`, and those rows centred by its mean."""
        (mean,), (covariance,), (centered,) = self.downdate(rows[None])
        return _decompose_covariance(mean, covariance, n_components), centered

    def downdate(self, folds: Integers) -> tuple[Matrix, Matrix, Matrix]:
        """Return the mean and covariance without each fold, and its rows centred by that mean.

        `folds` has shape (n_folds, n_rows), and the first axis of each result is the fold.
        Standardised features are standardised again without the fold: a scaler fitted on a row
        shrinks the features in which that row is extreme, which rotates the axes away from it.
        """
        weights = (np.ones(folds.shape) if self.weights is None else self.weights[folds])[:, None]
        n = compute_total_weight(self.X, self.weights)
        remaining_weight = np.maximum(n - weights.sum(axis=2, keepdims=True), EPS * n)
        centered, variances = self.X[folds] - self.mean, self.covariance.diagonal()
        mean_shift = -weights @ centered / remaining_weight
        weighted = centered * np.sqrt(weights).mT
        scatter = (n - 1) * self.covariance - weighted.mT @ weighted
        scatter -= remaining_weight * mean_shift.mT * mean_shift
        diagonals = scatter.diagonal(axis1=1, axis2=2)[:, None]
        is_varying = diagonals > (1e-5 if self.is_float32 else 1e-10) * (n - 1) * variances
        divisor, rescaling = np.maximum(remaining_weight - 1, 1), np.ones(diagonals.shape)
        if (abs(variances * (n - 1) / n - 1) < 1e-5).all(where=~is_constant(self.mean, variances)):
            rescaling[is_varying] = (diagonals / divisor)[is_varying] ** -0.5
        scatter *= (rescaling * is_varying / divisor).mT * (rescaling * is_varying)
        return self.mean + mean_shift[:, 0], scatter, (centered - mean_shift) * rescaling


class GramSolver:
    """PCA from the Gram matrix, which has the same eigenvalues and is smaller for wide data."""

    def __init__(self, X: Matrix, weights: Vector | None) -> None:
        self.X, self.weights = X, np.ones(len(X)) if weights is None else weights
        self.centered = X - compute_mean_and_variance(X, weights)[0]
        halves = np.array_split(self.centered, 2, axis=1)
        self.gram = np.add(*map_in_threads(lambda half: half @ half.T, halves))

    def decompose(self, n_components: int) -> Decomposition:
        return self._decompose_weighted(self.weights, n_components)

    def decompose_without(self, rows: Integers, n_components: int) -> tuple[Decomposition, Matrix]:
        """Return the decomposition without `rows`, and those rows centred by its mean.

        The features are not rescaled, which would require a new Gram matrix.
        """
        weights = self.weights.copy()
        weights[rows] = 0
        decomposition = self._decompose_weighted(weights, n_components)
        return decomposition, self.X[rows] - decomposition.mean

    def _decompose_weighted(self, weights: Vector, n_components: int) -> Decomposition:
        n = weights.sum()
        normalized_weights, sqrt_weights = weights / n, np.sqrt(weights / max(n - 1, 1))
        means = self.gram @ normalized_weights
        gram = self.gram - (means - means @ normalized_weights)
        gram -= means[:, None]
        gram *= sqrt_weights
        gram *= sqrt_weights[:, None]
        values, vectors = compute_leading_eigenpairs(gram, n_components)
        vectors = vectors * sqrt_weights[:, None]
        vectors -= np.outer(normalized_weights, vectors.sum(axis=0))
        # QR normalises the axes, and also defines an axis for a zero-variance component.
        axes = np.linalg.qr(self.centered.T @ vectors)[0]
        mean, variances = compute_mean_and_variance(self.X, weights)
        variances = np.where(is_constant(mean, variances), 0, variances * n / max(n - 1, 1))
        return Decomposition(
            mean, variances, _zero_negligible_eigenvalues(values, len(gram)), _normalize_signs(axes)
        )


class Solver(Protocol):
    def decompose(self, n_components: int) -> Decomposition: ...

    def decompose_without(
        self, rows: Integers, n_components: int
    ) -> tuple[Decomposition, Matrix]: ...


def build_solver(X: Matrix, fit_input: FitInput) -> Solver:
    if fit_input.data.is_sampled:
        return CovarianceSolver(X, fit_input.weights, fit_input.data.moments)
    return (GramSolver if X.shape[1] > max(len(X), 100) else CovarianceSolver)(X, fit_input.weights)


def _decompose_covariance(mean: Vector, covariance: Matrix, n_components: int) -> Decomposition:
    variances = np.where(is_constant(mean, covariance.diagonal()), 0, covariance.diagonal())
    if is_graded(variances) and len(variances) <= MAX_JACOBI_FEATURES:
        values, axes = _compute_graded_eigenpairs(covariance, np.sqrt(variances))
    else:
        values, axes = compute_leading_eigenpairs(covariance, n_components)
        values = _zero_negligible_eigenvalues(values, len(variances))
    return Decomposition(mean, variances, values, _normalize_signs(axes[:, :n_components]))


def is_graded(variances: Vector) -> bool:
    return bool(((variances > 0) & (variances < GRADED_VARIANCE_RATIO * variances.max())).any())


def _compute_graded_eigenpairs(covariance: Matrix, deviations: Vector) -> tuple[Vector, Matrix]:
    """Return eigenpairs by the Jacobi SVD of a square root of `covariance` (Drmač, 2008).

    Its relative accuracy does not depend on the scales of the features.
    """
    from scipy.linalg.lapack import dgejsv

    scales = np.where(deviations > 0, deviations, np.inf)
    values, vectors = np.linalg.eigh(covariance / scales / scales[:, None])
    values = _zero_negligible_eigenvalues(values, len(values))
    root = (vectors * np.sqrt(values)).T * deviations
    singular_values, _, axes, work, _, _ = dgejsv(root, joba=2, jobu=0, jobv=0, jobr=0, jobp=0)
    singular_values[np.count_nonzero(values) :] = 0
    return (singular_values * work[0] / work[1]) ** 2, axes


def _zero_negligible_eigenvalues(values: Vector, size: int) -> Vector:
    return np.where(values > max(size, 100) * EPS * values.max(), values, 0)


def _normalize_signs(axes: Matrix) -> Matrix:
    return np.ascontiguousarray(axes * compute_column_signs(axes))
