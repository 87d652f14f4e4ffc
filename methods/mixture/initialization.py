"""Initial partitions for EM."""

from itertools import cycle, islice

import numpy as np

from methods.kmeans import compute_initial_labels
from methods.mixture.gaussians import CovarianceModel
from methods.mixture.observations import Observations
from methods.numerics.arrays import Integers
from methods.numerics.weighted_rows import WeightedRows

LLOYD_STEPS = 5
"""Few, to keep the initialisations diverse: the k-means optimum is often not the mixture's."""


def build_kmeans_partitions(
    sample: Observations, model: CovarianceModel, k: int, n_partitions: int, seed: int
) -> Integers:
    """Return `n_partitions` k-means labellings, of shape (n_partitions, n_rows).

    Every third is computed on whitened rows, which separates elongated parallel clusters.
    """
    views = [sample.standardized] * 3
    if n_partitions > 2 and not sample.basis.is_diagonal:
        total_stats = sample.compute_stats_by_label(np.zeros((1, len(sample.X)), np.int64), 1)
        views[2] = views[0] @ np.linalg.cholesky(model.run_m_step(total_stats).precisions[0, 0])
    weights, rng = sample.row_weights, np.random.default_rng(seed)
    weighted_views = (WeightedRows(view, weights) for view in islice(cycle(views), n_partitions))
    return np.array([compute_initial_labels(rows, k, LLOYD_STEPS, rng) for rows in weighted_views])
