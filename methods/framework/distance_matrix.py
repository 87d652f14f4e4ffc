"""Detection, validation and completion of precomputed distance matrices."""

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.framework.matrix_kind import (
    RELATIVE_TOLERANCE,
    MatrixKind,
    compute_tolerance,
    is_zero_filled_triangle,
    mirror_distances,
)
from methods.numerics.arrays import Mask, Matrix
from schemas.errors import InvalidInputError, quote_text

_FEATURE_INPUT_REMEDY = "If the rows are observations, set metric=euclidean."


def is_distance_matrix(X: Matrix, fit_input: FitInput, warnings: WarningList) -> bool:
    kind = fit_input.detect_matrix_kind(X, MatrixKind.DISTANCES, MatrixKind.SYMMETRIC)
    if kind is MatrixKind.SYMMETRIC:
        warnings.add(
            "square_table_read_as_features",
            "The table is symmetric, but its diagonal is not 0, so its rows were treated as "
            "observations. If it contains similarities, send distances, such as 1 - similarity.",
        )
    return kind is MatrixKind.DISTANCES


def complete_distance_matrix(X: Matrix, fit_input: FitInput, warnings: WarningList) -> Matrix:
    """Validate `X`, a full distance matrix or one triangle, and return the symmetric matrix."""
    names = fit_input.features
    if X.shape[0] != X.shape[1]:
        raise InvalidInputError(
            f"A distance matrix is square, but the table has {X.shape[0]:,} rows and "
            f"{X.shape[1]:,} numeric columns. Name a column of labels in 'index'. "
            f"{_FEATURE_INPUT_REMEDY}"
        )
    _check_labels(fit_input)
    tolerance = compute_tolerance(X)
    if (is_negative := X < -tolerance).any():
        raise InvalidInputError(
            f"{_format_cell(*_find_first_cell(is_negative), names)} is negative. Distances must "
            "be at least 0."
        )
    if (nonzero_diagonal := np.flatnonzero(X.diagonal() > tolerance)).size:
        row = nonzero_diagonal[0]
        raise InvalidInputError(
            f"{_format_cell(row, row, names)} is {X[row, row]:g}, but the diagonal of a distance "
            "matrix must be 0. Put the rows and the columns in the same order, and convert "
            f"similarities to distances, such as 1 - similarity. {_FEATURE_INPUT_REMEDY}"
        )
    if is_zero_filled_triangle(X):
        warnings.add("triangle_mirrored", "One triangle has only zeros; the other was mirrored.")
    elif (is_asymmetric := np.abs(X - X.T) > tolerance).any():
        row, column = _find_first_cell(is_asymmetric)
        raise InvalidInputError(
            f"The distance matrix is not symmetric. {_format_cell(row, column, names)} is "
            f"{X[row, column]:.10g}, but {_format_cell(column, row, names, 'row')} is "
            f"{X[column, row]:.10g}. Correct it, or send one triangle. {_FEATURE_INPUT_REMEDY}"
        )
    symmetric = mirror_distances(X)
    if (is_missing := np.isnan(symmetric)).any():
        raise InvalidInputError(
            f"{_format_cell(*_find_first_cell(is_missing), names)} has no distance in either "
            "triangle. Every pair needs one: provide it, or exclude one of the two objects."
        )
    return symmetric


def check_new_distances(X: Matrix) -> None:
    if (is_negative := X < -RELATIVE_TOLERANCE * X.max(axis=1, keepdims=True)).any():
        raise InvalidInputError(
            f"A row's distance to object {_find_first_cell(is_negative)[1] + 1:,} is negative. "
            "This model takes each new object's distances to the training objects."
        )


def _check_labels(fit_input: FitInput) -> None:
    labels, names = [str(label) for label in fit_input.row_labels or []], fit_input.features
    if labels != names and sorted(labels) == sorted(names):
        row = next(row for row, label in enumerate(labels) if label != names[row])
        raise InvalidInputError(
            f"Row {row + 1:,} is {quote_text(labels[row])}, but column {row + 1:,} is "
            f"{quote_text(names[row])}. Put the rows and the columns in the same order."
        )


def _find_first_cell(mask: Mask) -> tuple[int, int]:
    return divmod(int(mask.argmax()), mask.shape[1])


def _format_cell(row: int, column: int, names: list[str], prefix: str = "Row") -> str:
    return f"{prefix} {row + 1:,}, column {quote_text(names[column])}"
