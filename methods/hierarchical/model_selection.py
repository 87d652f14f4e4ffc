"""Selects the number of clusters into which a tree is cut."""

import numpy as np

from methods.framework.fit_result import WarningList
from methods.framework.tiny_clusters import find_tiny_clusters
from methods.hierarchical.tree import MergeTree
from methods.numerics.arrays import Integers, Matrix, sample_row_indices
from methods.numerics.neighbors import NeighborIndex

MAX_AUTO_CLUSTERS = 10
# The silhouettes' time is quadratic in the sample size. Fewer rows give a noisier choice.
MAX_SAMPLE_ROWS = 1_000
# A smaller cluster counts as outliers. A higher value would ignore small real clusters.
MIN_CLUSTER_FRACTION = 0.01


def select_n_clusters(tree: MergeTree, X: Matrix, is_precomputed: bool) -> int:
    """Return the cluster count with the highest mean silhouette on a sample of the rows."""
    from scipy.spatial.distance import pdist, squareform

    rows = sample_row_indices(len(X), MAX_SAMPLE_ROWS)
    D = X[np.ix_(rows, rows)] if is_precomputed else squareform(pdist(X[rows]))
    candidates = range(2, min(MAX_AUTO_CLUSTERS, tree.n_distinct_rows) + 1)
    return max(candidates, key=lambda k: _sum_silhouettes(D, tree.cut(k)[rows]), default=1)


def dissolve_tiny_clusters(
    labels: Integers, X: Matrix, is_precomputed: bool, warnings: WarningList
) -> Integers:
    """Return `labels`, with each row of a tiny cluster in that of its nearest row outside them."""
    is_far = find_tiny_clusters(np.bincount(labels).astype(float))[labels]
    if not is_far.any():
        return labels
    warnings.add(
        "far_rows",
        f"{is_far.sum():,} of {len(X):,} rows would form clusters of a few rows, so each has the "
        "cluster of its nearest other row. Check them for errors, or set 'log' for skewed "
        "features.",
    )
    if is_precomputed:
        nearest = X[np.ix_(is_far, ~is_far)].argmin(axis=1)
    else:
        nearest = NeighborIndex(X[~is_far]).query_nearest(X[is_far])[1]
    labels = labels.copy()
    labels[is_far] = labels[~is_far][nearest]
    return np.unique(labels, return_inverse=True)[1]


def _sum_silhouettes(D: Matrix, labels: Integers) -> float:
    """Omit the rows of tiny clusters, so that isolating an outlier does not count as structure."""
    from sklearn.metrics import silhouette_samples

    is_large = np.bincount(labels) >= max(2, MIN_CLUSTER_FRACTION * len(labels))
    if is_large.sum() < 2:
        return -np.inf
    rows = np.flatnonzero(is_large[labels])
    distances = D if len(rows) == len(D) else D[np.ix_(rows, rows)]
    return float(silhouette_samples(distances, labels[rows], metric="precomputed").sum())
