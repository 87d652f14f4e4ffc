"""Selection of `n_clusters` by the silhouette, for `n_clusters="auto"`."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from methods.framework.progress import ProgressCallback, ignore_progress
from methods.kmeans.dithering import dither_discrete_columns
from methods.kmeans.null_reference import (
    compare_with_null_reference,
    compute_null_silhouette,
    run_structure_test,
)
from methods.kmeans.outlier_clusters import find_outlier_clusters, find_spurious_clusters
from methods.kmeans.search import Clustering, assign_to_centers, find_clusters, refine_centers
from methods.kmeans.silhouette import compute_silhouettes, sample_silhouette_rows
from methods.kmeans.silhouette_scan import MAX_EXHAUSTIVE_K, SilhouetteScan
from methods.kmeans.warm_start import is_clearly_better, iter_warm_clusterings
from methods.numerics.arrays import Integers, Mask, Matrix, Vector, iter_chunks
from methods.numerics.euclidean import compute_squared_distances
from methods.numerics.moments import compute_mean_and_variance
from methods.numerics.nearest_center import NearestCenterSearch
from methods.numerics.weighted_rows import (
    WeightedRows,
    build_coreset,
    count_distinct_rows,
    merge_duplicate_rows,
)
from schemas.errors import InvalidInputError
from schemas.methods.kmeans import ClusterChoice, KMeansParams

# Each k is fitted on at most this many rows. More reduce the variance of the inertias, and slow
# every selection.
MAX_SAMPLE_ROWS = 2_000
# Each repeated scan costs as much as the first.
MAX_SCANS = 3
# A judgement: a larger fraction of the rows is a cluster, however distant it is.
MAX_OUTLIER_FRACTION = 0.05
# In a refit, a smaller gain is no reason to change the clusters, even if it is significant. One new
# cluster among 50 separate ones gains about 0.015.
MIN_SILHOUETTE_GAIN = 0.005


@dataclass
class SelectionResult:
    """The selected clustering, and the scores that it was selected by."""

    scores: ClusterChoice
    clustering: Clustering
    """The clustering of all rows."""
    is_outlier: Mask
    """Shape `(n_rows,)`: the outliers, which were excluded from the selection and the centres."""
    silhouette_sample: WeightedRows
    """The rows on which the silhouettes were computed."""
    centers_by_k: list[Matrix]
    """The centres for each k, at index `k - 1`."""
    equals_fixed_k_fit: bool
    """Whether a fit with `n_clusters` set to the selected k gives the same clustering."""


def select_n_clusters(
    X: Matrix,
    weights: Vector | None,
    params: KMeansParams,
    progress: ProgressCallback = ignore_progress,
    previous_labels: Integers | None = None,
) -> SelectionResult:
    """Return the clustering of `X` with the best silhouette, up to `params.max_clusters`.

    A warm start from `previous_labels` is returned instead, unless its silhouette is clearly lower.
    """
    if count_distinct_rows(X, max_count=2) < 2:
        raise InvalidInputError("All rows are the same, so there are no clusters to count.")
    all_rows = rows = WeightedRows.from_matrix(X, weights)
    is_outlier = np.zeros(len(X), bool)
    for scan_index in count():
        scan = _scan_cluster_counts(rows, params, progress, scan_index)
        may_repeat, outliers = scan_index < MAX_SCANS - 1, is_outlier
        if may_repeat and find_outlier_clusters(scan.fits[scan.find_best_k() - 1]).any():
            outliers = _extend_outliers(all_rows, is_outlier, scan.fits)
        if (outliers == is_outlier).all():
            labels = None if previous_labels is None else previous_labels[~is_outlier]
            result, full_fit = _select_from_scan(scan, rows, params, labels)
            # The full search can isolate outliers that the scan's fit for the same k did not.
            if may_repeat and (
                find_outlier_clusters(full_fit).any()
                or find_spurious_clusters(result.clustering).any()
            ):
                fits = [full_fit, *scan.fits]
                outliers = _extend_outliers(all_rows, is_outlier, fits, result.clustering)
            if (outliers == is_outlier).all():
                break
        is_outlier = outliers
        rows = WeightedRows(all_rows.X[~is_outlier], all_rows.weights[~is_outlier])
    progress("refining centres", 0.8)
    if not is_outlier.any():
        return result
    clusters = assign_to_centers(all_rows, result.clustering.centers)
    clusters.n_init, result.scores.n_far_rows = result.clustering.n_init, int(is_outlier.sum())
    result.centers_by_k[len(clusters.centers) - 1] = clusters.centers
    return replace(result, clustering=clusters, is_outlier=is_outlier, equals_fixed_k_fit=False)


def _scan_cluster_counts(
    rows: WeightedRows, params: KMeansParams, progress: ProgressCallback, scan_index: int
) -> SilhouetteScan:
    def report_progress(stage: str, fraction: float) -> None:
        progress(stage, 0.8 * (1 - 0.5**scan_index * (1 - fraction / 2)))

    seed = params.random_state
    scan = SilhouetteScan(_sample_coreset(rows, seed), sample_silhouette_rows(rows, seed))
    null_silhouette = partial(compute_null_silhouette, scan.silhouette_sample, seed)
    scan.fit(params.max_clusters, seed, report_progress, null_silhouette)
    return scan


def _select_from_scan(
    scan: SilhouetteScan, rows: WeightedRows, params: KMeansParams, previous_labels: Integers | None
) -> tuple[SelectionResult, Clustering]:
    """Select k, and fit it on all of `rows`. Also return the full search's fit."""
    seed, n_init = params.random_state, None if params.n_init == "auto" else params.n_init
    max_k = MAX_EXHAUSTIVE_K if _is_slicing_lattice(scan, params) else scan.max_k
    k, null_silhouette, has_structure = compare_with_null_reference(scan, max_k, seed)

    # A full search may reach a lower inertia but a worse silhouette, so compare both solutions.
    candidates = [
        find_clusters(rows.X, k, rows.weights, n_init, seed),
        refine_centers(rows, scan.fits[k - 1].centers),
    ]
    if previous_labels is not None:
        candidates += iter_warm_clusterings(previous_labels, rows, k, range(2, max_k + 1))
    results = compute_silhouettes(scan.silhouette_sample, [fit.centers for fit in candidates])
    silhouettes = [result.mean or 0.0 for result in results]
    is_valid = [not find_spurious_clusters(fit).any() for fit in candidates]
    best_index = int((is_valid[1], silhouettes[1]) > (is_valid[0], silhouettes[0] + 1e-9))
    for warm_index in range(2, len(candidates)):
        gains = results[best_index].per_row - results[warm_index].per_row
        if not is_clearly_better(gains - MIN_SILHOUETTE_GAIN, scan.silhouette_sample.weights):
            best_index = warm_index
            break
    if (warm_k := len(candidates[best_index].centers)) != k:
        scan.include_k(warm_k, seed)
        k, null_silhouette, has_structure = run_structure_test(scan, warm_k, seed)
    clusters, inertia = candidates[best_index], [fit.inertia for fit in scan.fits]
    inertia[k - 1], scan.silhouettes[k - 1] = clusters.inertia, silhouettes[best_index]
    selection = ClusterChoice(
        k=list(range(1, len(inertia) + 1)),
        inertia=inertia,
        silhouette=scan.silhouettes,
        elbow=find_elbow(np.array(inertia)),
        best_silhouette=k,
        baseline_silhouette=null_silhouette,
        has_structure=has_structure,
        inertia_sample_size=MAX_SAMPLE_ROWS if len(rows.X) > MAX_SAMPLE_ROWS else None,
        silhouette_sample_size=None
        if scan.silhouette_sample is rows
        else len(scan.silhouette_sample.X),
    )
    clusters.n_init = candidates[0].n_init
    centers_by_k = [fit.centers for fit in scan.fits]
    centers_by_k[k - 1] = clusters.centers
    is_outlier = np.zeros(len(rows.X), bool)
    result = SelectionResult(
        selection, clusters, is_outlier, scan.silhouette_sample, centers_by_k, not best_index
    )
    return result, candidates[0]


def _is_slicing_lattice(scan: SilhouetteScan, params: KMeansParams) -> bool:
    """Return whether the best k is above `MAX_EXHAUSTIVE_K` only because columns are discrete."""
    if scan.find_best_k_without_outliers(scan.max_k) <= MAX_EXHAUSTIVE_K:
        return False
    seed = params.random_state
    if (dithered := dither_discrete_columns(scan.silhouette_sample, seed)) is None:
        return False
    dithered_scan = _scan_cluster_counts(dithered, params, ignore_progress, 0)
    return compare_with_null_reference(dithered_scan, scan.max_k, seed).k <= MAX_EXHAUSTIVE_K


def _extend_outliers(
    rows: WeightedRows,
    is_outlier: Mask,
    fits: list[Clustering],
    selected: Clustering | None = None,
) -> Mask:
    """Add the rows in the outlier clusters of `fits`, and in the spurious ones of `selected`."""
    max_weight = max(MAX_OUTLIER_FRACTION * rows.weights.sum(), 2)
    cluster_masks = [(selected, find_spurious_clusters(selected))] if selected else []
    for fit, mask in cluster_masks + [(fit, find_outlier_clusters(fit)) for fit in fits]:
        if mask.any():
            extended = is_outlier | mask[NearestCenterSearch(fit.centers).query(rows.X).labels]
            if (
                rows.weights @ extended <= max_weight
                and count_distinct_rows(rows.X[~extended], max_count=3) == 3
            ):
                is_outlier = extended
    return is_outlier


def _sample_coreset(rows: WeightedRows, seed: int) -> WeightedRows:
    X, weights = rows
    if len(X) <= MAX_SAMPLE_ROWS:
        return merge_duplicate_rows(rows)[0]
    mean = compute_mean_and_variance(X, weights)[0][None]
    squared_distances = np.concatenate(
        [compute_squared_distances(mean, X[chunk])[0] for chunk in iter_chunks(*X.shape)]
    )
    return build_coreset(rows, squared_distances, MAX_SAMPLE_ROWS, np.random.default_rng(seed))


def find_elbow(inertia: Vector) -> int:
    """Return the k at which `inertia` is farthest below its chord (Satopää et al., 2011)."""
    if len(inertia) == 2:
        return 2
    return int(np.argmax(np.linspace(inertia[0], inertia[-1], len(inertia)) - inertia)) + 1
