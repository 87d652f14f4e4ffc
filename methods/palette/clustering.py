"""Palette selection that minimises the squared quantization error.

Weighted k-means, initialised by splitting (Linde, Buzo and Gray, 1980): the clusters with the
highest scatter are split along their principal axis (Orchard and Bouman, 1991), with one Lloyd
iteration between rounds. Splitting continues beyond `n_colors`, and clusters are then merged by
Ward's criterion, which undoes poor early splits. Unlike the `kmeans` method, it is deterministic,
supports fixed centres, and assigns opaque pixels to opaque centres.
"""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Matrix
from methods.numerics.compiled import map_in_threads
from methods.palette import kernels
from methods.palette.colors import ALPHA_WEIGHT, GREY, OPAQUE, Colors, to_colors, to_points
from methods.palette.histogram import Histogram

MAX_EXTRA_CLUSTERS = 16
"""Clusters split beyond `n_colors`, then merged. More avoid poor local optima, but add rounds."""
MAX_SPLIT_ROUNDS = 40
MAX_LLOYD_ITERATIONS = 12
"""Like `MAX_SPLIT_ROUNDS`, bounds the run time at the cost of a slightly higher error."""
MIN_PARALLEL_POINTS = 12_000
"""Below this, the overhead of a second thread cancels its gain."""
# Moving a centre beyond its cluster's mean converges faster, for any factor below 2.
OVER_RELAXATION = 1.7
# Convergence threshold on the mean squared centre shift, in 8-bit levels.
TOLERANCE = 0.01
_LOWER_BOUNDS, _UPPER_BOUNDS = np.array([[-GREY] * 3 + [0], [GREY] * 3 + [OPAQUE * ALPHA_WEIGHT]])


def select_palette(histogram: Histogram, n_colors: int, fixed: Colors) -> Colors:
    """Return `fixed` followed by fitted colours, `n_colors` in total.

    The palette is shorter if `histogram` has too few bins.
    """
    if len(fixed) == n_colors:
        return fixed
    points = np.column_stack([to_points(histogram.bin_means), histogram.counts])
    alpha = histogram.bin_means[:, 3]
    groups = [points[alpha == OPAQUE], points[(alpha > 0) & (alpha < OPAQUE)]]
    means = [np.average(group[:, :4], 0, group[:, 4]) for group in groups if len(group)]
    clusters = _Clusters(np.vstack(groups), np.vstack([to_points(fixed), *means]), len(fixed))
    max_clusters = min(
        n_colors + min(n_colors, MAX_EXTRA_CLUSTERS), len(fixed) + len(clusters.points)
    )
    for round_index in range(MAX_SPLIT_ROUNDS):
        if len(clusters.centers) >= max_clusters:
            break
        clusters.split_clusters(max_clusters - len(clusters.centers), side=(-1) ** round_index)
        clusters.run_lloyd_iteration()
    clusters.merge_clusters(n_colors)
    for _ in range(MAX_LLOYD_ITERATIONS):
        if clusters.run_lloyd_iteration(OVER_RELAXATION) < TOLERANCE:
            break
    clusters.run_lloyd_iteration()
    return np.vstack([fixed, to_colors(clusters.centers[len(fixed) :])])


@dataclass
class _Clusters:
    points: Matrix
    """Shape (n_points, 5): four coordinates, then the weight."""
    centers: Matrix
    n_fixed: int
    """The number of leading centres that are never updated."""

    def run_lloyd_iteration(self, relaxation: float = 1.0) -> float:
        """Run one Lloyd iteration, drop empty clusters, and return the mean squared shift."""
        moments = self._compute_moments(n_moment_rows=1)
        mean_squared_shift = self._update_centers(moments, relaxation)
        is_active = moments[:, 0, 0] > 0
        is_active[: self.n_fixed] = True
        self.centers = self.centers[is_active]
        return mean_squared_shift

    def split_clusters(self, max_splits: int, side: int) -> None:
        """Split up to `max_splits` clusters along their principal axes.

        `side` (1 or -1) is the default direction of the new centre. A split that fails in one
        direction succeeds in the other.
        """
        moments = self._compute_moments(n_moment_rows=5)
        self._update_centers(moments)
        centers, weights = self.centers, moments[:, 0, :1]
        # The scatter is about the centre, which differs from the mean if the centre is fixed.
        residual_sums = moments[:, 0, 1:] - weights * centers
        cross = centers[:, :, None] * (residual_sums + weights * centers / 2)[:, None, :]
        scatters, axes = np.linalg.eigh(moments[:, 1:, 1:] - cross - cross.transpose(0, 2, 1))
        scatter, axis = scatters[:, -1].clip(0), axes[:, :, -1]
        axis[(residual_sums * axis).sum(axis=1) + side * 1e-6 * weights[:, 0] < 0] *= -1
        # Both halves of an opaque cluster stay opaque, unless the split is mainly along alpha.
        axis[(centers[:, 3] == 0) & (axis[:, 3] < 0.5), 3] = 0
        # The means of a normal distribution's halves are 0.8 standard deviations from its mean.
        offsets = axis * 0.8 * np.sqrt(scatter[:, None] / np.maximum(weights, 1))

        split_indices = np.argsort(-scatter, kind="stable")[:max_splits]
        split_indices = split_indices[scatter[split_indices] >= scatter.max() / 4]
        new_centers = centers[split_indices] + offsets[split_indices]
        self._shift_centers(-offsets * np.isin(np.arange(len(centers)), split_indices)[:, None])
        self.centers = np.vstack([self.centers, new_centers])

    def merge_clusters(self, n_clusters: int) -> None:
        """Merge clusters until `n_clusters` remain, by Ward's cost w w' / (w + w') |c - c'|²."""
        moments = self._compute_moments(n_moment_rows=1)
        self._update_centers(moments)
        centers, is_active = self.centers, np.ones(len(self.centers), bool)
        # A fixed centre has an effectively infinite weight.
        inverse_weights = 1 / np.maximum(moments[:, 0, 0], 1e-3)
        inverse_weights[: self.n_fixed] = 1e-30
        costs = np.array(
            [_compute_merge_costs(centers, inverse_weights, j) for j in range(len(centers))]
        )
        for _ in range(len(centers) - n_clusters):
            i, k = sorted(divmod(int(costs.argmin()), len(centers)))
            shift = (centers[k] - centers[i]) * inverse_weights[i] / inverse_weights[[i, k]].sum()
            is_opaque = i >= self.n_fixed and not centers[[i, k], 3].all()
            centers[i] += shift * (i >= self.n_fixed)
            centers[i, 3] *= not is_opaque
            inverse_weights[i] = 1 / (1 / inverse_weights[[i, k]]).sum()
            is_active[k] = False
            costs[i] = costs[:, i] = np.where(
                is_active, _compute_merge_costs(centers, inverse_weights, i), np.inf
            )
            costs[k] = costs[:, k] = np.inf
        self.centers = centers[is_active]

    def _compute_moments(self, n_moment_rows: int) -> Matrix:
        """Return each cluster's sum of w v v', v = (1, point), of shape (n_clusters, 5, 5).

        Only the first `n_moment_rows` rows are filled: 1 gives the weights and the weighted sums.
        """
        table = kernels.build_search_table(self.centers)

        def compute_partial_moments(points: Matrix) -> Matrix:
            moments = np.zeros((len(self.centers), 5, 5))
            kernels.add_moments(points, table, moments, n_moment_rows)
            return moments

        n_parts = 2 if len(self.points) > MIN_PARALLEL_POINTS else 1
        return np.sum(
            map_in_threads(compute_partial_moments, np.array_split(self.points, n_parts)), axis=0
        )

    def _update_centers(self, moments: Matrix, relaxation: float = 1.0) -> float:
        weights = moments[:, 0, :1]
        shifts = (moments[:, 0, 1:] - weights * self.centers) / np.maximum(weights, 1)
        shifts = self._shift_centers(relaxation * shifts) / relaxation
        return float((weights * shifts**2).sum() / weights.sum())

    def _shift_centers(self, shifts: Matrix) -> Matrix:
        """Add `shifts` to the centres, except to fixed centres and to the alpha of opaque ones.

        Return the masked shifts.
        """
        shifts[: self.n_fixed] = 0
        shifts[self.centers[:, 3] <= 0, 3] = 0
        self.centers = (self.centers + shifts).clip(_LOWER_BOUNDS, _UPPER_BOUNDS)
        return shifts


def _compute_merge_costs(centers: Matrix, inverse_weights: Matrix, j: int) -> Matrix:
    """Return Ward's cost of merging cluster `j` with each cluster.

    If either is opaque, so is the merged cluster, and the other incurs the entire change in alpha.
    """
    squared_differences, pair_divisors = (
        (centers - centers[j]) ** 2,
        inverse_weights + inverse_weights[j],
    )
    is_opaque = centers[:, 3] == 0
    alpha_divisors = (
        inverse_weights if is_opaque[j] else np.where(is_opaque, inverse_weights[j], pair_divisors)
    )
    costs = (
        squared_differences[:, :3].sum(axis=1) / pair_divisors
        + squared_differences[:, 3] / alpha_divisors
    )
    costs[j] = np.inf
    return costs
