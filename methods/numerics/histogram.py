"""Weighted histograms: the stored summary of a column, on which drift is computed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from methods.numerics.arrays import Matrix, Vector

DECILES = np.linspace(0, 1, 11)
_DISTINCT_VALUE_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
# A value must stay in its bin after rounding to float32.
_EDGE_TOLERANCE = 1e-6


@dataclass
class Histogram:
    """Weighted bin counts. The last axis indexes the bins, and any others index histograms."""

    weight_sums: Matrix
    """The sum of the row weights in each bin."""
    squared_weight_sums: Matrix
    """The sum of the squared weights in each bin, for the effective sample size."""

    @classmethod
    def from_bins(cls, bins: np.ndarray, n_bins: int, weights: Matrix | None = None) -> "Histogram":
        """Build from `bins`, the bin indices, of shape `(n_columns, n_rows)`.

        `weights` has shape `(2, n_rows)`: the weights and their squares. None means unit weights.
        """
        cells = (bins + n_bins * np.arange(len(bins))[:, None]).ravel()

        def sum_by_bin(row_weights: Vector | None) -> Matrix:
            cell_weights = None if row_weights is None else np.tile(row_weights, len(bins))
            return (
                np.bincount(cells, cell_weights, len(bins) * n_bins)
                .reshape(-1, n_bins)
                .astype(float)
            )

        return cls(*([sum_by_bin(None)] * 2 if weights is None else map(sum_by_bin, weights)))

    @classmethod
    def from_values(cls, X: Matrix, edges: Matrix, weights: Matrix | None = None) -> "Histogram":
        """Bin `X`, of shape `(n_columns, n_rows)`. The last bin counts the missing values."""
        bins = np.zeros(X.shape, np.uint8)
        for edge in edges.T:
            bins += (edge[:, None] < X).view(np.uint8)
        bins[np.isnan(X)] = edges.shape[1] + 1
        return cls.from_bins(bins, edges.shape[1] + 2, weights)

    @classmethod
    def from_sorted_values(cls, sorted_columns: Matrix, edges: Matrix) -> "Histogram":
        """As `from_values` without weights, but much faster, for sorted columns."""
        # NaN sorts after infinity, so the missing values fall in the last bin.
        limits = np.nan_to_num(np.column_stack([edges, np.full(len(edges), np.inf)]), nan=np.inf)
        ends = [
            column.searchsorted(column_limits, "right")
            for column, column_limits in zip(sorted_columns, limits, strict=True)
        ]
        counts = np.diff(
            np.reshape(ends, limits.shape), prepend=0.0, append=sorted_columns.shape[1]
        )
        return cls(counts, counts)

    def to_array(self) -> Matrix:
        """Return one array, from which `Histogram(*array)` restores the histogram."""
        return np.array([self.weight_sums, self.squared_weight_sums])

    def __getitem__(self, index: Any) -> "Histogram":
        return Histogram(self.weight_sums[index], self.squared_weight_sums[index])

    @property
    def proportions(self) -> Matrix:
        return divide_or_zero(self.weight_sums, self.weight_sums.sum(axis=-1, keepdims=True))

    def split_one_vs_rest(self) -> "Histogram":
        """Return a two-bin histogram for each bin: all other bins, and that bin."""
        return Histogram(
            *(
                _stack_with_complement(totals, totals)
                for totals in (self.weight_sums, self.squared_weight_sums)
            )
        )

    def split_at_each_edge(self) -> "Histogram":
        """Return a two-bin histogram for each bin: all later bins, and the cumulative total."""
        return Histogram(
            *(
                _stack_with_complement(totals.cumsum(axis=-1), totals)
                for totals in (self.weight_sums, self.squared_weight_sums)
            )
        )

    def compute_effective_size(self, scores: Matrix | None = None) -> Vector:
        """Return the effective sample size for the mean of the bins' `scores` (Kish, 1965).

        It is lower if rows of high weight are in the bins with extreme scores.
        """
        squares = self.squared_weight_sums.sum(axis=-1)
        if scores is not None:
            squared_deviations = (
                scores - (self.proportions * scores).sum(axis=-1, keepdims=True)
            ) ** 2
            variance = (self.proportions * squared_deviations).sum(axis=-1)
            squares = np.maximum(
                squares,
                divide_or_zero(
                    (self.squared_weight_sums * squared_deviations).sum(axis=-1), variance
                ),
            )
        return divide_or_zero(self.weight_sums.sum(axis=-1) ** 2, squares)


def compute_decile_edges(sorted_columns: Matrix) -> tuple[Matrix, Vector]:
    """Return the bin edges, of shape `(n_columns, n_edges)`, and each column's median.

    There are separate bins for values outside the range, and for a value that is repeated at a
    decile. If such a value spans several deciles, quantiles of the distinct values are added.
    """
    is_missing = np.isnan(sorted_columns)
    last_indices = (
        np.where(is_missing[:, -1], np.maximum(is_missing.argmax(axis=1), 1), is_missing.shape[1])[
            :, None
        ]
        - 1
    )
    decile_indices = np.rint(DECILES * last_indices).astype(int)
    before, values, after = (
        np.take_along_axis(sorted_columns, np.clip(decile_indices + step, 0, last_indices), axis=1)
        for step in (-1, 0, 1)
    )
    is_repeated = ((before == values) & (decile_indices > 0)) | (
        (after == values) & (decile_indices < last_indices)
    )
    value_range = values[:, -1:] - values[:, :1]

    def compute_margin(edges: Matrix) -> Matrix:
        magnitude = np.maximum(
            abs(edges), _EDGE_TOLERANCE * np.where(value_range > 0, value_range, 1)
        )
        return np.minimum(
            _EDGE_TOLERANCE * magnitude, np.where(value_range > 0, 1e-3 * value_range, np.inf)
        )

    extra_edges = np.full((len(sorted_columns), len(_DISTINCT_VALUE_QUANTILES)), np.nan)
    for column in np.flatnonzero((values[:, 2:] == values[:, :-2]).any(axis=1)):
        distinct = np.unique(sorted_columns[column, : last_indices[column, 0] + 1])
        extra_edges[column] = distinct[(_DISTINCT_VALUE_QUANTILES * len(distinct)).astype(int)]
    below = np.where(is_repeated | (decile_indices == 0), values - compute_margin(values), np.nan)
    above = np.where(is_repeated | (decile_indices > 0), values + compute_margin(values), np.nan)
    medians = np.take_along_axis(sorted_columns, (last_indices + np.arange(2)) // 2, axis=1).mean(
        axis=1
    )
    return _deduplicate_edges(
        np.hstack([below, above, extra_edges + compute_margin(extra_edges)])
    ), medians


def _deduplicate_edges(edges: Matrix) -> Matrix:
    """Return each column's sorted unique edges, padded with NaN, which no value exceeds."""
    edges = np.sort(edges, axis=1)
    edges[:, 1:][edges[:, 1:] == edges[:, :-1]] = np.nan
    edges.sort(axis=1)
    return edges[:, ~np.isnan(edges).all(axis=0)]


def divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> Matrix:
    """Return `numerator / denominator`, and 0 where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _stack_with_complement(parts: Matrix, bins: Matrix) -> Matrix:
    return np.stack([(bins.sum(axis=-1, keepdims=True) - parts).clip(0), parts], axis=-1)
