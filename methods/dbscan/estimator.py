"""The DBSCAN estimator."""

import numpy as np

from methods.dbscan.eps_selection import select_eps
from methods.dbscan.graph import NeighborGraph
from methods.density.core_points import NOISE, CorePointClusterer
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.numerics.arrays import Integers, sample_row_indices
from methods.numerics.neighbors import NeighborIndex, estimate_search_operations
from methods.numerics.weighted_rows import WeightedRows, merge_duplicate_rows
from schemas.errors import InvalidInputError
from schemas.methods.dbscan import DBSCANParams, DBSCANSummary

# Neighbours queried per row. Selecting eps needs more, to span sparse parts of a thin cluster.
N_NEIGHBORS_AUTO_EPS, N_NEIGHBORS_FIXED_EPS = 32, 8


class DBSCAN(CorePointClusterer[DBSCANParams]):
    """Density-based clustering (Ester, Kriegel, Sander and Xu, 1996).

    A core point has at least `min_samples` rows, itself included, within `eps`. Core points within
    `eps` of each other share a cluster. Any other row within `eps` of a core point is a border
    point, and gets the cluster of the nearest one. The remaining rows are noise.

    Parameters
    ----------
    eps : float or "auto", default="auto"
        The neighbourhood radius. "auto" selects it from the most stable range of radii.
    min_samples : int or "auto", default="auto"
        The minimum neighbourhood size of a core point, including the point itself.

    Attributes
    ----------
    components_ : ndarray of shape (n_core_points, n_features)
        The core points. Unlike in scikit-learn, duplicates are merged and the order may differ.
    core_labels_ : ndarray of shape (n_core_points,)
        The cluster of each core point.
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training row; -1 is noise.
    eps_ : float
        The resolved `eps`.
    """

    name = "dbscan"
    Params = DBSCANParams
    Summary = DBSCANSummary

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X, warnings = fit_input.X, WarningList()
        fit_input.limits.check("max_neighbor_rows", len(X), "rows", "Fit on a sample")
        rows, inverse = merge_duplicate_rows(WeightedRows.from_matrix(X))
        graph, eps, min_samples = self._build_graph(rows, fit_input)
        if graph.core_distances.min() > eps:
            raise InvalidInputError(self._format_all_noise_error(rows, eps, min_samples))

        fit_input.progress("connecting core points", 0.8)
        is_core, core_labels = graph.find_clusters(rows.X, eps)
        self.eps_, labels = eps, np.full(len(is_core), NOISE)
        labels[is_core] = core_labels
        density_summary, row_labels, compute_held_out = self.set_core_points(
            rows, inverse, labels, fit_input, graph.get_nearest_core_distances(eps)
        )
        summary = DBSCANSummary(**dict(density_summary), n_core=int(rows.weights[is_core].sum()))
        _add_warnings(summary, len(X), eps, warnings)
        return FitResult(
            summary,
            warnings,
            resolved_params={"eps": eps, "min_samples": min_samples},
            labels=row_labels,
            compute_held_out_statistics=compute_held_out,
        )

    def _build_graph(
        self, rows: WeightedRows, fit_input: FitInput
    ) -> tuple[NeighborGraph, float, int]:
        """Return the neighbour graph, and the resolved `eps` and `min_samples`."""
        eps, min_samples, n_rows = self.params.eps, self.params.min_samples, int(rows.weights.sum())
        if min_samples == "auto":
            min_samples = min(n_rows, _compute_default_min_samples(n_rows) if eps == "auto" else 5)
        if min_samples > n_rows:
            raise InvalidInputError(
                f"min_samples is {min_samples:,}, but the table has {n_rows:,} rows. Lower it."
            )
        k = max(min_samples, N_NEIGHBORS_AUTO_EPS if eps == "auto" else N_NEIGHBORS_FIXED_EPS)
        fit_input.limits.check_work(
            estimate_search_operations(rows.X, k), "Fit on a sample, or use 'reduce'"
        )
        if eps == "auto":
            graph = NeighborGraph.build(rows, min_samples, k, np.inf, fit_input.progress)
            fit_input.progress("choosing eps", 0.6)
            eps = select_eps(rows, graph, min_samples)
        else:
            graph = NeighborGraph.build(rows, min_samples, k, eps, fit_input.progress)
        return graph, eps, min_samples

    def _format_all_noise_error(self, rows: WeightedRows, eps: float, min_samples: int) -> str:
        k = min(min_samples, len(rows.X))
        distances, _ = NeighborIndex(rows.X).query(rows.X[sample_row_indices(len(rows.X), 200)], k)
        return (
            f"No row has {min_samples} rows within eps = {eps:.3g}, so all are noise. "
            f"After scaling, a typical row needs {np.median(distances[:, -1]):.3g}. "
            "Raise eps, or omit it to estimate it from the data."
        )

    def get_radii(self, core_indices: Integers) -> float:
        return self.eps_


def _compute_default_min_samples(n_rows: int) -> int:
    """Return the default `min_samples`, which grows with log(n_rows).

    With more rows, random chains of points are more likely to connect separate clusters.
    """
    return max(4, round(3 * np.log(n_rows) - 10))


def _add_warnings(summary: DBSCANSummary, n_rows: int, eps: float, warnings: WarningList) -> None:
    if summary.n_noise > n_rows / 2:
        warnings.add(
            "mostly_noise",
            f"{summary.n_noise:,} of {n_rows:,} rows are noise at eps = {eps:.3g}. "
            "Raise eps, lower min_samples, or use fewer features.",
        )
    elif summary.n_clusters == 1:
        warnings.add(
            "one_cluster",
            f"At eps = {eps:.3g} no low-density region separates the rows, so there is one "
            "cluster. For groups that touch or overlap, use gaussian_mixture or kmeans.",
        )
