"""Validation of a correlation matrix that is sent instead of observations."""

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.matrix_kind import complete_correlations, find_invalid_correlations
from methods.numerics.adequacy import SINGULARITY_TOLERANCE
from methods.numerics.arrays import Matrix
from schemas.errors import InvalidInputError, quote_names, quote_text


def select_matrix_rows(X: Matrix, fit_input: FitInput) -> Matrix:
    """Return the rows of a correlation matrix that match its selected columns, in column order.

    Rows are matched by label, or else by the position of the 1 in each column.
    """
    if len(X) > fit_input.limits.max_pairwise_features:
        return X
    row_indices = dict(zip(map(str, fit_input.row_labels or []), range(len(X)), strict=False))
    if row_indices.keys() >= set(fit_input.features):
        return X[[row_indices[name] for name in fit_input.features]]
    is_one = X == 1
    if (is_one.sum(axis=0) == 1).all() and is_one.sum(axis=1).max() == 1:
        return X[is_one.argmax(axis=0)]
    return X


def parse_correlation_matrix(X: Matrix, fit_input: FitInput) -> Matrix:
    """Validate `X`, a full correlation matrix or one triangle, and return the symmetric matrix."""
    features, X = fit_input.features, select_matrix_rows(X, fit_input)
    if len(X) != X.shape[1]:
        raise InvalidInputError(
            f"'n_samples' declares a correlation matrix, but the table has {len(X):,} rows "
            f"and {X.shape[1]:,} features. Omit 'n_samples' if the rows are observations."
        )
    matrix = complete_correlations(X)
    if (is_invalid := find_invalid_correlations(matrix)).any():
        row, column = np.argwhere(is_invalid)[0]
        raise InvalidInputError(
            f"The correlation of {quote_text(features[row])} with {quote_text(features[column])} "
            "is missing or invalid. A correlation matrix is symmetric or has one triangle empty, "
            "has 1 on its diagonal, and has values between -1 and 1."
        )
    matrix = (matrix + matrix.T) / 2
    np.fill_diagonal(matrix, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    if eigenvalues[0] < -SINGULARITY_TOLERANCE:
        magnitudes = abs(eigenvectors[:, 0])
        involved = [
            features[j] for j in np.argsort(-magnitudes) if 3 * magnitudes[j] > magnitudes.max()
        ]
        raise InvalidInputError(
            "The correlation matrix is not positive semidefinite: it has the eigenvalue "
            f"{eigenvalues[0]:.2g}, mainly due to {quote_names(involved)}. Check their entries, or "
            "exclude one of them."
        )
    return matrix
