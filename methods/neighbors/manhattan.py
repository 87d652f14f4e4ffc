"""The outlier statistic of a table: the Manhattan distance that encloses 3% of the training rows.

A rank proportional to the row count finds outliers that form a group, which are each other's
nearest neighbours. It also lets a sample of the rows estimate the distance. Each column is divided
by its range, as in Gower's distance, so rare values in a sparse column do not dominate. On ADBench
tables (Han et al., 2022), this ranks anomalies better than a fixed rank or standardised columns.
"""

import math

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks, sample_row_indices
from methods.numerics.compiled import compile_kernel, map_in_threads

ENCLOSED_FRACTION = 0.03
MIN_RANK = 10
"""In a small table, a lower rank misses a group of a few outliers."""
# More reference rows make the estimate less noisy, and every prediction slower.
MIN_REFERENCE_ROWS, MAX_REFERENCE_ROWS, MAX_REFERENCE_CELLS = 250, 1000, 2**16
_MIN_RELATIVE_RANGE = 1e-9
"""Relative to the widest column. It keeps rounding error in a constant column negligible."""


class ManhattanRadius:
    """Distances to a fixed sample of `points`, of shape `(n_points, n_features)`."""

    def __init__(self, points: Matrix, reference_indices: Integers) -> None:
        self._reference_indices = reference_indices
        self._columns = np.array(points[reference_indices].T, float, order="C")
        self._bounds = np.array([self._columns.min(axis=1), self._columns.max(axis=1)])
        n_rows = len(reference_indices)
        self._rank = min(max(math.ceil(ENCLOSED_FRACTION * n_rows), MIN_RANK), n_rows // 2)

    def compute_statistic(self, X: Matrix, row_indices: Integers | None = None) -> Vector:
        """Return each row's radius. If `X` is `points[row_indices]`, each row excludes itself."""
        radii = np.empty(len(X))

        def fill_radii(rows: slice) -> None:
            distances = _compute_distances(X[rows], self._columns, self._bounds)
            if row_indices is not None:
                distances[row_indices[rows, None] == self._reference_indices] = np.inf
            distances.partition(self._rank - 1, axis=1)
            radii[rows] = distances[:, self._rank - 1]

        map_in_threads(fill_radii, iter_chunks(len(X), len(self._reference_indices)))
        return radii

    def compute_deviations(self, X: Matrix) -> Matrix:
        """Return each cell's mean contribution to the distances within the radius."""
        deviations = np.empty(X.shape)
        for index, row in enumerate(X):
            [distances] = _compute_distances(X[index : index + 1], self._columns, self._bounds)
            nearest = np.argsort(distances, kind="stable")[: self._rank]
            deviations[index] = np.abs(self._columns[:, nearest].T - row).mean(axis=0)
            deviations[index] *= _compute_weights(X, index, self._bounds)
        return deviations


def sample_reference_indices(n_rows: int, n_features: int) -> Integers:
    max_rows = min(max(MAX_REFERENCE_CELLS // n_features, MIN_REFERENCE_ROWS), MAX_REFERENCE_ROWS)
    return sample_row_indices(n_rows, max_rows)


@compile_kernel
def _compute_weights(X: Matrix, row: int, bounds: Matrix) -> Vector:
    """Return the inverse ranges. They include `X[row]`, whether it is a reference row or not."""
    min_range = _MIN_RELATIVE_RANGE * (bounds[1] - bounds[0]).max() + 1e-300
    weights = np.empty(X.shape[1])
    for j in range(X.shape[1]):
        value_range = max(bounds[1, j], X[row, j]) - min(bounds[0, j], X[row, j])
        weights[j] = 1 / max(value_range, min_range)
    return weights


@compile_kernel
def _compute_distances(X: Matrix, columns: Matrix, bounds: Matrix) -> Matrix:
    """Return shape `(n_rows, n_points)`. `columns` is transposed, so the inner loop vectorises."""
    distances = np.zeros((len(X), columns.shape[1]))
    n_unrolled = X.shape[1] // 4 * 4
    for row in range(len(X)):
        weights = _compute_weights(X, row, bounds)
        for j in range(0, n_unrolled, 4):  # Unrolled, it reads and writes the sums less often.
            a, b, c, d = X[row, j], X[row, j + 1], X[row, j + 2], X[row, j + 3]
            wa, wb, wc, wd = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
            for point in range(columns.shape[1]):
                distances[row, point] += (
                    wa * abs(a - columns[j, point])
                    + wb * abs(b - columns[j + 1, point])
                    + wc * abs(c - columns[j + 2, point])
                    + wd * abs(d - columns[j + 3, point])
                )
        for feature in range(n_unrolled, X.shape[1]):
            value, weight = X[row, feature], weights[feature]
            for point in range(columns.shape[1]):
                distances[row, point] += weight * abs(value - columns[feature, point])
    return distances
