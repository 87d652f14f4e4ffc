"""Explains the outlier score of a sparse row by the columns whose values raise it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.sparse import SparseMatrix, get_row_width, to_dense, to_sparse
from methods.outliers.explanation import select_reasons
from schemas.limits import Limits

MAX_PERTURBED_COLUMNS = 32


@dataclass
class SparseExplainer:
    """A column contributes the reduction in the squared score from setting it to its mean.

    Attributes
    ----------
    compute_scores : callable
        Maps scaled rows to their outlier scores.
    mean : ndarray of shape (n_columns,)
        The mean of the scaled training rows.
    """

    compute_scores: Callable[[SparseMatrix], Vector]
    mean: Vector
    names: list[str]
    limits: Limits
    evaluated_cells: int = 0

    def __post_init__(self) -> None:
        self.frequent_columns = np.argsort(-np.abs(self.mean))[:MAX_PERTURBED_COLUMNS]
        """The columns in which a value of 0 deviates most."""

    def explain_outliers(self, rows: Matrix, scaled: Matrix, flags: np.ndarray) -> np.ndarray:
        """As `OutlierExplainer.explain_outliers`."""
        reasons, flagged = np.full(len(scaled), None), np.flatnonzero(flags == 1)
        n_values = len(flagged) * get_row_width(scaled[flagged])
        self.evaluated_cells += MAX_PERTURBED_COLUMNS * n_values
        self.limits.check("max_cells", self.evaluated_cells, "cells to explain", "Send fewer rows")
        for index in flagged:
            reasons[index] = self._explain_row(to_sparse(scaled[index : index + 1]))
        return reasons

    def _explain_row(self, row: SparseMatrix) -> list[dict[str, Any]]:
        columns: Integers = np.union1d(row.indices, self.frequent_columns)
        shifts = self.mean[columns] - to_dense(row[:, columns])[0]
        order = np.argsort(-np.abs(shifts), kind="stable")[:MAX_PERTURBED_COLUMNS]
        columns, shifts, count = columns[order], shifts[order], len(order)
        # The first copy of the row is not perturbed.
        changes = csr_array((shifts, columns, np.r_[0, : count + 1]), (count + 1, row.shape[1]))
        scores = self.compute_scores(to_sparse(row[np.zeros(count + 1, int)] + changes)) ** 2
        contributions = (scores[0] - scores[1:]).clip(min=0)
        if not contributions.any():
            contributions = shifts**2 + 1e-12
        return select_reasons([self.names[column] for column in columns], contributions)
