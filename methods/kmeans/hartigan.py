"""Tiered kernels of k-means on a small table: greedy k-means++, and Hartigan's method.

`columns` is the table, as `to_columns` returns it. Centres have the same features, one per row.
"""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.tiered import TieredKernels, add_at, add_in_order, iter_vectorized, select

# As scikit-learn's `max_iter`.
MAX_ITERATIONS = 300
# Inertias that differ by less than this fraction differ only by rounding.
ROUNDING_TOLERANCE = 1e-10
# The features that `_fill_distances` processes at once.
FEATURE_BLOCK = 4

KERNELS = TieredKernels()


def to_columns(X: Matrix) -> Matrix:
    """Return `X.T` as contiguous float64, padded with zeros to a multiple of `FEATURE_BLOCK`."""
    columns = np.zeros((X.shape[1] + -X.shape[1] % FEATURE_BLOCK, len(X)))
    columns[: X.shape[1]] = X.T
    return columns


@KERNELS.register
def seed_centers(columns: Matrix, weights: Vector, uniforms: Matrix) -> Matrix:
    """Return centres by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    `uniforms` are random numbers in [0, 1), of shape `(k, n_candidates)`. The first centre has
    only one candidate, the last.
    """
    centers, nearest = np.empty((len(uniforms), len(columns))), np.empty((1, len(weights)))
    for i in iter_vectorized(len(weights)):
        nearest[0, i] = 1  # The first centre is sampled by weight alone.
    first = _sample_rows(columns, weights, nearest[0], uniforms[0, -1:])
    _fill_distances(columns, first, nearest)
    for c in range(len(centers)):
        center = select_center(columns, weights, nearest[0], uniforms[c])[0] if c else first[0]
        for j in iter_vectorized(len(columns)):
            centers[c, j] = center[j]
    return centers


@KERNELS.register
def select_center(
    columns: Matrix, weights: Vector, nearest: Vector, uniforms: Vector
) -> tuple[Vector, float]:
    """Return the best new centre among `len(uniforms)` sampled rows, and the inertia with it.

    `nearest` is each row's squared distance to the existing centres, and is updated in place.
    """
    candidates = _sample_rows(columns, weights, nearest, uniforms)
    distances = np.empty((len(candidates), len(weights)))
    _fill_distances(columns, candidates, distances)
    best, best_inertia = 0, np.inf
    for c in range(len(candidates)):
        inertia = 0.0
        for i in iter_vectorized(len(weights)):
            distance = select(distances[c, i] < nearest[i], distances[c, i], nearest[i])
            inertia = add_in_order(inertia, weights[i] * distance)
        if inertia < (1 - ROUNDING_TOLERANCE) * best_inertia:
            best, best_inertia = c, inertia
    for i in iter_vectorized(len(weights)):
        nearest[i] = select(distances[best, i] < nearest[i], distances[best, i], nearest[i])
    return candidates[best], best_inertia


@KERNELS.register
def run_hartigan(
    columns: Matrix, weights: Vector, seeds: Matrix, tolerance: float, max_transfers: int
) -> tuple[Matrix, Integers, float]:
    """Return the centres, labels and inertia of a local optimum (Hartigan and Wong, 1979).

    A row of weight w at distance d saves w d² n / (n - w) by leaving a cluster of size n, and costs
    w d² n / (n + w) by joining one. Lloyd's d² stops at worse optima than this, and R's `kmeans`.
    All rows that gain move at once, until that lowers the inertia by less than the fraction
    `tolerance`. Then up to `max_transfers` rows move one at a time, which cannot overshoot.
    """
    (n_features, n_rows), k = columns.shape, len(seeds)
    centers, distances = seeds.copy(), np.empty((k, n_rows))
    savings, costs = np.empty(n_rows), np.empty(n_rows)
    labels, targets = np.zeros(n_rows, np.int64), np.zeros(n_rows, np.int64)
    rows, sums = np.arange(n_rows), np.zeros((n_features + 1, k))
    sizes, min_size = sums[n_features], weights[weights.argmin()] / 2

    _fill_distances(columns, centers, distances)
    for c in range(k):
        for i in iter_vectorized(n_rows):
            is_nearer = distances[c, i] < distances[0, i]
            labels[i] = select(is_nearer, c, labels[i])
            distances[0, i] = select(is_nearer, distances[c, i], distances[0, i])
    _add_rows(columns, weights, rows, labels, 1.0, sums)

    inertia, is_stalled = np.inf, False
    for iteration in range(MAX_ITERATIONS + 1):
        has_empty_cluster = False
        for c in range(k):
            if sizes[c] < min_size:
                has_empty_cluster = True
                for j in iter_vectorized(n_features + 1):
                    sums[j, c] = 0  # Clear the rounding residue.
            else:
                for j in iter_vectorized(n_features):
                    centers[c, j] = sums[j, c] / sizes[c]
        _fill_distances(columns, centers, distances)
        previous_inertia, inertia = inertia, 0.0
        for i in iter_vectorized(n_rows):
            distance, size = distances[labels[i], rows[i]], sizes[labels[i]]
            inertia = add_in_order(inertia, weights[i] * distance)
            remaining = size - weights[i]
            saving = distance * size / select(remaining > min_size, remaining, np.inf)
            savings[i] = costs[i] = (1 - ROUNDING_TOLERANCE) * saving
            targets[i] = labels[i]
        if not has_empty_cluster and (is_stalled or inertia >= (1 - tolerance) * previous_inertia):
            is_stalled, max_transfers = True, max_transfers - 1
        if max_transfers < 0 or iteration == MAX_ITERATIONS:
            break

        for c in range(k):
            size = sizes[c]
            for i in iter_vectorized(n_rows):
                cost = distances[c, i] * size / (size + weights[i])
                is_cheaper = (cost < costs[i]) & (labels[i] != c)
                targets[i] = select(is_cheaper, c, targets[i])
                costs[i] = select(is_cheaper, cost, costs[i])
        moved = (targets != labels).nonzero()[0]
        if len(moved) == 0:
            break
        if is_stalled or has_empty_cluster:  # Every row would join an empty cluster, at no cost.
            for i in iter_vectorized(n_rows):
                costs[i] = weights[i] * (costs[i] - savings[i])
            best = costs.argmin()
            moved = rows[best : best + 1]
        _add_rows(columns, weights, moved, labels, -1.0, sums)
        _add_rows(columns, weights, moved, targets, 1.0, sums)
        for m in iter_vectorized(len(moved)):
            labels[moved[m]] = targets[moved[m]]
    return centers, labels, inertia


@KERNELS.register
def _sample_rows(columns: Matrix, weights: Vector, factors: Vector, uniforms: Vector) -> Matrix:
    """Return one row per stratum of `weights * factors`, as `sample_by_weight` samples them."""
    cumulative = (weights * factors).cumsum()
    sample = np.empty((len(uniforms), len(columns)))
    for s in range(len(uniforms)):
        threshold = (s + uniforms[s]) * (cumulative[-1] / len(uniforms))
        low, high = 0, len(weights) - 1
        while low < high:  # np.searchsorted takes numba a second to compile.
            middle = (low + high) // 2
            low, high = (middle + 1, high) if cumulative[middle] < threshold else (low, middle)
        for j in iter_vectorized(len(columns)):
            sample[s, j] = columns[j, low]
    return sample


@KERNELS.register
def _fill_distances(columns: Matrix, centers: Matrix, distances: Matrix) -> None:
    """Set `distances[c, i]` to the squared distance from row `i` to `centers[c]`."""
    for j in range(0, len(columns), FEATURE_BLOCK):
        for c in range(len(centers)):
            c0, c1, c2, c3 = centers[c, j], centers[c, j + 1], centers[c, j + 2], centers[c, j + 3]
            for i in iter_vectorized(columns.shape[1]):
                d0, d1 = columns[j, i] - c0, columns[j + 1, i] - c1
                d2, d3 = columns[j + 2, i] - c2, columns[j + 3, i] - c3
                total = (d0 * d0 + d1 * d1) + (d2 * d2 + d3 * d3)
                distances[c, i] = distances[c, i] + total if j else total


@KERNELS.register
def _add_rows(
    columns: Matrix, weights: Vector, rows: Integers, labels: Integers, sign: float, sums: Matrix
) -> None:
    """Add `sign * weight * row` to each row's column of `sums`, and `sign * weight` to its end."""
    for r in iter_vectorized(len(rows)):
        row = rows[r]
        label, weight = labels[row], sign * weights[row]
        for j in range(len(columns)):
            add_at(sums, j, label, weight * columns[j, row])
        add_at(sums, len(columns), label, weight)
