"""Weighted means, variances and quantiles. A row of weight w counts as w repeated rows."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from methods.numerics.arrays import Matrix, Spans, Vector, has_nan, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.sparse import SparseMatrix, is_sparse, repeat_by_row, replace_values

# The number of cells that justifies a task on another thread.
THREAD_CELLS = 2**21


def compute_total_weight(X: Matrix, weights: Vector | None) -> float:
    """Return the sum of `weights`, or the row count if there are none."""
    return float(len(X) if weights is None else weights.sum())


def compute_mean_and_variance(X: Matrix, weights: Vector | None = None) -> tuple[Vector, Vector]:
    """Return the column means and variances (divided by n), accurate even far from zero."""
    if is_sparse(X):
        return _compute_sparse_moments(X, weights)
    origin, _ = _estimate_origin(X, weights)

    def sum_chunk(chunk: slice) -> Matrix:
        rows = X[chunk]
        row_weights = np.ones(len(rows)) if weights is None else weights[chunk]
        totals = np.zeros((2, X.shape[1]))
        for block in iter_chunks(*rows.shape):
            centred = rows[block] - origin
            totals[0] += row_weights[block] @ centred
            totals[1] += row_weights[block] @ np.square(centred, out=centred)
        return totals

    parts = map_in_threads(sum_chunk, iter_chunks(len(X), X.shape[1], THREAD_CELLS))
    mean_offset, squares = np.sum(parts, axis=0) / compute_total_weight(X, weights)
    return origin + mean_offset, np.maximum(squares - mean_offset**2, 0)


def _compute_sparse_moments(X: SparseMatrix, weights: Vector | None) -> tuple[Vector, Vector]:
    """Return the column means and variances, ignoring NaN."""
    row_weights = np.ones(len(X)) if weights is None else weights
    values, total_weight = X.data, row_weights.sum()

    def sum_columns(entries: np.ndarray) -> Vector:
        return row_weights @ replace_values(X, entries)

    sizes = np.full(X.shape[1], total_weight)
    if has_nan(values):
        sizes = (sizes - sum_columns(np.isnan(values))).clip(min=np.finfo(float).tiny)
    mean = sum_columns(np.nan_to_num(values) if has_nan(values) else values) / sizes
    zero_weights = total_weight - sum_columns(np.ones(len(values)))
    zero_weights[zero_weights < 1e-12 * total_weight] = 0
    squares = np.fmax(np.square(values - mean[X.indices]), 0)
    return mean, (sum_columns(squares) + zero_weights * mean**2) / sizes


def compute_mean_and_covariance(
    X: Matrix, weights: Vector | None = None, dtype: DTypeLike = np.float64
) -> tuple[Vector, Matrix]:
    """Return the column means and the covariance (divided by n - 1), in one pass without a copy.

    Each block's products are computed in `dtype`, and accumulated in float64.
    """
    n, n_features = compute_total_weight(X, weights), X.shape[1]
    if is_sparse(X):
        return _compute_sparse_covariance(X, weights)
    origin, is_centred = _estimate_origin(X, weights)
    origin = origin.astype(dtype)

    def compute_scatter(chunk: slice) -> tuple[Vector, Matrix]:
        sums, scatter = np.zeros(n_features), np.zeros((n_features, n_features))
        for rows in iter_chunks(len(X[chunk]), n_features, cells=max(2**17, n_features * 2048)):
            block = np.asarray(X[chunk][rows], dtype) if is_centred else X[chunk][rows] - origin
            sqrt_weights = np.ones(len(block), dtype)
            if weights is not None:
                sqrt_weights = np.sqrt(weights[chunk][rows]).astype(dtype)
                block = block * sqrt_weights[:, None]
            scatter += block.T @ block
            sums += sqrt_weights @ block
        return sums, scatter

    # Chunks are large enough that each scatter matrix is small relative to its rows.
    parts = map_in_threads(
        compute_scatter, iter_chunks(len(X), n_features, max(THREAD_CELLS, 8 * n_features**2))
    )
    sums, scatter = (reduce(np.add, totals) for totals in zip(*parts, strict=True))
    scatter -= np.outer(sums / n, sums)
    np.fill_diagonal(scatter, scatter.diagonal().clip(min=0))
    return (0 if is_centred else origin) + sums / n, scatter / (n - 1)


def _compute_sparse_covariance(X: SparseMatrix, weights: Vector | None) -> tuple[Vector, Matrix]:
    n, mean = compute_total_weight(X, weights), _compute_sparse_moments(X, weights)[0]
    weighted = X if weights is None else replace_values(X, X.data * repeat_by_row(X, weights))
    return mean, ((X.T @ weighted).toarray() - n * np.outer(mean, mean)) / (n - 1)


def _estimate_origin(X: Matrix, weights: Vector | None) -> tuple[Vector, bool]:
    """Return a shift near the mean that avoids cancellation, and whether zero would also do so."""
    if weights is not None:
        sums = [weights[rows] @ X[rows] for rows in iter_chunks(*X.shape)]
        return np.sum(sums, axis=0) / weights.sum(), False
    sample = X[:: max(1, len(X) // 256)]
    mean = sample.mean(axis=0, dtype=float)
    return mean, bool((np.abs(mean) <= np.abs(sample[:256] - mean).mean(axis=0)).all())


@dataclass
class Moments:
    """Sufficient statistics that are additive over chunks of rows.

    In `counts`, `sums` and `squares`, entry `[j, k]` is for feature j minus its `origin`, over the
    rows in which feature k is also present. Without missing values or `pairwise`, they have one
    column.
    """

    origin: Vector
    """A shift near the mean, which avoids cancellation in the sums."""
    counts: Matrix
    sums: Matrix
    squares: Matrix
    products: Matrix | None
    min_max: Matrix
    """Shape `(2, n_features)`: the minima and the maxima."""
    has_missing: bool

    @classmethod
    def from_rows(
        cls, X: Matrix, weights: Vector | None, origin: Vector, pairwise: bool
    ) -> "Moments":
        centred, min_max = _subtract_row(X, origin), compute_min_max(X)
        if weights is None and pairwise and not np.isnan(totals := np.ones(len(X)) @ centred).any():
            scatter = centred.T @ centred
            columns = np.full(len(origin), float(len(X))), totals, scatter.diagonal().copy()
            counts, sums, squares = (column[:, None] for column in columns)
            return cls(origin, counts, sums, squares, scatter, min_max, has_missing=False)
        row_weights = np.ones((len(X), 1)) if weights is None else weights[:, None]
        counts = np.full((len(origin), 1), row_weights.sum())
        if has_missing := has_nan(X):
            present = 1.0 - np.isnan(X)
            centred[present == 0] = 0
            row_weights = row_weights * present if pairwise else row_weights
            counts = present.T @ row_weights
        sums, products = centred.T @ row_weights, None
        if pairwise:
            weighted_rows = centred if weights is None else centred * np.sqrt(weights)[:, None]
            products = weighted_rows.T @ weighted_rows
        squares = np.square(centred, out=centred).T @ row_weights
        return cls(origin, counts, sums, squares, products, min_max, has_missing)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.origin,
            self.counts + other.counts,
            self.sums + other.sums,
            self.squares + other.squares,
            None
            if self.products is None or other.products is None
            else self.products + other.products,
            compute_min_max(np.vstack([self.min_max, other.min_max])),
            self.has_missing or other.has_missing,
        )

    def standardize(self, center: Vector, scale: Vector) -> "Moments":
        """Return the moments of `(x - center) / scale`."""
        column_scale = scale[:, None]
        return Moments(
            (self.origin - center) / scale,
            self.counts,
            self.sums / column_scale,
            self.squares / column_scale**2,
            None if self.products is None else self.products / column_scale / scale,
            (self.min_max - center) / scale,
            self.has_missing,
        )

    def scale_weights(self, factor: float) -> "Moments":
        """Return the moments with every weight multiplied by `factor`."""
        parts = {name: getattr(self, name) for name in ("counts", "sums", "squares", "products")}
        return replace(self, **{name: x * factor for name, x in parts.items() if x is not None})

    def compute_mean_and_variance(self) -> tuple[Vector, Vector]:
        shape = len(self.origin), len(self.origin)
        n, sums, squares = (
            np.broadcast_to(part, shape).diagonal()
            for part in (self.counts, self.sums, self.squares)
        )
        return self.origin + sums / n, np.maximum(squares / n - (sums / n) ** 2, 0)

    def is_accurate(self) -> bool:
        """Return whether `origin` is close enough to the mean to lose at most three digits."""
        mean, variance = self.compute_mean_and_variance()
        return bool(((mean - self.origin) ** 2 <= 1e3 * variance).all())

    def compute_covariance_and_correlation(self) -> tuple[Matrix, Matrix]:
        """Return both from pairwise-complete rows. A constant feature's correlation is NaN."""
        assert self.products is not None
        with np.errstate(all="ignore"):
            scatter = self.products - self.sums * self.sums.T / self.counts
            sums_of_squares = self.squares - self.sums**2 / self.counts
            sums_of_squares = np.sqrt(
                np.where(sums_of_squares > 1e-12 * self.squares, sums_of_squares, np.nan)
            )
            return scatter / (self.counts - 1), scatter / sums_of_squares / sums_of_squares.T


def _subtract_row(X: Matrix, row: Vector) -> Matrix:
    """Return `X - row`. numpy broadcasts short rows slowly, so reshape many rows into one."""
    n_joined = max(1, min(len(X), 1024 // len(row)))
    n_reshaped, result = len(X) - len(X) % n_joined, np.empty(X.shape, np.result_type(X, row))
    shape = -1, n_joined * len(row)
    np.subtract(
        X[:n_reshaped].reshape(shape), np.tile(row, n_joined), result[:n_reshaped].reshape(shape)
    )
    np.subtract(X[n_reshaped:], row, result[n_reshaped:])
    return result


def compute_min_max(X: Matrix) -> Matrix:
    """Return the column minima and maxima, of shape `(2, n_features)`, ignoring NaN."""
    if is_sparse(X):
        rows: SparseMatrix = X
        return np.array([rows.nanmin(axis=0).toarray(), rows.nanmax(axis=0).toarray()])
    # numpy reduces short rows slowly, so reshape many rows into one.
    n_joined = max(1, 1024 // X.shape[1])
    if (n_reshaped := len(X) - len(X) % n_joined) > 2 * n_joined:
        reshaped = X[:n_reshaped].reshape(-1, n_joined * X.shape[1])
        extremes = np.array([np.fmin.reduce(reshaped), np.fmax.reduce(reshaped)]).reshape(
            -1, X.shape[1]
        )
        X = np.vstack([extremes, X[n_reshaped:]])
    return np.array([np.fmin.reduce(X), np.fmax.reduce(X)])


def is_constant(mean: Vector, variance: Vector) -> np.ndarray:
    """Return a mask of the columns whose standard deviation is within rounding error of 0."""
    return np.sqrt(variance) <= 4 * np.finfo(float).eps * np.abs(mean)


def pool_vector_variances(variances: Vector, vectors: Spans) -> Vector:
    """Average the variances within each vector, so that a constant dimension is not amplified."""
    variances = variances.copy()
    for span in vectors:
        variances[span] = variances[span].mean()
    return variances


def compute_quantiles(
    values: Vector, probabilities: list[float], weights: Vector | None = None
) -> Vector:
    """Return weighted quantiles with linear interpolation, numpy's default method."""
    if weights is None:
        return np.quantile(values, probabilities)
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order])
    ranks = np.asarray(probabilities) * max(cumulative_weights[-1] - 1, 0)
    below, above = (
        values[
            order[np.searchsorted(cumulative_weights, rank, side="right").clip(max=len(values) - 1)]
        ]
        for rank in (np.floor(ranks), np.ceil(ranks))
    )
    return below + (above - below) * (ranks - np.floor(ranks))


def count_ranks(values: Vector, knots: Vector, weights: Vector | None = None) -> Matrix:
    """Return shape `(n_knots, 3)`: the weight below each knot, at or below it, and not missing."""
    if weights is None:
        sorted_values, below = np.sort(values), np.arange(len(values) + 1.0)
    else:
        order = np.argsort(values)
        sorted_values, below = values[order], np.append(0, np.cumsum(weights[order]))
    positions = sorted_values.searchsorted(knots), sorted_values.searchsorted(knots, "right")
    return below[
        np.column_stack([*positions, np.full(len(knots), sorted_values.searchsorted(np.nan))])
    ]


def interpolate_quantiles(knots: Vector, rank_counts: Matrix, probabilities: list[float]) -> Vector:
    """Return quantiles from `count_ranks`, assuming uniform values between adjacent `knots`."""
    below, at_or_below, size = rank_counts.T
    positions = np.column_stack([below, np.maximum(at_or_below - 1, below)]).ravel()
    return np.interp(np.asarray(probabilities) * (size[0] - 1), positions, knots.repeat(2))
