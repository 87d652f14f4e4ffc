"""Warnings about a k-means fit."""

from methods.framework.fit_result import WarningList
from methods.kmeans.model_selection import SelectionResult
from schemas.errors import quote_names

# Below this mean Jaccard index, a cluster's best match overlaps little more than half of it.
MIN_STABLE_JACCARD = 0.6


def warn_about_selection(result: SelectionResult, max_clusters: int, warnings: WarningList) -> None:
    selection = result.scores
    k, max_k = selection.best_silhouette, selection.k[-1]
    if not selection.has_structure:
        warnings.add(
            "no_cluster_structure",
            f"No k from 2 to {max_k} shows clearly separate groups: the best silhouette "
            f"is {selection.silhouette[k - 1] or 0:.2f}, at k = {k}, and reference data without "
            f"clusters gives {selection.baseline_silhouette:.2f}. Treat the clusters as an "
            "arbitrary partition of the data, or try other features."
            + (f" Outliers excluded: {selection.n_far_rows:,}." if selection.n_far_rows else ""),
        )
    elif max_k == max_clusters and k >= 0.95 * max_k:
        warnings.add(
            "max_clusters_reached",
            f"The search ended at its limit of {max_k} clusters, with the best silhouette at {k}. "
            "There may be more: raise max_clusters, or set n_clusters.",
        )
    if selection.has_structure and selection.n_far_rows:
        warnings.add(
            "far_rows",
            f"{selection.n_far_rows:,} of {len(result.is_outlier):,} rows are far from all the "
            "others. They are labelled with their nearest cluster, but did not affect n_clusters "
            "or the centres. /predict gives them the highest outlier scores: check "
            "them for errors, or set 'log' for skewed features.",
        )


def warn_about_unstable_clusters(stability: list[float | None], warnings: WarningList) -> None:
    if unstable := [
        label
        for label, jaccard in enumerate(stability)
        if jaccard is not None and jaccard < MIN_STABLE_JACCARD
    ]:
        warnings.add(
            "unstable_clusters",
            f"The clusters labelled {quote_names(unstable)} are unstable under resampling: "
            f"their stability (bootstrap Jaccard index) is below {MIN_STABLE_JACCARD}. "
            "Do not interpret them as groups; lower n_clusters.",
        )
