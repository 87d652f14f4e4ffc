"""A weighted row sample for drift detection, of the training table or of a new one."""

from dataclasses import dataclass

import numpy as np

from methods.framework.estimator import OutputArrays
from methods.framework.weights import resolve_weights
from methods.numerics.arrays import Integers, Mask, Matrix, Vector, iter_chunks, sample_row_indices
from methods.numerics.histogram import Histogram
from methods.pipeline.model import Model
from methods.preprocessing.missing import find_usable_rows


@dataclass
class TableSample:
    """A random sample of encoded rows.

    Attributes
    ----------
    matrix : ndarray of shape (n_rows, n_encoded_features)
        The rows, with NaN for missing values.
    weights : ndarray of shape (2, n_rows) or None
        Each row's weight, and its contribution to the variance of a weighted count.
    """

    matrix: Matrix
    weights: Matrix | None

    @classmethod
    def from_matrix(
        cls, matrix: Matrix, weights: Vector | None, are_counts: bool, max_rows: int
    ) -> "TableSample":
        """Sample at most `max_rows` rows of positive weight. Subsampled counts become relative."""
        if weights is None:
            return cls(matrix[sample_row_indices(len(matrix), max_rows)], None)
        usable = np.flatnonzero(weights > 0)
        rows = usable[sample_row_indices(len(usable), max_rows)]
        are_counts &= len(rows) == len(usable)
        sampled = matrix[rows]
        values = resolve_weights(
            weights[rows], sampled, "counts" if are_counts else "relative"
        ).values
        return cls(sampled, np.array([values, values if are_counts else values**2]))

    @property
    def efficiency(self) -> float:
        """The effective sample size per unit of weight (Kish, 1965). At most 1."""
        if self.weights is None:
            return 1.0
        mean, mean_square = self.weights.mean(axis=1)
        return min(float(mean**2 / mean_square), 1)

    def build_histogram(
        self, bins: np.ndarray, n_bins: int, rows: Mask | slice = slice(None)
    ) -> Histogram:
        """Count the selected `rows`, whose bin indices are `bins`."""
        weights = None if self.weights is None else self.weights[:, rows]
        return Histogram.from_bins(bins[None].astype(np.int64), n_bins, weights)[0]

    def take_columns(self, column_indices: Integers) -> Matrix:
        """Return a transposed copy of the columns, of shape `(len(column_indices), n_rows)`."""
        columns = np.empty((len(column_indices), len(self.matrix)))
        for rows in iter_chunks(*self.matrix.shape):  # A transpose is slow if it exceeds the cache.
            columns[:, rows] = self.matrix[rows].take(column_indices, axis=1).T
        return columns

    def compute_medians(self, columns: Matrix) -> Vector:
        """Return the weighted medians of the result of `take_columns`. NaN for an empty column."""
        order = np.argsort(columns, axis=1)
        sorted_columns = np.take_along_axis(columns, order, axis=1)
        weights = 1 if self.weights is None else self.weights[0][order]
        cumulative = np.cumsum(~np.isnan(sorted_columns) * weights, axis=1)
        half = cumulative[:, -1:] / 2
        middle = np.transpose(
            [(cumulative >= half).argmax(axis=1), (cumulative > half).argmax(axis=1)]
        )
        return np.take_along_axis(sorted_columns, middle, axis=1).mean(axis=1)

    def count_categories(self, span: slice) -> Histogram:
        """Count a one-hot feature: one bin per category, one for unseen and one for missing."""
        indicators = self.matrix[:, span]
        n_categories = indicators.shape[1]
        bins = np.where(indicators.any(axis=1), indicators.argmax(axis=1), n_categories)
        return self.build_histogram(
            np.where(np.isnan(indicators[:, 0]), n_categories + 1, bins), n_categories + 2
        )

    def predict(self, model: Model) -> tuple[Mask | slice, OutputArrays]:
        """Return the rows that `model` can score, and their prediction. NaN raises no error."""
        policy = model.document.preprocess.missing
        usable = find_usable_rows(
            self.matrix,
            model.schema,
            "drop" if policy == "error" else policy,
            to_score=model.requires_half_of_values,
        )
        scored = slice(None) if usable is None else usable
        return scored, model.predict_matrix(self.matrix[scored])
