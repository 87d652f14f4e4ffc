"""Compares partitions of embedding vectors whose cluster counts differ widely."""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Spans, sample_row_indices
from methods.numerics.euclidean import compute_squared_distances
from methods.numerics.neighbors import NeighborIndex

# In fewer dimensions, low-density regions separate clusters, and the rules for tables apply.
MIN_EMBEDDING_DIMENSIONS = 16
# A higher value favours larger clusters, since a small one cannot contain its rows' neighbours.
N_NEIGHBORS = 10
# The silhouette's cost is quadratic in this. Fewer rows underestimate it for small clusters.
MAX_SILHOUETTE_ROWS = 3_000


def is_embedding(X: Matrix, vectors: Spans) -> bool:
    """Return whether the column ranges `vectors` are high-dimensional, and most of `X`."""
    n_dimensions = sum(span.stop - span.start for span in vectors)
    return n_dimensions >= MIN_EMBEDDING_DIMENSIONS and 2 * n_dimensions > X.shape[1]


class PartitionScorer:
    """Scores a partition by its mean silhouette times a modularity of the neighbour graph.

    The silhouette alone is often highest for two clusters, or for hundreds of groups of near
    duplicates. The modularity is low at both extremes. It is the fraction of edges within clusters,
    minus the square root of that fraction for random labels. Newman's has no root, and merges small
    clusters. The formula was selected on the tables of `benchmarks/topics.py` and other texts.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Distinct rows, which define the neighbour graph.
    points : ndarray of shape (n_samples, n_components)
        The coordinates in which the silhouette is computed: `X`, or a map of it.
    """

    def __init__(self, X: Matrix, points: Matrix) -> None:
        self.neighbors = NeighborIndex(X).query(X, min(len(X), N_NEIGHBORS + 1))[1][:, 1:]
        self.sample_rows = np.arange(len(X))[sample_row_indices(len(X), MAX_SILHOUETTE_ROWS)]
        sample = points[self.sample_rows]
        self.distances = compute_squared_distances(sample, sample).astype(np.float32)
        np.sqrt(self.distances, out=self.distances)

    def compute_score(self, labels: Integers) -> float:
        """Return a score from 0 to 1. `labels` are non-negative, with shape (n_samples,)."""
        from scipy.sparse import csc_array

        sample_labels = np.unique(labels[self.sample_rows], return_inverse=True)[1]
        if not sample_labels.any():
            return 0.0
        n_rows, sizes = len(sample_labels), np.bincount(sample_labels)
        entries = np.ones(n_rows, np.float32), sample_labels, np.arange(n_rows + 1)
        mean_distances = (csc_array(entries) @ self.distances).T / sizes
        silhouette = compute_silhouette(mean_distances, sample_labels)
        return max(silhouette, 0) * max(self.compute_modularity(labels), 0)

    def compute_modularity(self, labels: Integers) -> float:
        within_fraction = np.mean(labels[self.neighbors] == labels[:, None])
        return float(within_fraction - np.linalg.norm(np.bincount(labels) / len(labels)))


def compute_silhouette(mean_distances: Matrix, labels: Integers) -> float:
    """`mean_distances` has each row's mean distance to each cluster, in which it counts itself."""
    is_member, sizes = (
        np.eye(mean_distances.shape[1], dtype=bool)[labels],
        np.bincount(labels)[labels],
    )
    within = mean_distances[is_member] * sizes / np.maximum(sizes - 1, 1)
    between = mean_distances.min(axis=1, where=~is_member, initial=np.inf)
    larger = np.maximum(within, between).clip(min=np.finfo(float).tiny)
    return float(np.mean((sizes > 1) * (between - within) / larger))
