"""Core points and their connected components, without enumerating all pairs within `eps`."""

from dataclasses import dataclass

import numpy as np

from methods.density.connected_components import iter_bipartitions, merge_components
from methods.framework.progress import ProgressCallback
from methods.numerics.arrays import Integers, Mask, Matrix, Vector, iter_chunks
from methods.numerics.neighbors import NeighborIndex
from methods.numerics.weighted_rows import WeightedRows

MAX_STORED_NEIGHBORS = 10
"""Neighbours stored per row. More merge more core points in one pass, and use more memory."""


@dataclass
class NeighborGraph:
    """A sparse neighbour graph of the distinct rows.

    `indices` and `distances`, of shape (n_rows, n_stored), hold a subset of each row's neighbours,
    from the nearest to the farthest that was queried.
    """

    core_distances: Vector
    """The smallest eps at which a row is a core point."""
    indices: np.ndarray
    distances: Matrix

    @classmethod
    def build(
        cls, rows: WeightedRows, min_samples: int, k: int, radius: float, progress: ProgressCallback
    ) -> "NeighborGraph":
        """Build the graph from each row's `k` nearest neighbours within `radius`, itself included.

        The weights of `rows` are duplicate counts.
        """
        X, counts = rows
        ranks = np.unique(np.geomspace(1, k - 1, MAX_STORED_NEIGHBORS).round().astype(int))
        shape = len(X), len(ranks)
        graph = cls(np.empty(len(X)), np.empty(shape, np.int32), np.empty(shape))
        neighbors = NeighborIndex(X)
        for chunk in iter_chunks(len(X), k, cells=2**18):
            progress("finding neighbours", 0.6 * chunk.start / len(X))
            distances, indices = neighbors.query(X[chunk], k, radius)
            reaches_min_samples = counts[indices].cumsum(axis=1) >= min_samples
            graph.core_distances[chunk] = np.where(reaches_min_samples, distances, np.inf).min(
                axis=1
            )
            graph.indices[chunk], graph.distances[chunk] = indices[:, ranks], distances[:, ranks]
        return graph

    def get_nearest_core_distances(self, eps: float) -> Vector:
        """Return the distance to each row's nearest neighbour if that is a core point, else NaN."""
        distances, is_core = self.distances[:, 0], self.core_distances[self.indices[:, 0]] <= eps
        return np.where(is_core & np.isfinite(distances), distances, np.nan)

    def merge_neighbors(self, components: Integers, eps: float) -> Integers:
        """Merge the components of core points that share an edge no longer than `eps`."""
        is_core = self.core_distances <= eps
        is_merging_edge = (self.distances <= eps) & (
            components[:, None] != components[self.indices]
        )
        sources, targets = (
            np.flatnonzero(is_merging_edge) // is_merging_edge.shape[1],
            self.indices[is_merging_edge],
        )
        both_core = is_core[sources] & is_core[targets]
        return merge_components(components, sources[both_core], targets[both_core])

    def find_clusters(self, X: Matrix, eps: float) -> tuple[Mask, Integers]:
        """Return the mask of core points, and the cluster label of each core point."""
        is_core = self.core_distances <= eps
        components = self.merge_neighbors(np.arange(len(X)), eps)
        return is_core, _merge_within_eps(X[is_core], components[is_core], eps)


def _merge_within_eps(X: Matrix, components: Integers, eps: float) -> Integers:
    """Merge all components that have rows within `eps` of each other, and relabel from 0.

    Each pass queries nearest neighbours across bipartitions, until a pass merges nothing.
    """
    while True:
        initial = components = np.unique(components, return_inverse=True)[1]
        for query_indices, reference_indices in iter_bipartitions(initial):
            distances, indices = NeighborIndex(X[reference_indices]).query_nearest(
                X[query_indices], max_distance=eps
            )
            is_within_eps = np.isfinite(distances)
            components = merge_components(
                components, query_indices[is_within_eps], reference_indices[indices[is_within_eps]]
            )
        if components is initial:
            return components
