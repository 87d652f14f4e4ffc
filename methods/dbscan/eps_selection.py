"""Selection of `eps` from the data.

As eps grows, fragments merge into clusters, and clusters merge into one. The number of real
clusters is constant over a long interval of eps, whereas spurious clusters are short-lived. So eps
is selected from the longest such plateau. The common rule, the knee of the sorted core distances
(the k-distance plot), often gives an eps at which a thin cluster is still fragmented.
"""

from bisect import bisect_left
from itertools import groupby

import numpy as np

from methods.dbscan.graph import NeighborGraph
from methods.numerics.arrays import Integers, Vector
from methods.numerics.moments import compute_quantiles
from methods.numerics.weighted_rows import WeightedRows

N_CANDIDATES = 64
"""Candidate radii. More resolve shorter plateaus, and each costs a pass over the graph."""
MAX_EPS_FACTOR = 2.0
"""The largest candidate over the 95th percentile core distance. Higher favours coarse clusters."""
# Clusters below this fraction of the rows are still labelled, but do not affect the selection.
MIN_CLUSTER_FRACTION = 0.02
# In log(eps). In one dimension any random gap separates the rows, so a plateau must be longer.
MIN_PLATEAU_LENGTH, MIN_PLATEAU_LENGTH_1D = 0.03, 0.4


def select_eps(rows: WeightedRows, graph: NeighborGraph, min_samples: int) -> float:
    """Return an eps from the best plateau, or else the 95th percentile core distance."""
    X, counts = rows
    # A row with `min_samples` duplicates is a core point at any eps, so its core distance of 0
    # carries no scale. Use the distance to its nearest neighbour.
    core_distances = np.maximum(graph.core_distances, graph.distances[:, 0]).clip(min=1e-300)
    quantile_weights = counts.clip(max=min_samples)
    # The factor keeps candidates from equalling the neighbour distance of a lattice.
    low, high = compute_quantiles(core_distances, [0.3, 0.95], quantile_weights) * 1.001
    candidates = np.geomspace(low, MAX_EPS_FACTOR * high, N_CANDIDATES)
    min_cluster_size = max(min_samples, MIN_CLUSTER_FRACTION * counts.sum())

    def compute_large_cluster_sizes(components: Integers, weights: Vector) -> Vector:
        sizes = np.bincount(components, weights).astype(float)
        return sizes[sizes >= min_cluster_size]

    components, cluster_sizes = np.arange(len(X)), []
    for eps in candidates:
        components = graph.merge_neighbors(components, eps)
        cluster_sizes.append(
            compute_large_cluster_sizes(components, counts * (graph.core_distances <= eps))
        )
    coverage = np.array([sizes.sum() for sizes in cluster_sizes]) / counts.sum()
    # The high power penalises low coverage, at which a thin ring stays fragmented for long.
    scores = np.log(candidates[1] / candidates[0]) * coverage**4
    intervals = groupby(range(N_CANDIDATES), lambda index: len(cluster_sizes[index]))
    plateaus = [list(interval) for n_clusters, interval in intervals if n_clusters > 1]
    best_plateau = max(plateaus, key=lambda plateau: scores[plateau].sum(), default=[])
    is_1d = np.count_nonzero(np.ptp(X, axis=0)) == 1
    if scores[best_plateau].sum() < (MIN_PLATEAU_LENGTH_1D if is_1d else MIN_PLATEAU_LENGTH):
        return float(high)

    def has_merged(index: int) -> bool:
        """Return whether the exact clustering has fewer clusters than the sparse graph shows."""
        is_core, components = graph.find_clusters(X, candidates[index])
        return len(compute_large_cluster_sizes(components, counts[is_core])) < len(
            cluster_sizes[index]
        )

    # Beyond the first candidate of maximum coverage, a larger eps only approaches a merge.
    best_plateau = best_plateau[: coverage[best_plateau].argmax() + 1]
    if has_merged(best_plateau[-1]):
        best_plateau = best_plateau[: max(1, bisect_left(best_plateau, True, key=has_merged))]
    return float(candidates[best_plateau[-1]])
