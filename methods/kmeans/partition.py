"""The state of Lloyd's algorithm: the assignment of rows to centres, updated as they move."""

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.compiled import map_in_threads
from methods.numerics.nearest_center import (
    CompiledNearestCenterSearch,
    compute_assigned_squared_distances,
    estimate_median,
    find_nearest_centers,
    split_into_chunks,
)
from methods.numerics.weighted_rows import WeightedRows

# In approximate moves, a lower value skips more rows, and misses more label changes.
APPROXIMATE_DRIFT_FACTOR = 1.5


class Partition:
    """Recomputes every distance at every move, in numpy, so that a small fit needs no numba."""

    centers: Matrix
    labels: Integers
    squared_distances: Vector
    """Each row's squared distance to its centre, as last computed."""
    inertia: float
    """The weighted sum of `squared_distances`."""
    cluster_sums: Matrix
    """Shape `(k, n_features + 1)`: the weighted sum of `row - origin`, then the total weight."""

    def __init__(self, rows: WeightedRows, centers: Matrix, origin: Vector | None = None) -> None:
        """`origin` must be central to the rows; the centres' median might be a single outlier."""
        self.rows, self.origin = rows, estimate_median(rows.X) if origin is None else origin
        self._initialize(centers)
        self.move_centers(centers)

    def _initialize(self, centers: Matrix) -> None:
        X, weights = self.rows
        self._weighted_offsets = (
            np.column_stack([X - self.origin, np.ones(len(X))]) * weights[:, None]
        )

    def move_centers(self, centers: Matrix, approximate: bool = False) -> None:
        """Reassign the rows. With `approximate`, a few labels may be stale until an exact move."""
        self.centers = centers
        self.labels, self.squared_distances = find_nearest_centers(self.rows.X, centers)
        self.inertia = float(self.rows.weights @ self.squared_distances)
        self.cluster_sums = (
            self.labels == np.arange(len(centers))[:, None]
        ) @ self._weighted_offsets

    def update_distances(self) -> None:
        """Recompute `squared_distances` and `inertia`, if a move left them stale."""

    @property
    def sizes(self) -> Vector:
        return self.cluster_sums[:, -1]

    def compute_means(self) -> Matrix:
        """Return the means. An empty cluster gets one of the rows farthest from a centre."""
        is_empty = self.sizes <= 0
        means = self.cluster_sums[:, :-1] / np.where(is_empty, 1, self.sizes)[:, None] + self.origin
        if is_empty.any():
            self.update_distances()
            means[is_empty] = self.rows.X[np.argsort(-self.squared_distances)[: is_empty.sum()]]
        return means


class BoundedPartition(Partition):
    """Uses distance bounds to skip the rows whose label cannot have changed (Hamerly, 2010)."""

    margins: Vector
    """Each row's distance to its second centre minus that to its nearest, as last computed."""

    def _initialize(self, centers: Matrix) -> None:
        n_rows, n_features = self.rows.X.shape
        self.centers, self.inertia = centers, 0.0
        self.labels = np.full(n_rows, -1)
        self.squared_distances, self.margins, self._accumulated_drift = np.zeros((3, n_rows))
        self.cluster_sums = np.zeros((len(centers), n_features + 1))
        self._min_weight = self.rows.weights.min()

    def move_centers(self, centers: Matrix, approximate: bool = False) -> None:
        from methods.kmeans.kernels import accumulate_rows, find_rows_to_reassign

        X, weights = self.rows
        shifts = np.linalg.norm(centers - self.centers, axis=1)
        *_, second_largest, largest = np.sort(np.append(shifts, 0))
        drift = shifts + np.where(shifts == largest, second_largest, largest)
        # In d dimensions, only about 1 / sqrt(d) of a centre's shift is towards any one row.
        drift_factor = (
            min(1.0, APPROXIMATE_DRIFT_FACTOR / X.shape[1] ** 0.5) if approximate else 1.0
        )
        search = CompiledNearestCenterSearch(centers, self.origin)

        def reassign_chunk(chunk: slice) -> tuple[float, Integers, Integers]:
            state = self.labels[chunk], self.margins[chunk], self._accumulated_drift[chunk]
            rows = chunk.start + find_rows_to_reassign(*state, drift, drift_factor)
            old_labels = self.labels[rows]
            new_labels, squared_distances, second_squared_distances = search.query_two_nearest(
                X, rows
            )
            inertia_change = weights[rows] @ (squared_distances - self.squared_distances[rows])
            self.labels[rows] = new_labels
            self.squared_distances[rows] = squared_distances
            self._accumulated_drift[rows] = 0
            self.margins[rows] = np.sqrt(second_squared_distances) - np.sqrt(squared_distances)
            changed = old_labels != new_labels
            return inertia_change, rows[changed], old_labels[changed]

        for inertia_change, moved, old_labels in map_in_threads(
            reassign_chunk, split_into_chunks(len(X), *centers.shape)
        ):
            self.inertia += inertia_change
            accumulate_rows(
                X, moved, weights[moved], self.labels[moved], self.origin, self.cluster_sums
            )
            removed = moved[old_labels >= 0]
            accumulate_rows(
                X,
                removed,
                -weights[removed],
                old_labels[old_labels >= 0],
                self.origin,
                self.cluster_sums,
            )
        # Clear the rounding residue in the sums of a cluster that became empty.
        self.cluster_sums[self.sizes < self._min_weight / 2] = 0
        self.centers = centers

    def update_distances(self) -> None:
        self.squared_distances = compute_assigned_squared_distances(
            self.rows.X, self.centers, self.labels
        )
        self.inertia = float(self.rows.weights @ self.squared_distances)
