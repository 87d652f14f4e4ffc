"""The base class of DBSCAN and HDBSCAN: prediction by the nearest core point."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csc_array

from methods.framework.estimator import Clusterer, OutputArrays, ParamsT
from methods.framework.fit_input import FitInput
from methods.numerics.arrays import Integers, Mask, Matrix, Vector, order_by_size
from methods.numerics.neighbors import NeighborIndex
from methods.numerics.sparse import to_dense
from methods.numerics.weighted_rows import WeightedRows
from schemas.methods.dbscan import DensitySummary

NOISE = -1


class CorePointClusterer(Clusterer[ParamsT]):
    """Assigns a row to the cluster of its nearest core point, if within that point's radius.

    Attributes
    ----------
    components_ : ndarray of shape (n_core_points, n_features)
        The distinct core points.
    core_labels_ : ndarray of shape (n_core_points,)
        The cluster of each core point.
    """

    def set_core_points(
        self,
        rows: WeightedRows,
        inverse: Integers,
        core_labels: Integers,
        fit_input: FitInput,
        known_distances: Vector | float = np.nan,
    ) -> tuple[DensitySummary, Integers, Callable[[Integers], Matrix]]:
        """Store the core points, label the other rows, and order the clusters.

        `core_labels` has one entry per distinct row in `rows`, which is -1 unless the row is a core
        point. `inverse` maps each training row to its distinct row. `known_distances` has each
        distinct row's distance to the nearest other core point, or NaN if that needs a search.

        Return the summary, the labels of the training rows, and `compute_held_out_statistics`.
        """
        is_core, labels = core_labels != NOISE, core_labels.copy()
        self.components_, self.core_labels_ = rows.X[is_core], core_labels[is_core]
        self._neighbors = NeighborIndex(self.components_)
        distances = np.full(len(labels), known_distances)
        if not is_core.all():
            labels[~is_core], distances[~is_core] = self.transform_array(rows.X[~is_core]).T

        shifted_labels = labels[inverse] - NOISE
        counts = np.bincount(shifted_labels)
        n_rows = len(shifted_labels)
        members = csc_array((np.ones(n_rows), shifted_labels, np.arange(n_rows + 1))).tocsr()
        sums = to_dense(members @ fit_input.original)
        sizes, centers = counts[1:], sums[1:] / counts[1:, None]
        order = order_by_size(sizes, centers)
        if fit_input.previous:
            order = fit_input.previous.reorder(order, labels[inverse])
        self.core_labels_ = np.argsort(order)[self.core_labels_]
        summary = DensitySummary(
            n_clusters=len(sizes),
            sizes=sizes[order].tolist(),
            n_noise=int(counts[0]),
            centers=centers[order].tolist(),
        )
        held_out = partial(self._compute_held_out_statistics, rows.X, inverse, is_core, distances)
        return summary, np.append(NOISE, np.argsort(order))[shifted_labels], held_out

    def get_radii(self, core_indices: Integers) -> Vector | float:
        """Return the maximum distance at which a row is assigned to each of these core points."""
        raise NotImplementedError

    @cached_property
    def _neighbors(self) -> NeighborIndex:
        return NeighborIndex(self.components_)

    @property
    def output_names(self) -> list[str]:
        return ["label", "distance_to_core"]

    def transform_array(self, X: Matrix) -> Matrix:
        distances, nearest = self._neighbors.query_nearest(X)
        labels = np.where(distances <= self.get_radii(nearest), self.core_labels_[nearest], NOISE)
        return np.column_stack([labels, distances])

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        Z = self.transform_array(X)
        return {"labels": Z[:, 0].astype(np.int64)}, Z[:, 1:]

    def _compute_held_out_statistics(
        self, X: Matrix, inverse: Integers, is_core: Mask, known_distances: Vector, rows: Integers
    ) -> Matrix:
        """Return the distance from each of `X[inverse[rows]]` to its nearest core point.

        A core point without a duplicate in `rows` is excluded from its own search.
        """
        indices = inverse[rows]
        has_duplicate = np.bincount(indices)[indices] > 1
        distances = np.where(is_core[indices] & has_duplicate, 0, known_distances[indices])
        if (is_unknown := np.isnan(distances)).any():
            nearest, neighbors = self._neighbors.query(X[indices[is_unknown]], 2)
            radii = self.get_radii(neighbors[:, 0])
            distances[is_unknown] = np.where(np.isinf(nearest[:, 1]), radii, nearest[:, 1])
        return distances[:, None]

    @classmethod
    def warm_up(cls) -> None:
        cls().fit_array(np.eye(4))
