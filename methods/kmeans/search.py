"""The k-means search: initialisation, restarts, centre swaps and final convergence."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from methods.framework.progress import ProgressCallback, ignore_progress
from methods.kmeans.codebook import MIN_TRANSFER_FEATURES, is_codebook, run_transfer_passes
from methods.kmeans.lloyd import (
    relocate_centers,
    run_accelerated_lloyd,
    run_lloyd,
)
from methods.kmeans.local_search import (
    LocalSearch,
    Solution,
    count_operations,
    map_fits,
    select_better,
)
from methods.kmeans.minibatch import run_minibatch_kmeans
from methods.kmeans.partition import BoundedPartition, Partition
from methods.kmeans.seeding import sample_seeding_uniforms, swap_center
from methods.numerics.arrays import Integers, Matrix, Vector, order_by_size
from methods.numerics.nearest_center import CompiledNearestCenterSearch, count_assignment_operations
from methods.numerics.weighted_rows import (
    WeightedRows,
    check_enough_distinct,
    count_distinct_rows,
    merge_duplicate_rows,
    sample_by_weight,
)
from schemas.errors import InvalidInputError

# Budgets are in operations (`count_operations`), not in time, so that a fit is deterministic. Up
# to these costs per iteration, Lloyd iterations run in numpy, which needs no compilation.
MAX_NUMPY_REFINEMENT_OPERATIONS, MAX_NUMPY_ASSIGNMENT_OPERATIONS = 200_000, 1_000_000
# Above this cost per iteration, use mini-batches. The second limit applies to a short table.
MAX_FULL_BATCH_OPERATIONS, MAX_SHORT_TABLE_OPERATIONS = 2_000_000, 20_000_000
# The budgets of the restarts, the Hartigan transfers and the final Lloyd iterations.
RESTART_OPERATIONS, MAX_STARTS, MAX_MINIBATCH_STARTS = 15_000_000, 10, 3
TRANSFER_OPERATIONS, MAX_TRANSFERS = 3_000_000, 50
FINAL_LLOYD_OPERATIONS = 100_000_000
MAX_DEDUPLICATED_ROWS, MAX_DEDUPLICATED_CELLS = 50_000, 2**20
MAX_SHORT_TABLE_ROWS, EVALUATION_ROWS = 5_000, 20_000
# Fractions of the inertia.
TOLERANCE, MIN_SWAP_GAIN = 1e-5, 3e-4
# The cost per row of 50 centres with 32 features.
REFERENCE_ROW_OPERATIONS = 2_000


@dataclass
class Clustering:
    """A k-means solution: non-empty clusters, largest first, and each row's nearest centre."""

    centers: Matrix
    labels: Integers
    sizes: Vector
    """Each cluster's total weight."""
    inertias: Vector
    """Each cluster's weighted sum of squared distances to its centre."""
    n_init: int

    @property
    def inertia(self) -> float:
        return float(self.inertias.sum())

    def reorder(self, order: Integers) -> "Clustering":
        labels, inertias = np.argsort(order)[self.labels], self.inertias[order]
        return Clustering(self.centers[order], labels, self.sizes[order], inertias, self.n_init)


def find_clusters(
    X: Matrix,
    k: int,
    weights: Vector | None = None,
    n_init: int | None = None,
    random_state: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> Clustering:
    """Return the best of `n_init` starts, improved by centre swaps. `weights` must be positive.

    If `n_init` is None, it is set from an operation budget. A large table is fitted by mini-batch
    k-means, and then refined on all rows.
    """
    check_enough_distinct(k, count_distinct_rows(X, max_count=k))
    rows = _to_contiguous(WeightedRows.from_matrix(X, weights))
    inverse_indices: Integers | slice = slice(None)
    if len(X) <= MAX_DEDUPLICATED_ROWS and X.size <= MAX_DEDUPLICATED_CELLS:
        rows, inverse_indices = merge_duplicate_rows(rows)
    max_operations = (
        MAX_FULL_BATCH_OPERATIONS
        if len(rows.X) > MAX_SHORT_TABLE_ROWS
        else MAX_SHORT_TABLE_OPERATIONS
    )
    use_minibatch = count_operations(rows.X, k) > max_operations
    affordable_starts = RESTART_OPERATIONS // count_operations(rows.X, k)
    n_init = n_init or int(
        np.clip(affordable_starts, 1, MAX_MINIBATCH_STARTS if use_minibatch else MAX_STARTS)
    )
    rng = np.random.default_rng(random_state)

    if use_minibatch:
        partition = BoundedPartition(rows, _run_minibatch_starts(rows, k, n_init, rng, progress))
        progress("refining centres", 0.6)
        means = relocate_centers(partition, rng)
        if is_codebook(means) and X.shape[1] >= MIN_TRANSFER_FEATURES:
            if (means != partition.compute_means()).any():
                partition.move_centers(means)
            means = run_transfer_passes(partition)
        _run_final_lloyd(partition, means)
        return _to_clustering(partition, n_init, inverse_indices)
    search = LocalSearch(rows)
    progress("initialising centres", 0)
    starts = map_fits(search.run_start, sample_seeding_uniforms(n_init, k, rng), rows.X, k)
    best = _swap_centers(search, reduce(select_better, starts), rng)
    max_transfers = min(MAX_TRANSFERS, TRANSFER_OPERATIONS // count_operations(rows.X, k))
    if max_transfers:
        best = select_better(best, search.run_transfers(best.centers, max_transfers))
    converged = _build_partition(search.rows, best.centers)
    run_lloyd(converged)
    return _to_clustering(converged, n_init, inverse_indices)


def refine_centers(rows: WeightedRows, centers: Matrix) -> Clustering:
    """Run Lloyd's algorithm on `rows`, from `centers` that were fitted on a sample."""
    partition = _build_partition(_to_contiguous(rows), centers, MAX_NUMPY_REFINEMENT_OPERATIONS)
    if isinstance(partition, BoundedPartition):
        _run_final_lloyd(partition)
    else:  # Momentum saves little time here, and can overshoot into another local optimum.
        run_lloyd(partition)
    return _to_clustering(partition, 1)


def assign_to_centers(rows: WeightedRows, centers: Matrix) -> Clustering:
    """Assign each row to its nearest centre, without moving `centers`."""
    return _to_clustering(_build_partition(_to_contiguous(rows), centers), 1)


def _to_clustering(
    partition: Partition, n_init: int, inverse_indices: Integers | slice = slice(None)
) -> Clustering:
    rows, k = partition.rows, len(partition.centers)
    if not partition.sizes.all():
        raise InvalidInputError(
            f"Too many rows differ only by rounding to form {k:,} clusters. "
            "Lower n_clusters, or check the table's units."
        )
    partition.update_distances()
    order = order_by_size(partition.sizes.round(6), partition.centers)
    inertias = np.bincount(partition.labels, rows.weights * partition.squared_distances, k).astype(
        float
    )
    labels = np.argsort(order)[partition.labels[inverse_indices]]
    return Clustering(
        partition.centers[order], labels, partition.sizes[order], inertias[order], n_init
    )


def _run_minibatch_starts(
    rows: WeightedRows, k: int, n_init: int, rng: np.random.Generator, progress: ProgressCallback
) -> Matrix:
    starts = (
        run_minibatch_kmeans(
            rows, k, rng, partial(_report_start_progress, progress, start_index, n_init)
        )
        for start_index in range(n_init)
    )
    if n_init == 1:
        return next(starts)
    evaluation_indices = sample_by_weight(rows.weights, max(EVALUATION_ROWS, 4 * k), rng)

    def compute_sample_inertia(centers: Matrix) -> float:
        _, squared_distances, _ = CompiledNearestCenterSearch(centers).query_two_nearest(
            rows.X, evaluation_indices
        )
        return float(squared_distances.sum())

    return min(starts, key=compute_sample_inertia)


def _report_start_progress(
    progress: ProgressCallback, start_index: int, n_init: int, fraction: float
) -> None:
    progress("initialising centres", 0.5 * (start_index + fraction) / n_init)


def compute_tolerance(centers: Matrix) -> float:
    """Return the minimum relative inertia gain per iteration, which rises with its cost."""
    return (
        TOLERANCE
        * max(1, count_assignment_operations(1, *centers.shape) / REFERENCE_ROW_OPERATIONS) ** 2
    )


def _run_final_lloyd(partition: Partition, means: Matrix | None = None) -> None:
    run_accelerated_lloyd(partition, compute_tolerance(partition.centers), means)
    run_lloyd(
        partition,
        max_iterations=FINAL_LLOYD_OPERATIONS
        // count_operations(partition.rows.X, len(partition.centers)),
    )


def _to_contiguous(rows: WeightedRows) -> WeightedRows:
    return WeightedRows(np.ascontiguousarray(rows.X), np.ascontiguousarray(rows.weights, float))


def _swap_centers(search: LocalSearch, best: Solution, rng: np.random.Generator) -> Solution:
    """Swap one centre at a time, until three consecutive swaps gain less than `MIN_SWAP_GAIN`."""
    k, failures = len(best.centers), 0
    while k > 1 and failures < 3:
        candidate = search.run(swap_center(search.rows, best.centers, rng))
        failures = 0 if candidate.inertia < (1 - MIN_SWAP_GAIN) * best.inertia else failures + 1
        best = select_better(best, candidate)
    return best


def _build_partition(
    rows: WeightedRows, centers: Matrix, max_numpy_operations: int = MAX_NUMPY_ASSIGNMENT_OPERATIONS
) -> Partition:
    is_small = count_operations(rows.X, len(centers)) <= max_numpy_operations
    return (Partition if is_small else BoundedPartition)(rows, centers)
