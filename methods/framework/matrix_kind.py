"""Detection and completion of tables that are square matrices instead of observations."""

from enum import StrEnum

import numpy as np

from methods.framework.z_scores import check_z_scores
from methods.numerics.adequacy import covariance_to_correlation
from methods.numerics.arrays import Mask, Matrix
from schemas.tables import Label

RELATIVE_TOLERANCE = 1e-6
"""Relative to the largest entry: about ten units in the last place of float32."""
# Off its diagonal, a distance matrix has few zeros, whereas sparse observations have many.
_MIN_NONZERO_FRACTION = 0.9


class MatrixKind(StrEnum):
    """A kind of square matrix. The value is its name in messages."""

    DISTANCES = "distance matrix"
    CORRELATIONS = "correlation matrix"
    COVARIANCES = "covariance matrix"
    SYMMETRIC = "symmetric table"

    @property
    def has_row_scores(self) -> bool:
        """Whether rows can be scored. A row of distances is an object, not a feature."""
        return self is MatrixKind.DISTANCES


def detect_matrix_kind(
    X: Matrix, names: list[str], row_labels: list[Label] | None, candidates: list[MatrixKind]
) -> MatrixKind | None:
    """Return the first of `candidates` that `X` matches, or None. `X` need not be finite."""
    if X.shape[0] != X.shape[1] or len(X) < 2:
        return None
    predicates = {
        MatrixKind.DISTANCES: lambda X: _labels_match(names, row_labels) or _is_distance_matrix(X),
        MatrixKind.CORRELATIONS: _is_correlation_matrix,
        MatrixKind.COVARIANCES: _is_covariance_matrix,
        MatrixKind.SYMMETRIC: _is_symmetric,
    }
    # Column selection calls this before infinite and oversized cells are rejected.
    with np.errstate(all="ignore"):
        return next((kind for kind in candidates if predicates[kind](X)), None)


def prepare_new_rows(X: Matrix, fitted_on: MatrixKind | None) -> Matrix:
    """Validate or complete the rows sent to a model that was fitted on a square matrix."""
    if fitted_on is MatrixKind.CORRELATIONS:
        check_z_scores(X)
    return _complete_distance_triangle(X) if fitted_on is MatrixKind.DISTANCES else X


def compute_tolerance(X: Matrix) -> float:
    """Return the absolute difference below which two entries of `X` count as equal."""
    return RELATIVE_TOLERANCE * float(np.fmax.reduce(X, axis=None, initial=0))


def is_zero_filled_triangle(X: Matrix) -> bool:
    """Return whether one triangle of `X` is all zero and the other is mostly positive."""
    if len(X) < 3 or 0 not in (X[0, -1], X[-1, 0]):
        return False
    lower = np.tri(len(X), k=-1, dtype=bool)
    sparser, denser = sorted((X[lower], X.T[lower]), key=np.count_nonzero)
    return bool(not sparser.any() and (denser > 0).mean() > _MIN_NONZERO_FRACTION)


def mirror_distances(X: Matrix) -> Matrix:
    """Return the symmetric distance matrix of which `X` holds at least one triangle."""
    matrix = np.maximum(np.fmax(X, X.T), 0, order="C")
    np.fill_diagonal(matrix, 0)
    return matrix


def complete_correlations(X: Matrix) -> Matrix:
    """Return `X` with NaN replaced by the transposed entry, or by 1 on the diagonal."""
    matrix = np.where(np.isnan(X), X.T, X)
    np.fill_diagonal(matrix, np.nan_to_num(X.diagonal(), nan=1))
    return matrix


def find_invalid_correlations(matrix: Matrix) -> Mask:
    """Mask the entries that are NaN, asymmetric, outside [-1, 1], or not 1 on the diagonal."""
    is_symmetric = abs(matrix - matrix.T) <= RELATIVE_TOLERANCE
    is_valid = is_symmetric & (abs(matrix) <= 1 + RELATIVE_TOLERANCE)
    np.fill_diagonal(is_valid, abs(matrix.diagonal() - 1) <= RELATIVE_TOLERANCE)
    return ~is_valid


def _complete_distance_triangle(X: Matrix) -> Matrix:
    """Mirror a triangle, so that a model can be applied to its own training table."""
    if X.shape[0] != X.shape[1] or (X.diagonal() > compute_tolerance(X)).any():
        return X
    if is_zero_filled_triangle(X):
        return mirror_distances(X)
    return np.where(np.isnan(X), mirror_distances(X), X)


def _is_correlation_matrix(X: Matrix) -> bool:
    return not find_invalid_correlations(complete_correlations(X)).any()


def _is_covariance_matrix(X: Matrix) -> bool:
    has_variances = len(X) > 2 and bool((X.diagonal() > 0).all())
    return has_variances and _is_correlation_matrix(covariance_to_correlation(X))


def _is_symmetric(X: Matrix) -> bool:
    """Compare row by row, so that a large table of observations is rejected at its first row."""
    tolerance = compute_tolerance(X)
    mismatches = (abs(row - column) > tolerance for row, column in zip(X, X.T, strict=True))
    return len(X) > 2 and not any(mask.any() for mask in mismatches)


def _labels_match(names: list[str], row_labels: list[Label] | None) -> bool:
    """Integer labels do not count, because pandas gives them to both axes by default."""
    labels = [str(label) for label in row_labels or []]
    return sorted(labels) == sorted(names) and not labels[0].isdigit()


def _is_distance_matrix(X: Matrix) -> bool:
    """Return whether `X` has a zero diagonal that sparsity does not explain.

    Symmetry is not required, so that a matrix with a typo is rejected later instead of being
    fitted as observations.
    """
    tolerance = compute_tolerance(X)
    is_nonzero = np.abs(X) > tolerance
    if is_nonzero.diagonal().any():
        return _is_permuted_distance_matrix(X, is_nonzero)
    is_nearly_symmetric = 2 * (np.abs(X - X.T) > tolerance).sum() <= is_nonzero.sum()
    is_dense = len(X) > 2 and is_nonzero.sum() > _MIN_NONZERO_FRACTION * len(X) * (len(X) - 1)
    return bool(is_nearly_symmetric or is_dense or is_zero_filled_triangle(X))


def _is_permuted_distance_matrix(X: Matrix, is_nonzero: Mask) -> bool:
    """Return whether `X` is symmetric once each row's zero is permuted onto the diagonal."""
    zero_columns = is_nonzero.argmin(axis=1)
    if len(X) < 4 or is_nonzero.all(axis=1).any() or len(np.unique(zero_columns)) < len(X):
        return False
    return np.allclose(X[:, zero_columns], X[:, zero_columns].T, atol=compute_tolerance(X))
