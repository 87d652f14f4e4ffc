"""Cluster stability: the mean bootstrap Jaccard index of each cluster (Hennig, 2007).

As in R's `fpc::clusterboot`, a resample contains the rows that a bootstrap samples at least once,
and a cluster scores the Jaccard index of its best match among that resample's clusters.

Each refit has independent random starts. Starting from the fitted centres, or sharing starts
between resamples, returns to the same local optimum and inflates the score.
"""

import math

import numpy as np

from methods.kmeans.hartigan import ROUNDING_TOLERANCE
from methods.kmeans.local_search import LocalSearch, map_fits, select_better
from methods.kmeans.seeding import sample_seeding_uniforms
from methods.numerics.arrays import Matrix
from methods.numerics.nearest_center import estimate_median, find_nearest_centers
from methods.numerics.weighted_rows import WeightedRows, merge_duplicate_rows

# The probability that a bootstrap sample contains any one row.
INCLUSION_PROBABILITY = 1 - 1 / np.e
# Bounds the time that stability adds to a fit.
MAX_CLUSTERS = 100
# The total number of clusters to fit over all resamples. It is lower above MAX_SMALL_TABLE_ROWS,
# where the main fit spends less time per row.
SMALL_TABLE_BUDGET, LARGE_TABLE_BUDGET = 120, 40
MAX_SMALL_TABLE_ROWS = 1_000
# Five greedy starts match R's ten random ones (tests/reference/clusterboot.json). Fewer
# underestimate stability.
START_COUNT = 5
MIN_RESAMPLES, MAX_RESAMPLES = 3, 25


def compute_bootstrap_jaccard(rows: WeightedRows, centers: Matrix, seed: int) -> list[float | None]:
    """Return each cluster's mean Jaccard index over the resamples.

    It is None for a cluster that is in no resample, and for all above `MAX_CLUSTERS` clusters.
    """
    k, rng = len(centers), np.random.default_rng(seed)
    if k > MAX_CLUSTERS:
        return [None] * k
    rows = merge_duplicate_rows(rows)[0]
    budget = SMALL_TABLE_BUDGET if len(rows.X) <= MAX_SMALL_TABLE_ROWS else LARGE_TABLE_BUDGET
    frequencies = np.ceil(rows.weights).astype(np.int64)
    n_resamples = np.clip(budget // k, MIN_RESAMPLES, MAX_RESAMPLES)
    resamples = (
        rng.binomial(frequencies, INCLUSION_PROBABILITY, (n_resamples, len(frequencies)))
        * rows.weights
        / frequencies
    )
    resamples = resamples[np.count_nonzero(resamples, axis=1) >= k]
    if not len(resamples):
        return [None] * k
    origin, labels = estimate_median(rows.X), find_nearest_centers(rows.X, centers).labels
    uniforms = sample_seeding_uniforms(len(resamples) * START_COUNT, k, rng)

    def refit_resample(index: int) -> Matrix:
        """Return the weight that each cluster shares with each of the resample's clusters."""
        included = resamples[index].nonzero()[0]
        resample = WeightedRows(rows.X.take(included, axis=0), resamples[index].take(included))
        starts = map(LocalSearch(resample, origin).run_start, uniforms[index :: len(resamples)])
        best = next(starts)
        for candidate in starts:
            if math.isclose(candidate.inertia, best.inertia, rel_tol=ROUNDING_TOLERANCE):
                break  # Further starts seldom improve on an optimum that was reached twice.
            best = select_better(best, candidate)
        pairs = labels[included] * k + best.labels
        return np.bincount(pairs, resample.weights, k * k).reshape(k, k)

    intersections = np.array([*map_fits(refit_resample, range(len(resamples)), rows.X, k)])
    sizes, new_sizes = intersections.sum(axis=2), intersections.sum(axis=1)
    unions = sizes[:, :, None] + new_sizes[:, None] - intersections
    jaccard_sums = (intersections / np.where(unions > 0, unions, 1)).max(axis=2).sum(axis=0)
    return [
        float(total / n) if n else None
        for total, n in zip(jaccard_sums, np.count_nonzero(sizes, axis=0), strict=True)
    ]
