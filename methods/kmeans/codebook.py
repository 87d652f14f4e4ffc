"""Hartigan's transfers for a codebook: many centres of a large table with many features.

There a row's own share of its centre exceeds the differences between its distances to the centres,
so Lloyd's algorithm stalls. A pass of transfers gains several times as much, at the same cost.
"""

import numpy as np

from methods.kmeans.partition import BoundedPartition
from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.nearest_center import compute_assigned_squared_distances

# Above both limits the model is a vector-quantisation codebook, whose clusters are not described.
MIN_CODEBOOK_CENTERS, MIN_CODEBOOK_CELLS = 50, 20_000
# With fewer features, the compiled search of Lloyd's algorithm is much faster than a transfer pass.
MIN_TRANSFER_FEATURES = 32
# The passes end with one that gains less than this fraction of the inertia.
MIN_PASS_GAIN, MAX_PASSES = 3e-3, 3
# The centres move after each batch, which converges in fewer passes.
BATCHES_PER_PASS = 8
# The rows of one thread's task.
CHUNK_ROWS = 512


def is_codebook(centers: Matrix) -> bool:
    return len(centers) > MIN_CODEBOOK_CENTERS and centers.size > MIN_CODEBOOK_CELLS


def run_transfer_passes(partition: BoundedPartition) -> Matrix:
    """Return the means after passes of the transfers that `run_hartigan` describes."""
    from methods.kmeans.kernels import accumulate_rows

    (X, weights), origin = partition.rows, partition.origin
    labels, sums = partition.labels.copy(), partition.cluster_sums.copy()
    means, min_size = partition.compute_means(), weights.min() / 2
    for _ in range(MAX_PASSES):
        total_gain = 0.0
        for first_row in range(min(BATCHES_PER_PASS, len(X))):
            batch = np.arange(first_row, len(X), BATCHES_PER_PASS)
            targets, gains = _find_transfers(partition, batch, labels, means, sums[:, -1])
            moved, targets = batch[gains > 0], targets[gains > 0]
            accumulate_rows(X, moved, -weights[moved], labels[moved], origin, sums)
            accumulate_rows(X, moved, weights[moved], targets, origin, sums)
            labels[moved] = targets
            total_gain += gains[gains > 0].sum()
            sums[sums[:, -1] < min_size] = 0  # Clear the rounding residue of an empty cluster.
            has_rows = sums[:, -1] > 0
            means[has_rows] = sums[has_rows, :-1] / sums[has_rows, -1:] + origin
        if total_gain < MIN_PASS_GAIN * partition.inertia:
            break
    return means


def _find_transfers(
    partition: BoundedPartition, batch: Integers, labels: Integers, means: Matrix, sizes: Vector
) -> tuple[Integers, Vector]:
    """Return the cheapest other cluster for each row in `batch`, and the gain of moving there.

    The cluster is chosen in float32, for a row of median weight. The gain is exact.
    """
    (X, weights), origin = partition.rows, partition.origin
    median_weight = np.median(weights[batch])
    sizes = np.where(sizes > 0, sizes, median_weight)
    offsets = means - origin
    squared_norms = np.vecdot(offsets, offsets)
    scale = float(squared_norms.max()) ** 0.5 or 1.0
    terms = np.column_stack([offsets * (-2 / scale), squared_norms / scale**2, np.ones(len(means))])
    terms = (terms * (sizes / (sizes + median_weight))[:, None]).astype(np.float32)

    def search_chunk(chunk: slice) -> tuple[Integers, Vector]:
        rows, sources, row_weights = X[batch[chunk]], labels[batch[chunk]], weights[batch[chunk]]
        tile = np.ones((len(rows), terms.shape[1]), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(rows, origin.astype(rows.dtype), out=tile[:, :-2])
            tile[:, :-2] /= scale
            tile[:, -1] = np.vecdot(tile[:, :-2], tile[:, :-2])
            scores = tile @ terms.T
        scores[np.arange(len(rows)), sources] = np.inf
        targets = scores.argmin(axis=1)
        remaining = sizes[sources] - row_weights
        savings = compute_assigned_squared_distances(rows, means, sources) * sizes[sources]
        savings /= np.where(remaining > 1e-9 * sizes[sources], remaining, np.inf)
        costs = compute_assigned_squared_distances(rows, means, targets) * sizes[targets]
        return targets, row_weights * (savings - costs / (sizes[targets] + row_weights))

    parts = map_in_threads(search_chunk, iter_chunks(len(batch), 1, CHUNK_ROWS))
    targets, gains = map(np.concatenate, zip(*parts, strict=True))
    return targets, gains
