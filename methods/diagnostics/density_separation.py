"""Measures how far the density drops between each cluster and its neighbours."""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.neighbors import NeighborIndex

# The neighbour graph has an edge from each row to its neighbours of these ranks.
EDGE_RANKS = np.array([1, 2, 3, 5, 7, 10, 15, 21, 31])
# Density is estimated from the k-nearest-neighbour distance for each of these k. A small k resolves
# a narrow low-density region, and a large k a shallow one. A small k is noisier, so its threshold
# is higher.
DENSITY_RANKS = np.array([1, 3, 7, 15])
LOG_RADIUS_THRESHOLDS = 2.1 * (DENSITY_RANKS + 1) ** -0.4
# A boundary next to the densest rows is detected by the rank of the first neighbour across it.
RANK_THRESHOLD = 12
# In two dimensions, neighbour distance grows approximately as this power of the rank.
PLANAR_GROWTH_EXPONENT = 0.55
# Rows are counted in windows along the segment between two centroids, in fractions of its length.
WINDOW_CENTERS = np.array([0, 0.375, 0.5, 0.625, 1])
WINDOW_HALF_WIDTH = 0.15
# Heuristics. The benchmark scores are insensitive to them.
MIN_ADJACENT_EDGE_FRACTION = 0.25
"""A cluster is adjacent if its edge count exceeds this fraction of the best-connected cluster's."""
CYLINDER_QUANTILE = 0.85
"""The quantile of two clusters' distances from the segment that sets the cylinder's radius."""
MIN_CENTROID_DENSITY_QUANTILE = 0.3
"""A centroid is dense if its density exceeds that of more than this fraction of its rows."""


class DensitySeparation:
    """Per-cluster separation scores from a k-nearest-neighbour graph.

    The methods take `labels` of shape (n_samples,): consecutive integers from 0, without noise.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Distinct rows.
    rng : numpy.random.Generator
        The source of the jitter that is added to `X`.
    """

    def __init__(self, X: Matrix, rng: np.random.Generator) -> None:
        # Jitter each feature by its resolution, so that rounding creates no empty regions.
        spacings = np.diff(np.sort(X, axis=0), axis=0)
        resolutions = spacings.min(axis=0, where=spacings > 0, initial=np.inf)
        self.X = X + np.nan_to_num(resolutions, posinf=0) * rng.uniform(-0.5, 0.5, X.shape)
        self.neighbors = NeighborIndex(self.X)
        distances, indices = self.neighbors.query(self.X, EDGE_RANKS[-1] + 1)
        log_distances, ranks = np.log(distances.clip(min=1e-300)), EDGE_RANKS.clip(max=len(X) - 1)
        self.edge_targets = indices[:, ranks]
        self.log_edge_lengths = log_distances[:, ranks]
        self.log_radii = log_distances[:, DENSITY_RANKS].T
        self.density_order = self.log_radii.argsort(axis=1)

    def compute_boundary_scores(self, labels: Integers) -> Vector:
        """Return each cluster's density drop from interior to boundary, shape (n_clusters,).

        The score compares the highest density on the boundary with the median interior density, for
        clusters of any shape. Its unit is the interquartile range of the cluster's log radii, so a
        regular lattice needs a smaller drop in density.
        """
        sources, ranks = np.nonzero(labels[:, None] != labels[self.edge_targets])
        targets = self.edge_targets[sources, ranks]
        log_lengths = self.log_edge_lengths[sources, ranks]
        sizes = np.bincount(labels)
        quartile_indices = sizes.cumsum() - sizes + np.outer([1, 2, 3], sizes) // 4

        def compute_cluster_minima(values: Vector) -> Vector:
            """Return the minimum of `values` over each cluster's boundary edges."""
            minima = np.full(len(sizes), np.inf)
            for endpoints in sources, targets:
                np.minimum.at(minima, labels[endpoints], values)
            return minima

        scores = [compute_cluster_minima(EDGE_RANKS[ranks] / RANK_THRESHOLD)]
        for log_radii, order, threshold in zip(
            self.log_radii, self.density_order, LOG_RADIUS_THRESHOLDS, strict=True
        ):
            boundary_log_radius = compute_cluster_minima(
                np.maximum(np.maximum(log_radii[sources], log_radii[targets]), log_lengths)
            )
            by_cluster = order[labels[order].astype(np.int16).argsort(kind="stable")]
            lower_quartile, median, upper_quartile = log_radii[by_cluster[quartile_indices]]
            scores.append(
                (boundary_log_radius - median)
                / (upper_quartile - lower_quartile + 0.01 + 1 / sizes)
                / threshold
            )
        # On a thin curve, distance grows linearly with rank and random spacings are much wider, so
        # the score is reduced according to the cluster's growth exponent.
        log_rank_ratio = np.log(DENSITY_RANKS[3] / DENSITY_RANKS[1])
        exponent_sums = np.bincount(labels, self.log_radii[3] - self.log_radii[1]) / log_rank_ratio
        exponents = (exponent_sums / sizes).clip(PLANAR_GROWTH_EXPONENT, 1)
        return np.max(scores, axis=0) / (exponents / PLANAR_GROWTH_EXPONENT) ** 2

    def compute_dip_scores(self, labels: Integers, whiten: bool) -> Vector:
        """Return each cluster's smallest density dip toward an adjacent one, shape (n_clusters,).

        A dip is the drop in row counts between two centroids, in standard errors. It pools many
        rows, so it detects a narrow bridge or a shallow minimum that neighbour distances miss. A
        cluster whose centroid is in a sparse region gets -inf. `whiten` uses each pair's pooled
        covariance, which suits elongated clusters.
        """
        sizes = np.bincount(labels)
        k = len(sizes)
        centroids = (labels == np.arange(k)[:, None]) @ self.X / sizes[:, None]
        centroid_radii = self.neighbors.query(centroids, DENSITY_RANKS[-1])[0][:, -1]
        has_dense_centroid = (
            np.bincount(labels, np.exp(self.log_radii[-1]) > centroid_radii[labels])
            > MIN_CENTROID_DENSITY_QUANTILE * sizes
        )
        edge_counts = np.bincount(
            (k * labels[:, None] + labels[self.edge_targets]).ravel(), minlength=k * k
        )
        edge_counts = edge_counts.reshape(k, k) + edge_counts.reshape(k, k).T
        is_connected = edge_counts > 0
        np.fill_diagonal(edge_counts, 0)
        is_adjacent = (
            edge_counts > MIN_ADJACENT_EDGE_FRACTION * edge_counts.max(axis=1, keepdims=True)
        ) & has_dense_centroid[:, None]
        dips = np.full((k, k), np.inf)
        for a, b in np.argwhere(np.triu(is_adjacent | is_adjacent.T)):
            nearby_indices = np.flatnonzero((is_connected[a] | is_connected[b])[labels])
            rows = self.X[nearby_indices] - centroids[a]
            segment = centroids[b] - centroids[a]
            nearby_labels = labels[nearby_indices]
            in_pair = (nearby_labels == a) | (nearby_labels == b)
            if whiten:
                residuals = rows[in_pair] - np.outer(nearby_labels[in_pair] == b, segment)
                eigenvalues, eigenvectors = np.linalg.eigh(residuals.T @ residuals)
                whitening = eigenvectors / np.sqrt(
                    eigenvalues.clip(min=1e-6 * eigenvalues[-1] + 1e-300)
                )
                rows, segment = rows @ whitening, segment @ whitening
            dips[a, b] = dips[b, a] = _compute_dip(rows, segment, in_pair)
        return np.where(
            has_dense_centroid, dips.min(axis=1, where=is_adjacent, initial=np.inf), -np.inf
        )


def _compute_dip(rows: Matrix, segment: Vector, in_pair: np.ndarray) -> float:
    """Return the z-score of the drop in row counts in a cylinder from the origin to `segment`.

    `in_pair` marks the rows of the two clusters, which determine the cylinder's radius.
    """
    positions = rows @ segment / (segment @ segment or 1)
    squared_offsets = np.einsum("ij,ij->i", rows, rows) - positions**2 * (segment @ segment)
    squared_radius = np.sort(squared_offsets[in_pair])[int(CYLINDER_QUANTILE * in_pair.sum())]
    cylinder_positions = np.sort(
        positions[squared_offsets <= squared_radius + 1e-9 * (segment @ segment)]
    )
    window_bounds = [WINDOW_CENTERS - WINDOW_HALF_WIDTH, WINDOW_CENTERS + WINDOW_HALF_WIDTH]
    first, *middle, last = np.diff(cylinder_positions.searchsorted(window_bounds).T)[:, 0]
    peak, trough = min(first, last), min(middle)
    return float((peak - trough) / np.sqrt(peak + trough + 1))
