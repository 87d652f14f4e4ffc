"""The training rows: a sample in memory, and sums over all rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from methods.numerics.arrays import Matrix, Vector, has_nan
from methods.numerics.moments import (
    Moments,
    compute_mean_and_variance,
    compute_min_max,
    compute_quantiles,
    compute_total_weight,
    count_ranks,
    interpolate_quantiles,
)
from methods.numerics.sparse import SparseMatrix, is_sparse, to_dense

ResultT = TypeVar("ResultT")
QUANTILE_GRID_SIZE = 1024
"""Values per column at which ranks are counted. A finer grid enlarges each batch's result."""


class Batch(NamedTuple):
    """Training rows that are in memory together.

    Attributes
    ----------
    X : ndarray of shape (n_rows, n_features)
        The rows after the preceding pipeline steps.
    weights : ndarray of shape (n_rows,) or None
        Positive frequency weights: a row of weight w counts as w rows.
    original : ndarray of shape (n_rows, n_original_features)
        The rows in the caller's units: imputed, but neither scaled nor reduced.
    supplementary : ndarray of shape (n_rows, n_supplementary_features) or None
        Columns that are used only in cluster profiles. They may contain NaN.
    """

    X: Matrix
    weights: Vector | None
    original: Matrix
    supplementary: Matrix | None = None


@dataclass(frozen=True)
class TrainingData:
    """All training rows, whether or not they fit in memory.

    Attributes
    ----------
    sample : Batch
        The rows in memory: all rows, or a random sample if `is_sampled`.
    n_rows : int
        The number of all rows.
    total_weight : float
        The sum of the weights of all rows, which is `n_rows` without weights.
    aggregate_source : callable or None
        Implements `aggregate` for a source. None if `sample` holds all rows.
    original_extremes : ndarray of shape (2, n_original_features) or None
        A source's column minima and maxima, in the caller's units.
    includes_covariance : bool
        Whether `moments` includes the products of pairs of columns.
    cached_moments : Moments or None
        The value of `moments`, if it is known without another pass.
    """

    sample: Batch
    n_rows: int
    total_weight: float
    aggregate_source: Callable[[Callable[[Batch], Any]], Any] | None = None
    original_extremes: Matrix | None = None
    includes_covariance: bool = True
    cached_moments: Moments | None = None

    @classmethod
    def from_batch(cls, batch: Batch) -> "TrainingData":
        """Wrap rows that are all in memory, without copying them."""
        return cls(batch, len(batch.X), compute_total_weight(batch.X, batch.weights))

    @property
    def is_sampled(self) -> bool:
        """Whether `sample` is only a subset of the rows."""
        return self.aggregate_source is not None

    def aggregate(self, function: Callable[[Batch], ResultT]) -> ResultT:
        """Apply `function` to every batch in one pass, and return `sum_results` of its results.

        `function` must be picklable, because it may run on another machine. Rows in memory
        are a single batch.
        """
        if self.aggregate_source is None:
            return function(self.sample)
        return self.aggregate_source(function)

    def transform(
        self,
        function: Callable[[Matrix], Matrix],
        moments: Moments | None = None,
        *,
        replaces_original: bool = False,
        transformed_sample: Matrix | None = None,
    ) -> "TrainingData":
        """Return the data with `function` applied to `X`: now to the sample, lazily to a source.

        Parameters
        ----------
        function : callable
            A fitted step's `transform_array`.
        moments : Moments, optional
            The moments of the transformed rows, if they are known.
        replaces_original : bool, default=False
            Whether the result also replaces `Batch.original`, as imputed rows do.
        transformed_sample : ndarray, optional
            `function(sample.X)`, if it is already computed.
        """

        def aggregate_transformed(reducer: Callable[[Batch], Any]) -> Any:
            return self.aggregate(partial(_call_transformed, function, replaces_original, reducer))

        X = function(self.sample.X) if transformed_sample is None else transformed_sample
        return replace(
            self,
            sample=_replace_rows(self.sample, X, replaces_original),
            aggregate_source=aggregate_transformed if self.is_sampled else None,
            cached_moments=moments,
        )

    @property
    def moments(self) -> Moments:
        """The weighted moments of all rows, computed in at most one pass."""
        moments = self.cached_moments
        if moments is None:
            moments = self.aggregate(make_moments_function(self.sample.X, self.includes_covariance))
            object.__setattr__(self, "cached_moments", moments)
        return moments

    def compute_mean_and_variance(self) -> tuple[Vector, Vector]:
        """Return the weighted mean and variance of each column, ignoring NaN."""
        if self.is_sampled:
            return self.moments.compute_mean_and_variance()
        mean, variance = compute_mean_and_variance(self.sample.X, self.sample.weights)
        for j in np.isnan(mean).nonzero()[0].tolist():
            values, weights = self._get_column(j)
            [mean[j]], [variance[j]] = compute_mean_and_variance(values[:, None], weights)
        return mean, variance

    def compute_min_max(self) -> Matrix:
        """Return the column minima and maxima, of shape `(2, n_features)`, ignoring NaN."""
        if self.is_sampled:
            return self.moments.min_max
        return compute_min_max(self.sample.X).astype(float)

    def compute_quantiles(self, probabilities: list[float]) -> Matrix:
        """Return weighted quantiles of shape `(len(probabilities), n_features)`, ignoring NaN.

        They are exact for rows in memory. For a source they take one pass, and are exact at
        frequently repeated values and interpolated elsewhere.
        """
        if is_sparse(self.sample.X):
            return self._compute_sparse_quantiles(self.sample.X, probabilities)
        if not self.is_sampled:
            columns = map(self._get_column, range(self.sample.X.shape[1]))
            return np.column_stack([compute_quantiles(x, probabilities, w) for x, w in columns])
        grids = []
        for column in self.sample.X.T:
            values = np.sort(column[~np.isnan(column)])
            indices = np.linspace(0, len(values) - 1, QUANTILE_GRID_SIZE).astype(int)
            grids.append(np.unique(values[indices]))
        pairs = zip(grids, self.aggregate(partial(_compute_ranks, grids)), strict=True)
        return np.column_stack([interpolate_quantiles(*pair, probabilities) for pair in pairs])

    def _compute_sparse_quantiles(self, X: SparseMatrix, probabilities: list[float]) -> Matrix:
        """A column that stores less weight than either tail has only quantiles of 0."""
        weights = np.ones(len(X)) if self.sample.weights is None else self.sample.weights
        min_weight = min(*probabilities, 1 - max(probabilities)) * (self.total_weight - 1) - 1
        columns = np.flatnonzero(weights @ (X != 0) > max(min_weight, 0))
        quantiles, dense = np.zeros((len(probabilities), X.shape[1])), to_dense(X[:, columns])
        if len(columns):
            data = TrainingData.from_batch(self.sample._replace(X=dense))
            quantiles[:, columns] = data.compute_quantiles(probabilities)
        return quantiles

    def _get_column(self, index: int) -> tuple[Vector, Vector | None]:
        """Return the float64 values and the weights of a column of the sample, without NaN."""
        column, weights = self.sample.X[:, index].astype(float), self.sample.weights
        is_present = ~np.isnan(column)
        return column[is_present], None if weights is None else weights[is_present]


def make_moments_function(sample: Matrix, includes_covariance: bool) -> Callable[[Batch], Moments]:
    """Return a function for `aggregate` that computes moments about the medians of `sample`."""
    # The origin is a value of the column itself, so a constant column sums to exactly 0.
    columns = (column[~np.isnan(column)] for column in sample.T) if has_nan(sample) else sample.T
    sorted_columns = (np.sort(column[::64]) for column in columns)
    origin = np.array([values[len(values) // 2] for values in sorted_columns])
    return partial(_compute_moments, origin, includes_covariance)


def sum_results(results: Iterable[ResultT]) -> ResultT:
    """Add `results` in order. Tuples are added elementwise, and None is skipped."""
    return reduce(_add_results, results, None)


def _add_results(left: Any, right: Any) -> Any:
    if left is None or right is None:
        return right if left is None else left
    return tuple(map(_add_results, left, right)) if isinstance(left, tuple) else left + right


def _replace_rows(batch: Batch, X: Matrix, replaces_original: bool) -> Batch:
    return batch._replace(X=X, original=X if replaces_original else batch.original)


def _call_transformed(
    transform: Callable[[Matrix], Matrix],
    replaces_original: bool,
    function: Callable[[Batch], ResultT],
    batch: Batch,
) -> ResultT:
    return function(_replace_rows(batch, transform(batch.X), replaces_original))


def _compute_moments(origin: Vector, includes_covariance: bool, batch: Batch) -> Moments:
    return Moments.from_rows(batch.X, batch.weights, origin, includes_covariance)


def _compute_ranks(grids: list[Vector], batch: Batch) -> tuple[Matrix, ...]:
    pairs = zip(batch.X.T, grids, strict=True)
    return tuple(count_ranks(column, grid, batch.weights) for column, grid in pairs)
