"""Weighted silhouette coefficients (Rousseeuw, 1987), for several sets of centres at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.euclidean import compute_squared_distances
from methods.numerics.nearest_center import find_nearest_centers
from methods.numerics.weighted_rows import WeightedRows, sample_by_weight

# The cost is quadratic in the rows, so a longer table is sampled.
MAX_EXACT_ROWS = 3_000
SAMPLE_ROWS = 2_000
# With fewer sampled rows per cluster, another cluster's rows are close by chance, which biases the
# silhouette downwards.
MIN_SAMPLE_ROWS_PER_CLUSTER = 4
# Up to this many clusters in all solutions, a dense matrix product is faster than a sparse one.
MAX_DENSE_CLUSTERS = 24


@dataclass
class Silhouette:
    mean: float | None
    """None if fewer than two clusters have rows."""
    per_cluster: list[float | None]
    """None for a cluster that has no rows."""
    per_row: Vector = field(default_factory=lambda: np.zeros(1))
    """Shape `(n_rows,)`; a single 0 if `mean` is None."""


def sample_silhouette_rows(rows: WeightedRows, random_state: int) -> WeightedRows:
    """Return `rows` itself, or a weighted sample if it has more than `MAX_EXACT_ROWS` rows."""
    if len(rows.X) <= MAX_EXACT_ROWS:
        return rows
    indices = sample_by_weight(rows.weights, SAMPLE_ROWS, np.random.default_rng(random_state))
    return WeightedRows.from_matrix(rows.X[indices].astype(float))


def compute_silhouettes(rows: WeightedRows, solutions: Sequence[Matrix]) -> list[Silhouette]:
    """Return, for each set of centres, the mean of (b - a) / max(a, b), in one pass over the pairs.

    a is a row's mean distance to the rest of its cluster, and b to the nearest other cluster.
    """
    X, weights = rows.X.astype(float, copy=False), rows.weights
    labels = np.column_stack([find_nearest_centers(X, centers).labels for centers in solutions])
    ends = np.cumsum([len(centers) for centers in solutions])
    cluster_indices = labels + np.append(0, ends[:-1])
    memberships, inverse_indices = _build_memberships(cluster_indices, weights, ends[-1])
    distance_sums = np.zeros(memberships.shape)

    def sum_chunk_distances(chunk: slice) -> tuple[slice, Matrix, Matrix]:
        """Compute each pair's distance once, and add it to the sums of both rows."""
        distances = compute_squared_distances(X[chunk.start :], X[chunk])
        np.sqrt(distances, out=distances)
        later_distances = distances[chunk.stop - chunk.start :].T
        return (
            chunk,
            memberships[:, chunk.start :] @ distances,
            memberships[:, chunk] @ later_distances,
        )

    for chunk, chunk_sums, later_sums in map_in_threads(
        sum_chunk_distances, iter_chunks(len(X), len(X), cells=2**18)
    ):
        distance_sums[:, chunk] += chunk_sums
        distance_sums[:, chunk.stop :] += later_sums
    parts = zip(np.split(distance_sums[inverse_indices], ends[:-1]), labels.T, strict=True)
    return [_average_silhouettes(sums, solution_labels, weights) for sums, solution_labels in parts]


def _build_memberships(
    cluster_indices: Integers, weights: Vector, n_clusters: int
) -> tuple[Any, Integers]:
    """Return the weights by distinct cluster and row, and each cluster's index among them."""
    from scipy.sparse import csc_array

    n_rows, n_solutions = cluster_indices.shape
    if n_clusters <= MAX_DENSE_CLUSTERS:
        dense = np.zeros((n_clusters, n_rows))
        dense[cluster_indices.T, np.arange(n_rows)] = weights
        return dense, np.arange(n_clusters)
    offsets = np.arange(0, cluster_indices.size + 1, n_solutions)
    entries = weights.repeat(n_solutions), cluster_indices.ravel(), offsets
    memberships = csc_array(entries, (n_clusters, n_rows))
    # The solutions have many clusters in common. Deduplicate them by a random projection.
    fingerprints = memberships @ np.random.default_rng(0).random(n_rows)
    _, unique_indices, inverse_indices = np.unique(
        fingerprints, return_index=True, return_inverse=True
    )
    return memberships[unique_indices], inverse_indices


def _average_silhouettes(distance_sums: Matrix, labels: Integers, weights: Vector) -> Silhouette:
    """`distance_sums[c, i]` is the weighted sum of distances from row `i` to cluster `c`'s rows."""
    sizes = np.bincount(labels, weights, len(distance_sums))
    if np.count_nonzero(sizes) < 2:
        return Silhouette(None, [None] * len(sizes))
    # An integer weight is a frequency, so a row's duplicates count among its neighbours.
    other_weights = sizes[labels] - (1 if (weights == weights.round()).all() else weights)
    assigned = labels, np.arange(len(labels))
    with np.errstate(divide="ignore", invalid="ignore"):
        a, mean_distances = distance_sums[assigned] / other_weights, distance_sums / sizes[:, None]
        mean_distances[assigned] = np.nan  # Excluded from b, like an empty cluster.
        b = np.fmin.reduce(mean_distances)
        silhouettes = np.where(other_weights > 0, (b - a) / np.maximum(a, b), 0)
    totals = np.bincount(labels, weights * silhouettes, len(distance_sums))
    per_cluster = [
        float(total / size) if size else None for total, size in zip(totals, sizes, strict=True)
    ]
    return Silhouette(float(totals.sum() / sizes.sum()), per_cluster, silhouettes)
