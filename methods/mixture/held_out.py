"""Cross-validated log densities of training rows."""

import math
from collections.abc import Callable

import numpy as np

from methods.mixture.em import Components
from methods.mixture.observations import MIN_LOG_RESPONSIBILITY, BaseObservations
from methods.mixture.quadratic_basis import apply_softmax
from methods.numerics.arrays import Integers, Matrix

N_FOLDS = 40
"""More folds approach leave-one-out, and each costs an M-step."""
BATCH_OPERATIONS = 2**20
"""Folds are refitted together up to this many multiplications, to save numpy calls."""


def compute_held_out_log_densities(
    sample: BaseObservations,
    coefficients: Matrix,
    refit: Callable[[Matrix], Components],
    rows: Integers,
    n_folds: int = N_FOLDS,
) -> Matrix:
    """Return the held-out weighted log densities, of shape (n_clusters, len(rows)).

    Each fold's sufficient statistics are subtracted from the total, and `refit` is applied to the
    remainder.
    """
    basis, n_folds = sample.basis, min(n_folds, len(rows))
    total_stats = sample.run_e_step(coefficients[None])[1][0]
    densities = np.empty((len(coefficients), len(rows)))
    folds = np.arange(len(rows)) % n_folds
    # Each row of a batch is evaluated for all the batch's folds, so the cost is quadratic.
    batch_size = math.isqrt(BATCH_OPERATIONS * n_folds // (coefficients.size * len(rows))) or 1
    for first_fold in range(0, n_folds, batch_size):
        indices = np.flatnonzero((first_fold <= folds) & (folds < first_fold + batch_size))
        # A weight above 1 counts duplicate rows, of which only one is held out.
        weights = np.minimum(sample.row_weights[rows[indices]], 1)
        batch = BaseObservations(sample.X[rows[indices]], weights, basis)
        batch_folds = folds[indices] - first_fold
        remaining_stats = total_stats - _compute_stats_by_fold(batch, coefficients, batch_folds)
        remaining_stats[remaining_stats[..., 0] < 1e-6] = 0
        refitted = refit(remaining_stats).compute_coefficients(basis)
        by_fold = batch.compute_log_densities(refitted.reshape(-1, basis.n_terms))
        by_fold = by_fold.reshape(len(refitted), len(coefficients), -1)
        densities[:, indices] = by_fold[batch_folds, :, np.arange(len(indices))].T
    return densities


def _compute_stats_by_fold(
    batch: BaseObservations, coefficients: Matrix, folds: Integers
) -> Matrix:
    """Return the sufficient statistics, of shape (n_folds, n_clusters, n_terms)."""
    fold_weights = (folds == np.arange(folds.max() + 1)[:, None, None]) * batch.row_weights

    def compute_chunk_stats(design: Matrix, rows: slice) -> Matrix:
        responsibilities = coefficients @ design
        apply_softmax(responsibilities, MIN_LOG_RESPONSIBILITY)
        return fold_weights[..., rows] * responsibilities @ design.T

    return batch.sum_over_chunks(compute_chunk_stats, len(fold_weights) * len(coefficients))
