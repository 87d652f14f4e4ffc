"""Mini-batch k-means (Sculley, 2010): initial centres for a large table.

The number of centres grows by splitting. Each round then adds extra centres and removes those of
lowest utility (breathing k-means; Fritzke, 2020), which escapes the local optima of Lloyd's
algorithm.
"""

import math
from collections.abc import Callable

import numpy as np

from methods.kmeans.seeding import seed_kmeans_plusplus, select_centers_to_remove
from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.nearest_center import (
    CompiledNearestCenterSearch,
    compute_assigned_squared_distances,
    count_assignment_operations,
    estimate_median,
)
from methods.numerics.weighted_rows import (
    WeightedRows,
    build_coreset,
    sample_by_weight,
    sample_coreset_indices,
)

# The constants were tuned on sentence embeddings, and on separated, unequal and skewed clusters.
MIN_BATCH_ROWS, BATCH_ROWS_PER_CLUSTER = 2048, 4
# Centres are added and removed between rounds. The rounds make one epoch, or more if that fits in
# OPERATION_BUDGET.
STEPS_PER_ROUND, MIN_ROUNDS, MAX_ROUNDS = 3, 7, 24
OPERATION_BUDGET, MAX_EPOCHS = 10**9, 10
# The extra centres in the first round, as a fraction of k; and the fraction of the rounds, at the
# end, that have none.
EXTRA_CENTER_FRACTION, FINAL_ROUND_FRACTION = 0.3, 0.15
# The factor by which earlier batches' weights decay at each step. A higher one reduces noise.
DECAY, FINAL_DECAY = 0.7, 0.95
# A new centre starts this fraction of the distance from its parent to a row, with the weight of
# this many rows. In high dimensions, a centre that starts at a row, or with no weight, attracts no
# other row.
SPLIT_STEP, INITIAL_WEIGHT_ROWS = 0.03, 4
# A row at this multiple of the median squared distance, such as a fill value of 1e20, destroys the
# precision of every running sum that it enters. k-means++ is used instead.
MAX_SQUARED_DISTANCE_RATIO = 1e24


def run_minibatch_kmeans(
    rows: WeightedRows, k: int, rng: np.random.Generator, progress: Callable[[float], None]
) -> Matrix:
    """Return `k` centres, of shape `(k, n_features)`."""
    batch_size, n_rounds = _plan_batches(k, *rows.X.shape)
    origin = estimate_median(rows.X[sample_by_weight(rows.weights, 15, rng)])
    squared_distances = compute_assigned_squared_distances(
        rows.X, origin[None], np.zeros(len(rows.X), np.int64)
    )
    if _has_extreme_outlier(squared_distances):
        return seed_kmeans_plusplus(
            build_coreset(rows, squared_distances, 2 * batch_size, rng), k, rng
        )
    n_steps = STEPS_PER_ROUND * n_rounds + 2 * k.bit_length()
    state = _MiniBatchState(rows, origin, squared_distances, (n_steps, batch_size), rng)
    while (n_centers := len(state.cluster_sums)) < k:
        state.run_step(DECAY)
        state.split_and_remove(min(n_centers, int(k * (1 + EXTRA_CENTER_FRACTION)) - n_centers))
        state.run_step(DECAY)
    for round_index in range(n_rounds):
        progress(round_index / n_rounds)
        n_extra = len(state.cluster_sums) - k
        for _ in range(STEPS_PER_ROUND):
            state.run_step(DECAY if n_extra else FINAL_DECAY)
        remaining_fraction = max(0, 1 - (round_index + 1) / n_rounds / (1 - FINAL_ROUND_FRACTION))
        state.split_and_remove(math.ceil(remaining_fraction * EXTRA_CENTER_FRACTION * k), n_extra)
    return state.compute_centers()


def _has_extreme_outlier(squared_distances: Vector) -> bool:
    sample = squared_distances[:: 1 + len(squared_distances) // 1000]
    if not sample.any():
        return False
    limit = MAX_SQUARED_DISTANCE_RATIO * np.median(sample[sample > 0])
    return bool(squared_distances.max() > limit)


def _plan_batches(k: int, n_rows: int, n_features: int) -> tuple[int, int]:
    """Return the batch size and the number of rounds."""
    batch_size = min(max(MIN_BATCH_ROWS, BATCH_ROWS_PER_CLUSTER * k), n_rows)
    affordable_rows = min(
        OPERATION_BUDGET / count_assignment_operations(1, k, n_features), MAX_EPOCHS * n_rows
    )
    # With few rows per cluster, Lloyd iterations cannot move the centres, so add rounds.
    is_lloyd_ineffective = (
        n_rows < 2 * BATCH_ROWS_PER_CLUSTER * k
        and count_assignment_operations(n_rows, k, n_features) < 2 * OPERATION_BUDGET
    )
    min_rounds = MIN_ROUNDS * (2 if is_lloyd_ineffective else 1)
    n_rounds = max(n_rows, affordable_rows) / (STEPS_PER_ROUND * batch_size)
    return batch_size, int(np.clip(n_rounds, min_rounds, MAX_ROUNDS))


def estimate_min_operations(k: int, n_rows: int, n_features: int, n_init: int) -> int:
    """Return the cost of `n_init` mini-batch runs and two Lloyd iterations over all rows."""
    batch_size, n_rounds = _plan_batches(k, n_rows, n_features)
    return count_assignment_operations(
        n_init * STEPS_PER_ROUND * n_rounds * batch_size + 2 * n_rows, k, n_features
    )


class _MiniBatchState:
    """The running sums of mini-batch k-means, and the batches that remain."""

    cluster_sums: Matrix
    """As `Partition.cluster_sums`, over the batches so far, with exponential decay."""
    labels: Integers
    """The labels of the last batch."""

    def __init__(
        self,
        rows: WeightedRows,
        origin: Vector,
        squared_distances: Vector,
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> None:
        """`squared_distances` are to `origin`, and `shape` is `(n_batches, batch_size)`."""
        self.X, self.origin, self.rng = rows.X, origin, rng
        indices, weights = sample_coreset_indices(
            rows.weights, squared_distances, math.prod(shape), rng
        )
        batches = rng.permutation(len(indices)).reshape(shape)
        self.batches = ((indices[batch], weights[batch]) for batch in batches)
        self.cluster_sums = np.append(np.zeros_like(self.origin), weights.min())[None]
        self.utilities, self.inertias = np.zeros((2, 1))

    def compute_centers(self) -> Matrix:
        centers = self.cluster_sums[:, :-1] / self.cluster_sums[:, -1:]
        centers += self.origin
        return centers

    def run_step(self, decay: float) -> None:
        from methods.kmeans.kernels import accumulate_rows

        self.batch, self.weights = rows, weights = next(self.batches)
        search = CompiledNearestCenterSearch(self.compute_centers(), self.origin)
        self.labels, squared_distances, second_squared_distances = search.query_two_nearest(
            self.X, rows
        )
        self.cluster_sums *= decay
        accumulate_rows(self.X, rows, weights, self.labels, self.origin, self.cluster_sums)
        self.losses, k = weights * squared_distances, len(self.cluster_sums)
        self.utilities += np.bincount(
            self.labels, weights * (second_squared_distances - squared_distances), k
        )
        self.inertias += np.bincount(self.labels, self.losses, k)

    def split_and_remove(self, n_new: int, n_removed: int = 0) -> None:
        """Split centres of high inertia towards their distant rows, and remove the least useful."""
        removed = select_centers_to_remove(self.compute_centers(), self.utilities, n_removed)
        if n_new:
            relative_inertias = self.inertias / (self.inertias.max() or 1)
            indices = sample_by_weight(
                self.losses * relative_inertias[self.labels], n_new, self.rng
            )
            parents = self.labels[indices]
            weights = INITIAL_WEIGHT_ROWS * self.weights[indices, None]
            self.cluster_sums[parents] *= weights / self.cluster_sums[parents, -1:]
            new_sums = self.cluster_sums[parents]
            targets = new_sums[:, -1:] * (self.X[self.batch[indices]] - self.origin)
            new_sums[:, :-1] += SPLIT_STEP * (targets - new_sums[:, :-1])
            self.cluster_sums = np.vstack([self.cluster_sums, new_sums])
        self.cluster_sums = np.delete(self.cluster_sums, removed, axis=0)
        self.utilities, self.inertias = np.zeros((2, len(self.cluster_sums)))
