"""The warm start of a refit, for k-means and the mixtures.

The previous model's partition of the new rows initialises one local search. Its result is kept
unless the fresh fit, which ignores the previous model, is clearly better.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from methods.kmeans.search import Clustering, find_clusters, refine_centers
from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.nearest_center import compute_assigned_squared_distances
from methods.numerics.weighted_rows import WeightedRows, count_distinct_rows

MIN_Z_SCORE = 3.0
"""A fresh fit is the best of many starts on these rows, so it often reaches 2 by chance. A higher
value would miss new clusters: one of m rows scores at most about sqrt(m).
"""
MAX_EVIDENCE_ROWS = 4_000
"""The test counts at most this many rows. With more, any two local optima differ significantly."""
MAX_GROWTH_FACTOR = 2
"""With more new clusters per previous one, few previous clusters could remain whole."""


class InitialPartition(NamedTuple):
    labels: Integers
    """Shape `(n_rows,)`; -1 for a row that is in no cluster."""
    n_clusters: int


def is_clearly_better(gains: Vector, weights: Vector) -> bool:
    """Return whether the mean of the rows' `gains` is significantly positive (a paired z-test)."""
    mean = np.average(gains, weights=weights)
    variance = np.average(np.square(gains - mean), weights=weights)
    return bool(mean > MIN_Z_SCORE * np.sqrt(variance / min(weights.sum(), MAX_EVIDENCE_ROWS)))


def list_initial_partitions(
    labels: Integers, rows: WeightedRows, fresh_count: int, allowed_counts: range = range(0)
) -> list[InitialPartition]:
    """Return the warm starts in order of preference, from the previous model's `labels` of `rows`.

    The previous number of non-empty clusters comes first, if it is in `allowed_counts`.
    The last start has the fresh fit's `fresh_count` clusters.
    """
    labels, is_labelled = labels.copy(), labels >= 0
    clusters, labels[is_labelled] = np.unique(labels[is_labelled], return_inverse=True)
    previous_count = len(clusters)
    counts = [fresh_count] if fresh_count <= MAX_GROWTH_FACTOR * previous_count else []
    if previous_count in allowed_counts and previous_count != fresh_count:
        counts.insert(0, previous_count)
    partitions = []
    for count in counts:
        resized = labels.copy()
        if count != previous_count:
            labelled = WeightedRows(rows.X[is_labelled], rows.weights[is_labelled])
            resize = _merge_clusters if count < previous_count else _split_clusters
            resized[is_labelled] = resize(labelled, labels[is_labelled], count)
        if resized.max() + 1 == count and count_distinct_rows(rows.X, max_count=count) == count:
            partitions.append(InitialPartition(resized, count))
    return partitions


def select_warm_clustering(
    fresh: Clustering, rows: WeightedRows, previous_labels: Integers
) -> Clustering:
    """Return k-means from the previous partition, unless `fresh` has a clearly lower inertia."""
    for warm in iter_warm_clusterings(previous_labels, rows, len(fresh.centers)):
        warm_losses, fresh_losses = (
            compute_assigned_squared_distances(rows.X, fit.centers, fit.labels)
            for fit in (warm, fresh)
        )
        if not is_clearly_better(warm_losses - fresh_losses, rows.weights):
            return replace(warm, n_init=fresh.n_init)
    return fresh


def iter_warm_clusterings(
    labels: Integers, rows: WeightedRows, fresh_count: int, allowed_counts: range = range(0)
) -> Iterator[Clustering]:
    """Yield the result of Lloyd's algorithm from each of `list_initial_partitions`."""
    for partition in list_initial_partitions(labels, rows, fresh_count, allowed_counts):
        yield refine_centers(rows, _compute_cluster_means(rows, partition.labels))


def _compute_cluster_means(rows: WeightedRows, labels: Integers) -> Matrix:
    """Return the weighted mean of each cluster from 0 to `labels.max()`. None may be empty."""
    from scipy.sparse import csr_array

    indices = np.flatnonzero(labels >= 0)
    memberships = csr_array((rows.weights[indices], (labels[indices], np.arange(len(indices)))))
    return memberships @ rows.X[indices] / memberships.sum(axis=1)[:, None]


def _merge_clusters(rows: WeightedRows, labels: Integers, count: int) -> Integers:
    """Return labels of at most `count` clusters, from k-means on the clusters' means."""
    means, sizes = (
        _compute_cluster_means(rows, labels),
        np.bincount(labels, rows.weights).astype(float),
    )
    return find_clusters(means, count_distinct_rows(means, max_count=count), sizes).labels[labels]


def _split_clusters(rows: WeightedRows, labels: Integers, count: int) -> Integers:
    """Return labels of at most `count` clusters, by the bisections that lower the inertia most."""

    def bisect_cluster(label: int) -> tuple[float, Integers]:
        """Return the inertia gain, and the indices of the rows in the smaller part."""
        indices = np.flatnonzero(labels == label)
        if count_distinct_rows(X := rows.X[indices], max_count=2) < 2:
            return 0.0, indices
        parts = find_clusters(X, 2, rows.weights[indices], n_init=1)
        squared_distance = np.square(parts.centers[0] - parts.centers[1]).sum()
        return squared_distance / (1 / parts.sizes).sum(), indices[parts.labels == 1]

    labels = labels.copy()
    bisections = {label: bisect_cluster(label) for label in range(labels.max() + 1)}
    for new_label in range(len(bisections), count):
        parent = max(bisections, key=lambda label: bisections[label][0])
        gain, indices = bisections[parent]
        if not gain:
            break
        labels[indices] = new_label
        bisections |= {label: bisect_cluster(label) for label in (parent, new_label)}
    return labels
