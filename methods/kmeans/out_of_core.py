"""Out-of-core Lloyd iterations over all rows of a source, from centres fitted on its sample."""

from functools import partial
from typing import Any

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.profiles import Profiler, Profiles
from methods.framework.training_data import Batch
from methods.kmeans.partition import BoundedPartition
from methods.kmeans.search import Clustering, compute_tolerance
from methods.numerics.arrays import Integers, Matrix, Vector, order_by_size
from methods.numerics.nearest_center import CompiledNearestCenterSearch, estimate_median
from methods.numerics.weighted_rows import WeightedRows

MAX_PASSES = 10
"""Separated clusters need two passes. Unclustered data would need hundreds, for little gain."""
MAX_TOLERANCE = 1e-3
"""Centres from a sample are farther from the optimum than those from a search on all rows."""


def run_lloyd_on_source(
    initial: Clustering, update_centers: bool, profiler: Profiler | None, fit_input: FitInput
) -> tuple[Clustering, Integers, Profiles]:
    """Return the clustering, the row count of each cluster, and the profiles if `profiler` is set.

    The clustering's labels are those of the sample. Without `update_centers`, the centres are fixed
    and only the statistics are computed.
    """
    data, centers = fit_input.data, initial.centers
    origin = estimate_median(data.sample.X)

    def compute_means(cluster_sums: Matrix) -> Matrix:
        return cluster_sums[:, :-1] / cluster_sums[:, -1:] + origin

    next_centers = centers
    if update_centers:  # The first pass is never the last, so it needs no profiles.
        next_centers = compute_means(
            data.aggregate(partial(_compute_batch_statistics, centers, origin, None))[0]
        )
    for _ in range(MAX_PASSES - 1):
        statistics = data.aggregate(
            partial(_compute_batch_statistics, next_centers, origin, profiler)
        )
        if not statistics[1].all():
            # A cluster became empty, so revert to the previous centres.
            next_centers, update_centers = centers, False
            statistics = data.aggregate(
                partial(_compute_batch_statistics, next_centers, origin, profiler)
            )
        centers, (cluster_sums, counts, inertias, profile_sums) = next_centers, statistics
        next_centers, sizes = compute_means(cluster_sums), cluster_sums[:, -1]
        gain = sizes @ np.square(next_centers - centers).sum(axis=1)
        if (
            not update_centers
            or gain <= min(compute_tolerance(centers), MAX_TOLERANCE) * inertias.sum()
        ):
            break
    labels = CompiledNearestCenterSearch(centers, origin).query(data.sample.X).labels
    order = order_by_size(sizes.round(6), centers)
    profiles = profiler.build_profiles(profile_sums, fit_input) if profiler else []
    clustering = Clustering(centers, labels, sizes, inertias, initial.n_init).reorder(order)
    return clustering, counts[order], profiles and [profiles[index] for index in order]


def _compute_batch_statistics(
    centers: Matrix, origin: Vector, profiler: Profiler | None, batch: Batch
) -> tuple[Any, ...]:
    """Return each cluster's sums, row count, inertia and profile sums within `batch`."""
    partition = BoundedPartition(
        rows := WeightedRows.from_matrix(batch.X, batch.weights), centers, origin
    )
    labels, k = partition.labels, len(centers)
    inertias = np.bincount(labels, rows.weights * partition.squared_distances, k)
    profile_sums = profiler and profiler.compute_sums(labels, batch)
    return partition.cluster_sums, np.bincount(labels, minlength=k), inertias, profile_sums
