"""Deduplication, sampling and coresets. A row of weight w counts as w repeated rows."""

from typing import NamedTuple

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from schemas.errors import InvalidInputError


class WeightedRows(NamedTuple):
    """Rows `X` of shape `(n_rows, n_features)`, and their `weights` of shape `(n_rows,)`."""

    X: Matrix
    weights: Vector

    @classmethod
    def from_matrix(cls, X: Matrix, weights: Vector | None = None) -> "WeightedRows":
        """Pair `X` with `weights`, which default to 1."""
        return cls(X, np.ones(len(X)) if weights is None else weights)


def merge_duplicate_rows(rows: WeightedRows) -> tuple[WeightedRows, Integers]:
    """Return the distinct rows with summed weights, and each input row's index among them.

    The order of the result is independent of the input order.
    """
    X = np.ascontiguousarray(rows.X + 0.0, float)  # -0.0 becomes 0.0
    # `np.unique` would copy the rows several times as byte strings, which is slow for wide rows.
    byte_order = X.view(f"V{X[0].nbytes}").ravel().argsort(kind="stable")
    X, inverse_indices = X.take(byte_order, axis=0), np.empty(len(X), np.int64)
    bits = X.view(np.int64)
    is_first = np.append(True, (bits[1:] != bits[:-1]).any(axis=1))
    X = X if is_first.all() else X[is_first]
    order = np.argsort(X @ np.sin(np.arange(1, X.shape[1] + 1)))
    inverse_indices[byte_order] = np.argsort(order)[is_first.cumsum() - 1]
    return WeightedRows(
        X.take(order, axis=0), np.bincount(inverse_indices, rows.weights).astype(float)
    ), inverse_indices


def count_distinct_rows(X: Matrix, max_count: int) -> int:
    """Return the number of distinct rows, stopping early at `max_count`."""
    distinct_rows = X[:0]
    n_features = X.shape[1]
    # The first few rows nearly always reach the limit.
    for chunk in (
        slice(4 * max_count),
        *iter_chunks(len(X), n_features, cells=max(2**16, max_count * n_features)),
    ):
        combined = np.vstack([distinct_rows, X[chunk]])
        distinct_rows = merge_duplicate_rows(WeightedRows.from_matrix(combined))[0].X
        if len(distinct_rows) >= max_count:
            return max_count
    return len(distinct_rows)


def check_enough_distinct(n_clusters: int, n_distinct: int) -> None:
    if n_distinct < n_clusters:
        raise InvalidInputError(
            f"n_clusters is {n_clusters:,}, but the table has only {n_distinct:,} distinct rows. "
            f"Set n_clusters to at most {n_distinct:,}."
        )


def sample_by_weight(weights: Vector, count: int, rng: np.random.Generator) -> Integers:
    """Return `count` row indices in proportion to `weights`, by stratified sampling."""
    cumulative = np.cumsum(weights)
    thresholds = (np.arange(count) + rng.random(count)) * (cumulative[-1] / count)
    return np.searchsorted(cumulative, thresholds).clip(max=len(cumulative) - 1)


def sample_coreset_indices(
    weights: Vector, squared_distances: Vector, count: int, rng: np.random.Generator
) -> tuple[Integers, Vector]:
    """Return the indices and weights of a lightweight coreset (Bachem, Lucic and Krause, 2018).

    Its inertia estimates the table's. Half of the probability is proportional to each row's squared
    distance to a centre, so it includes the outliers that a uniform sample misses.
    """
    mean_squared_distance = weights @ squared_distances / weights.sum() or 1.0
    sensitivities = squared_distances + mean_squared_distance
    sensitivities *= weights
    indices = sample_by_weight(sensitivities, count, rng)
    return indices, sensitivities.sum() / count / (
        squared_distances[indices] + mean_squared_distance
    )


def build_coreset(
    rows: WeightedRows, squared_distances: Vector, count: int, rng: np.random.Generator
) -> WeightedRows:
    """Return a lightweight coreset of `count` sampled rows, with duplicates merged."""
    indices, weights = sample_coreset_indices(rows.weights, squared_distances, count, rng)
    return merge_duplicate_rows(WeightedRows(rows.X[indices], weights))[0]
