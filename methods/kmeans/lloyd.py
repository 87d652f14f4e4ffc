"""Local optimisation of a partition: Lloyd's algorithm, and centre relocation."""

import numpy as np

from methods.kmeans.hartigan import MAX_ITERATIONS, select_center, to_columns
from methods.kmeans.partition import BoundedPartition, Partition
from methods.kmeans.seeding import (
    SWAP_CANDIDATES,
    seed_kmeans_plusplus,
    select_centers_to_remove,
)
from methods.numerics.arrays import Integers, Matrix
from methods.numerics.weighted_rows import WeightedRows

# The fraction of a step that is added to the next. More converges faster, but overshoots.
MOMENTUM = 0.9
# The rows of highest loss, which are searched for small clusters that the mini-batches missed.
MAX_CANDIDATE_ROWS, MAX_RELOCATED_CENTERS = 1_000, 50


def run_accelerated_lloyd(
    partition: Partition, tolerance: float, means: Matrix | None = None
) -> None:
    """Run Lloyd's algorithm with Nesterov momentum, which needs far fewer iterations on plateaus.

    The momentum restarts when it overshoots (O'Donoghue and Candès, 2015). Stop when the shift of
    the means gains less than `tolerance` times the inertia. `means`, if set, replaces the means of
    the first iteration.
    """
    previous_means, means = partition.centers, partition.compute_means() if means is None else means
    for iteration in range(MAX_ITERATIONS):
        shifts, sizes = means - previous_means, partition.sizes
        if sizes @ np.vecdot(shifts, shifts) <= tolerance * partition.inertia:
            break
        is_downhill = sizes.all() and sizes @ np.vecdot(shifts, means - partition.centers) > 0
        # No momentum in the first two iterations: separated clusters need no more than those.
        momentum = MOMENTUM if iteration > 1 and is_downhill else 0
        partition.move_centers(means + momentum * shifts, approximate=True)
        previous_means, means = means, partition.compute_means()
    partition.move_centers(means)


def run_lloyd(partition: Partition, max_iterations: int = MAX_ITERATIONS) -> None:
    """Run Lloyd's algorithm (1982): move each centre to its cluster's mean until no label changes.

    Continue past `max_iterations` only while a cluster is empty.
    """
    for iteration in range(MAX_ITERATIONS):
        means = partition.compute_means()
        if (means == partition.centers).all() or (
            iteration >= max_iterations and partition.sizes.all()
        ):
            return
        partition.move_centers(means)


def relocate_centers(partition: BoundedPartition, rng: np.random.Generator) -> Matrix:
    """Return the means, with those of low utility moved to distant rows if that lowers inertia."""
    (X, weights), means = partition.rows, partition.compute_means()
    reassignment_costs = partition.margins * (
        partition.margins + 2 * np.sqrt(partition.squared_distances)
    )
    utilities = np.bincount(partition.labels, weights * reassignment_costs, len(means)).astype(
        float
    )
    indices = np.argpartition(
        -weights * partition.squared_distances, min(MAX_CANDIDATE_ROWS, len(X) - 1)
    )[:MAX_CANDIDATE_ROWS]
    columns, weights = to_columns(X[indices]), weights[indices]
    nearest = partition.squared_distances[indices]
    removable = select_centers_to_remove(
        partition.centers, utilities, min(len(means) // 2, MAX_RELOCATED_CENTERS)
    )
    for center in removable:
        previous_inertia = weights @ nearest
        row, inertia = select_center(columns, weights, nearest, rng.random(SWAP_CANDIDATES))
        if previous_inertia - inertia <= utilities[center]:
            break
        means[center] = row[: X.shape[1]]
    return means


def compute_initial_labels(
    rows: WeightedRows, k: int, steps: int, rng: np.random.Generator
) -> Integers:
    """Return labels from k-means++ and `steps` Lloyd iterations, to initialise another method."""
    partition = Partition(rows, seed_kmeans_plusplus(rows, k, rng))
    run_lloyd(partition, steps)
    return partition.labels
