"""The HDBSCAN estimator."""

import numpy as np

from methods.density.core_points import NOISE, CorePointClusterer
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.hdbscan.model_selection import select_parameters
from methods.hdbscan.spanning_tree import MutualReachabilityTree
from methods.numerics.arrays import Integers, Vector
from methods.numerics.neighbors import NeighborIndex, estimate_search_operations
from methods.numerics.partition_score import is_embedding
from schemas.errors import InvalidInputError
from schemas.methods.dbscan import DensitySummary
from schemas.methods.hdbscan import HDBSCANParams

# For "auto". Smaller values detect smaller clusters, and split real clusters more often.
MIN_CLUSTER_FRACTION = 0.015
MAX_AUTO_MIN_SAMPLES = 10


class HDBSCAN(CorePointClusterer[HDBSCANParams]):
    """Hierarchical density-based clustering (Campello, Moulavi and Sander, 2013).

    Builds an approximate minimum spanning tree of mutual reachability distances, and selects
    clusters from its condensed tree. Every clustered row is stored as a core point for prediction.
    The outlier statistic is the distance to the nearest core point, not GLOSH.

    If the rows are embeddings and the first three parameters are "auto", `select_parameters`
    chooses them, and noise is assigned. Otherwise "auto" selects by "eom", and keeps the noise.

    Parameters
    ----------
    min_cluster_size : int or "auto", default="auto"
        The minimum number of rows in a cluster.
    min_samples : int or "auto", default="auto"
        The neighbour, counting the row itself, whose distance is the core distance.
    cluster_selection_method : {"auto", "eom", "leaf"}, default="auto"
        Select by excess of mass, or select the leaves of the condensed tree.
    assign_noise : bool or "auto", default="auto"
        Whether to assign every row to its nearest cluster.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training row; -1 is noise.
    components_ : ndarray of shape (n_core_points, n_features)
        The distinct clustered rows.
    core_labels_ : ndarray of shape (n_core_points,)
        The cluster of each core point.
    radii_ : ndarray of shape (n_core_points,) or None
        The distance within which a row is assigned to each core point. None with `assign_noise`.
    """

    name = "hdbscan"
    Params = HDBSCANParams
    Summary = DensitySummary

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X, warnings = fit_input.X, WarningList()
        fit_input.limits.check("max_neighbor_rows", len(X), "rows", "Fit on a sample")
        min_cluster_size, min_samples = self._resolve_sizes(len(X))
        method, assign_noise = self.params.cluster_selection_method, self.params.assign_noise
        fit_input.limits.check_work(
            estimate_search_operations(X, min_samples), "Fit on a sample, or use 'reduce'"
        )
        fit_input.progress("finding neighbours", 0.0)
        is_automatic = self.params.min_cluster_size == self.params.min_samples == method == "auto"
        selection = None
        if is_automatic and is_embedding(X, fit_input.vectors):
            selection = select_parameters(X)
        if selection:
            tree, min_cluster_size, min_samples, method = selection
        else:
            tree = MutualReachabilityTree.build(X, min_samples)
        method = "eom" if method == "auto" else method
        assign_noise = bool(selection) if assign_noise == "auto" else assign_noise
        fit_input.progress("choosing clusters", 0.6)
        labels = tree.extract_clusters(min_cluster_size, method)
        if (labels == NOISE).all():
            labels[:] = 0
            warnings.add(
                "one_cluster",
                f"No low-density region separates the rows into groups of {min_cluster_size:,} or "
                "more, so there is one cluster. Lower min_cluster_size or, for groups that touch "
                "or overlap, use gaussian_mixture or kmeans.",
            )
        self.radii_ = None if assign_noise else _compute_radii(tree, labels)
        summary, row_labels, compute_held_out = self.set_core_points(
            tree.rows, tree.inverse, labels, fit_input
        )
        if summary.n_noise > len(X) / 2:
            warnings.add(
                "mostly_noise",
                f"{summary.n_noise:,} of {len(X):,} rows are noise. Lower min_samples, use fewer "
                "features, or set assign_noise=true.",
            )
        return FitResult(
            summary,
            warnings,
            resolved_params={
                "min_cluster_size": min_cluster_size,
                "min_samples": min_samples,
                "cluster_selection_method": method,
                "assign_noise": assign_noise,
            },
            labels=row_labels,
            compute_held_out_statistics=compute_held_out,
        )

    def _resolve_sizes(self, n_rows: int) -> tuple[int, int]:
        min_cluster_size, min_samples = self.params.min_cluster_size, self.params.min_samples
        if min_cluster_size == "auto":
            min_cluster_size = min(
                n_rows, max(5, round(max(MIN_CLUSTER_FRACTION * n_rows, n_rows**0.5 / 1.5)))
            )
        if min_samples == "auto":
            min_samples = min(min_cluster_size, MAX_AUTO_MIN_SAMPLES)
        for name, value in ("min_cluster_size", min_cluster_size), ("min_samples", min_samples):
            if value > n_rows:
                raise InvalidInputError(
                    f"{name} is {value:,}, but the table has {n_rows:,} rows. Lower it."
                )
        return min_cluster_size, min_samples

    def get_radii(self, core_indices: Integers) -> Vector | float:
        return np.inf if self.radii_ is None else self.radii_[core_indices]


def _compute_radii(tree: MutualReachabilityTree, labels: Integers) -> Vector:
    """Return each clustered row's radius: the longest tree edge within its cluster.

    The radius is capped just below the distance to the nearest noise row.
    """
    X, is_clustered = tree.rows.X, labels != NOISE
    sources, targets, lengths = tree.edges
    is_internal = is_clustered[sources] & (labels[sources] == labels[targets])
    max_lengths = np.zeros(labels.max() + 1)
    np.maximum.at(max_lengths, labels[sources[is_internal]], lengths[is_internal])
    radii = max_lengths[labels[is_clustered]]
    if not is_clustered.all():
        radii = np.minimum(
            radii, NeighborIndex(X[~is_clustered]).query_nearest(X[is_clustered])[0] * (1 - 1e-9)
        )
    return radii
