"""The hierarchical clustering estimator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from methods.framework import distance_matrix
from methods.framework.capabilities import Capabilities
from methods.framework.estimator import Clusterer, OutputArrays, ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, PreparedInput, WarningList
from methods.framework.matrix_kind import MatrixKind
from methods.framework.parameters import validate_params
from methods.framework.tiny_clusters import warn_about_tiny_clusters
from methods.hierarchical.model_selection import dissolve_tiny_clusters, select_n_clusters
from methods.hierarchical.report import build_dendrogram_plot
from methods.hierarchical.tree import MergeTree
from methods.numerics.arrays import Integers, Matrix, make_numbered_names, order_by_size
from methods.numerics.euclidean import compute_squared_distances
from methods.numerics.neighbors import NeighborIndex
from methods.numerics.sparse import to_dense
from methods.numerics.weighted_rows import (
    WeightedRows,
    check_enough_distinct,
    merge_duplicate_rows,
)
from methods.reporting.context import ReportContext
from schemas.errors import InvalidInputError, quote_names
from schemas.methods.hierarchical import HierarchicalParams, HierarchicalSummary

MAX_REPORTED_HEIGHTS = 200
# The cost of one feature of one pair in scipy's `pdist`, in the units of `Limits.check_work`.
PDIST_RELATIVE_COST = 8


class HierarchicalClustering(Clusterer[HierarchicalParams]):
    """Agglomerative clustering, with the merge heights of R's `hclust`.

    A row is assigned to the cluster of its nearest training row. `transform` returns its distance
    to each cluster: to the mean or, for a distance matrix, the mean distance to the members.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        The number of clusters. "auto" selects it from 2 to 10 by the mean silhouette.
    linkage : {"ward", "average", "complete"}, default="ward"
        The distance between clusters. "ward" is R's `ward.D2`.
    metric : {"auto", "euclidean", "precomputed"}, default="auto"
        "auto" is "precomputed" for a distance matrix, else "euclidean".

    Attributes
    ----------
    children_ : ndarray of shape (n_samples - 1, 2)
        The two nodes of each merge. Merge `i` creates the node `n_samples + i`.
    distances_ : ndarray of shape (n_samples - 1,)
        The height of each merge, ascending.
    training_rows_ : ndarray of shape (n_samples, n_features) or None
        The leaves of the tree. None if `metric` is "precomputed".
    nearest_objects_ : ndarray of shape (n_samples,) or None
        If `metric` is "precomputed", the first object at distance 0 from each object.
    leaf_labels_ : ndarray of shape (n_samples,)
        The cluster of each leaf. Unlike `labels_`, a stored model has it.
    """

    name = "hierarchical"
    Params = HierarchicalParams
    Summary = HierarchicalSummary
    capabilities = Capabilities(supports_recut=True, prediction_width=1)
    _reuses_tree = False

    def get_capabilities(self) -> Capabilities:
        matrix_kind = MatrixKind.DISTANCES if self._is_precomputed else None
        return replace(self.capabilities, matrix_kind=matrix_kind)

    @property
    def _is_precomputed(self) -> bool:
        return self.params.metric == "precomputed"

    def prepare_input(self, fit_input: FitInput) -> PreparedInput:
        X, warnings, metric = fit_input.X, WarningList(), self.params.metric
        if metric == "auto":
            is_matrix = distance_matrix.is_distance_matrix(X, fit_input, warnings)
            metric = "precomputed" if is_matrix else "euclidean"
        if metric == "precomputed":
            X = distance_matrix.complete_distance_matrix(X, fit_input, warnings)
        return PreparedInput(X, warnings, resolved_params={"metric": metric})

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X, warnings, n_clusters = fit_input.X, WarningList(), self.params.n_clusters
        if not self._reuses_tree:
            self.children_, self.distances_ = self._build_tree(fit_input)
            self.training_rows_ = None if self._is_precomputed else X.copy()
            self.nearest_objects_ = X.argmin(axis=1) if self._is_precomputed else None
        tree = MergeTree(self.children_, self.distances_)
        if n_clusters == "auto":
            labels = tree.cut(select_n_clusters(tree, X, self._is_precomputed))
            labels = dissolve_tiny_clusters(labels, X, self._is_precomputed, warnings)
        else:
            check_enough_distinct(n_clusters, tree.n_distinct_rows)
            labels = tree.cut(n_clusters)
        if self.nearest_objects_ is not None:
            _check_equal_objects_share_cluster(labels, self.nearest_objects_, fit_input)
        order = order_by_size(np.bincount(labels), _compute_cluster_means(X, labels))
        if fit_input.previous:
            order = fit_input.previous.reorder(order, labels)
        self.leaf_labels_ = np.argsort(order)[labels]
        warn_about_tiny_clusters(np.bincount(self.leaf_labels_), warnings)
        return FitResult(
            self._build_summary(fit_input),
            warnings,
            resolved_params={"n_clusters": len(order)},
            labels=self.leaf_labels_,
            compute_held_out_statistics=partial(self._compute_held_out_statistics, X),
        )

    def prepare_recut(self, n_clusters: int) -> Self:
        params = validate_params(self.Params, dict(self.params) | {"n_clusters": n_clusters})
        estimator = self.from_params(params)
        estimator._reuses_tree = True
        return estimator.set_fitted_state(self.get_fitted_state())

    def _build_tree(self, fit_input: FitInput) -> MergeTree:
        from scipy.spatial.distance import pdist, squareform

        X, limits, linkage = fit_input.X, fit_input.limits, self.params.linkage
        remedy = "Fit on a sample, or use 'reduce'"
        if self._is_precomputed:
            limits.check("max_pairwise_rows", len(X), "rows", "Send fewer objects")
            return MergeTree.from_distances(squareform(X, checks=False), linkage)
        if linkage != "ward":
            limits.check("max_pairwise_rows", len(X), "rows", "Set linkage=ward")
            limits.check_work(PDIST_RELATIVE_COST * X.size * len(X) / 2, remedy)
            return MergeTree.from_distances(pdist(X), linkage)

        from methods.hierarchical.ward import build_ward_tree, estimate_ward_operations

        limits.check("max_neighbor_rows", len(X), "rows", "Fit on a sample")
        first_rows, inverse = _find_distinct_rows(X)
        limits.check_work(estimate_ward_operations(len(first_rows), X.shape[1]), remedy)
        return build_ward_tree(X, first_rows[inverse], fit_input.progress)

    def _build_summary(self, fit_input: FitInput) -> HierarchicalSummary:
        labels, sizes = self.leaf_labels_, np.bincount(self.leaf_labels_)
        centers = None
        if not self._is_precomputed:
            means = fit_input.to_original(self._cluster_means)
            centers = _compute_cluster_means(fit_input.original, labels) if means is None else means
        return HierarchicalSummary(
            n_clusters=len(sizes),
            sizes=sizes.tolist(),
            centers=None if centers is None else centers.tolist(),
            merge_heights=self.distances_[-MAX_REPORTED_HEIGHTS:].tolist(),
        )

    @cached_property
    def _cluster_means(self) -> Matrix:
        assert self.training_rows_ is not None
        return _compute_cluster_means(self.training_rows_, self.leaf_labels_)

    @cached_property
    def _labeled_index(self) -> tuple[NeighborIndex, Integers]:
        """The index of the distinct training rows, and their clusters."""
        assert self.training_rows_ is not None
        rows = _find_distinct_rows(self.training_rows_)[0]
        return NeighborIndex(self.training_rows_[rows]), self.leaf_labels_[rows]

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names("distance", int(self.leaf_labels_.max()) + 1, start=0)

    def transform_array(self, X: Matrix) -> Matrix:
        if not self._is_precomputed:
            return np.sqrt(compute_squared_distances(X, self._cluster_means))
        distance_matrix.check_new_distances(X)
        return _compute_cluster_means(X.T, self.leaf_labels_).T

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        if self._is_precomputed:
            distance_matrix.check_new_distances(X)
            return {"labels": self.leaf_labels_[X.argmin(axis=1)]}, X.min(axis=1, keepdims=True)
        index, index_labels = self._labeled_index
        labels = index_labels[index.query_nearest(X)[1]]
        return {"labels": labels}, self.transform_array(X).min(axis=1, keepdims=True)

    def _compute_held_out_statistics(self, X: Matrix, rows: Integers) -> Matrix:
        """Return the distance to the nearest other object, or to the nearest leave-one-out mean.

        Without one of its n rows, a cluster's mean is n / (n - 1) times as far from that row.
        """
        if self._is_precomputed:
            return np.partition(X[rows], 1, axis=1)[:, [1]]
        distances, labels = self.transform_array(X[rows]), self.leaf_labels_[rows]
        sizes, cells = np.bincount(self.leaf_labels_)[labels], (np.arange(len(rows)), labels)
        distances[cells] = np.where(
            sizes > 1, distances[cells] * sizes / np.maximum(sizes - 1, 1), np.inf
        )
        return distances.min(axis=1, keepdims=True)

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from super().build_report(context)
        names = context.features if self._is_precomputed else context["cluster_view"].get("names")
        tree = MergeTree(self.children_, self.distances_)
        yield build_dendrogram_plot(tree, self.leaf_labels_, names, context.cluster_labels)

    @classmethod
    def warm_up(cls) -> None:
        cls().fit_array(np.eye(5).repeat(2, axis=0)).predict_labels(np.eye(5))


def _find_distinct_rows(X: Matrix) -> tuple[Integers, Integers]:
    """Return the index of each distinct row's first occurrence, and each row's distinct row."""
    inverse = merge_duplicate_rows(WeightedRows.from_matrix(X))[1]
    return np.unique(inverse, return_index=True)[1], inverse


def _compute_cluster_means(X: Matrix, labels: Integers) -> Matrix:
    from scipy.sparse import csc_array

    members = csc_array((np.ones(len(X)), labels, np.arange(len(X) + 1)))
    return to_dense(members.tocsr() @ X) / np.bincount(labels)[:, None]


def _check_equal_objects_share_cluster(
    labels: Integers, nearest: Integers, fit_input: FitInput
) -> None:
    """Raise an error if an object's nearest object, at distance 0, is in another cluster."""
    if (rows := np.flatnonzero(labels[nearest] != labels)).size:
        names = [fit_input.features[row] for row in (nearest[rows[0]], rows[0])]
        raise InvalidInputError(
            f"The objects {quote_names(names)} are at distance 0, but their other distances put "
            "them in different clusters. Give them a positive distance, or exclude one of them."
        )
