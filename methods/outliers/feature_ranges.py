"""The univariate outlier statistic: how far a row's most extreme value is outside its range.

A method's multivariate distance can miss such a value: next to a feature in grams, a length that is
off by 50 standard deviations is negligible, and erroneous training rows get a cluster or a
component to themselves. The ranges are quantiles, which are robust to such rows.
"""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Spans, Vector, sample_row_indices

# The size of the sample that is sorted for the quantiles. A larger one slows every fit.
MIN_QUANTILE_ROWS, MAX_QUANTILE_ROWS, MAX_QUANTILE_CELLS = 250, 1000, 2**17
# The fraction of values outside the range. A lower fraction of errors cannot widen it.
TAIL_FRACTION = 0.05
# In a near-constant column, at most this fraction of the values off the median is outside.
MAX_NONZERO_TAIL_FRACTION = 0.5
# numpy reduces shorter rows slowly, unless the array is column-major.
MIN_ROW_MAJOR_FEATURES = 40


@dataclass
class FeatureRanges:
    """Each column's median, and the radius around it that contains 95% of its values."""

    center: Vector
    radius: Vector

    @classmethod
    def fit(
        cls, X: Matrix, row_indices: Integers, vectors: Spans
    ) -> tuple["FeatureRanges", Integers, Vector]:
        """Fit on a sample of `X[row_indices]`.

        Return the ranges, the sample's indices into `row_indices`, and its leave-one-out statistic.
        """
        max_rows = np.clip(MAX_QUANTILE_CELLS // X.shape[1], MIN_QUANTILE_ROWS, MAX_QUANTILE_ROWS)
        sampled = sample_row_indices(len(row_indices), max_rows)
        sample = np.asfortranarray(X[row_indices[sampled]], float)
        center = compute_medians(sample)
        deviations = np.abs(sample - center)
        # NaN, or rounding error.
        deviations[~(deviations > 4 * np.finfo(float).eps * np.abs(center))] = 0
        sorted_deviations = np.sort(deviations, axis=0)
        tail_counts = np.minimum(
            TAIL_FRACTION * len(deviations),
            MAX_NONZERO_TAIL_FRACTION * (deviations > 0).sum(axis=0),
        ).astype(int)
        radius, held_out_radius = (
            sorted_deviations[-tail_counts - offset, np.arange(X.shape[1])] for offset in (1, 2)
        )
        default_radius = np.median(radius[radius > 0]) if radius.any() else 1.0
        min_radius = np.zeros_like(radius)
        for span in vectors:  # Noise in a near-constant dimension of a vector is not an outlier.
            min_radius[span] = np.sqrt(np.square(radius[span]).mean())
        radius, held_out_radius = (
            np.maximum(values, min_radius) for values in (radius, held_out_radius)
        )
        radius[radius == 0] = held_out_radius[held_out_radius == 0] = default_radius

        held_out = deviations / np.where(deviations >= radius, held_out_radius, radius)
        return cls(center, radius), sampled, held_out.max(axis=1, initial=1) - 1

    def standardize(self, X: Matrix) -> Matrix:
        """Return `(X - center) / radius`."""
        # For a single row, numpy is twice as fast without broadcasting or a change of layout.
        if len(X) > 1 and X.shape[1] < MIN_ROW_MAJOR_FEATURES:
            standardized = np.subtract(X, self.center, order="F")
        else:
            standardized = X - self.center[None]
        standardized /= self.radius[None]
        return standardized


def compute_range_statistic(standardized: Matrix) -> Vector:
    """Return each row's largest deviation beyond the range, in radii; 0 if it is inside.

    Overwrites `standardized`.
    """
    return np.fmax.reduce(np.abs(standardized, standardized), axis=1, initial=1.0) - 1.0


def compute_medians(X: Matrix) -> Vector:
    """Return each column's upper median, ignoring NaN. It is always one of the column's values."""
    median_indices = np.count_nonzero(X == X, axis=0) // 2
    return np.sort(X.T.copy())[np.arange(X.shape[1]), median_indices]
