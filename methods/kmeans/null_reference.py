"""Test for cluster structure, against k-means on a unimodal null reference distribution.

As with the gap statistic, the fit is compared with fits on data without clusters. A fixed threshold
fails: a uniform line split in two has a silhouette over 0.6, and a skewed one 0.8. The reference
tables preserve the columns' correlations, skew and discreteness, but each column is unimodal
(Helgeson, Vock and Bair, 2021).
"""

from typing import NamedTuple

import numpy as np

from methods.kmeans.search import find_clusters
from methods.kmeans.silhouette import compute_silhouettes
from methods.kmeans.silhouette_scan import MAX_EXHAUSTIVE_K, SilhouetteScan
from methods.numerics.arrays import Matrix
from methods.numerics.weighted_rows import (
    WeightedRows,
    count_distinct_rows,
    merge_duplicate_rows,
    sample_by_weight,
)

# The size and number of the reference tables, and the cells above which one table suffices. More
# reduce the variance of the baseline, and cost time.
MAX_REFERENCE_ROWS, REFERENCE_COUNT, MIN_LOW_VARIANCE_CELLS = 500, 4, 20_000
# Above this silhouette the clusters are nearly points, whatever the baseline is.
SUFFICIENT_SILHOUETTE = 0.95
# From this many features, a relative inertia reduction against the reference also shows structure.
MIN_WIDE_FEATURES = 10
MIN_INERTIA_REDUCTION = 0.05
# The levels of a short ordinal scale, and the approximate fraction of its variance that a normal
# column loses when it is rounded to one.
MAX_ORDINAL_LEVELS, DISCRETIZATION_VARIANCE_LOSS = 7, 0.08
# Above this fraction of the variance in one direction, the data is treated as one-dimensional.
MIN_COLLINEAR_VARIANCE_RATIO = 0.9999


class StructureTest(NamedTuple):
    k: int
    baseline_silhouette: float
    has_structure: bool


def compare_with_null_reference(scan: SilhouetteScan, max_k: int, seed: int) -> StructureTest:
    """Select k up to `max_k`, and test it against the null reference.

    On a line or a lattice the silhouette rises with k, so a large k must pass the test to be
    selected.
    """
    k = scan.find_best_k_without_outliers(max_k)
    if k > MAX_EXHAUSTIVE_K and (result := run_structure_test(scan, k, seed)).has_structure:
        return result
    return run_structure_test(scan, scan.find_best_k_without_outliers(MAX_EXHAUSTIVE_K), seed)


def run_structure_test(scan: SilhouetteScan, k: int, seed: int) -> StructureTest:
    sufficient_silhouette = 1.0 if k > MAX_EXHAUSTIVE_K else SUFFICIENT_SILHOUETTE
    rows, rng = merge_duplicate_rows(scan.silhouette_sample)[0], np.random.default_rng(seed)
    n_rows, n_features = _count_effective_rows(rows), rows.X.shape[1]
    # With many cells or many clusters, the result varies little between reference tables.
    has_low_variance = (
        n_rows > MAX_REFERENCE_ROWS / 2
        if k > MAX_EXHAUSTIVE_K
        else min(n_rows, MAX_REFERENCE_ROWS) * n_features > MIN_LOW_VARIANCE_CELLS
    )
    silhouettes, inertia_ratios = np.transpose(
        [
            _fit_null_reference(rows, k, rng)
            for _ in range(1 if has_low_variance else REFERENCE_COUNT)
        ]
    )
    baseline = float(np.mean(silhouettes))
    # The maximum of several silhouettes is biased upwards, more so with few rows per cluster.
    chance_margin = (
        0.02
        + 0.35 * np.sqrt(k / n_rows)
        + np.std(silhouettes) * min(1, n_rows / MAX_REFERENCE_ROWS)
    )
    if is_wide := n_features >= MIN_WIDE_FEATURES:
        # In high dimensions every silhouette is small, and so is its standard deviation.
        chance_margin = min(chance_margin, 0.6 * baseline + 1 / n_rows)
    is_separated = scan.get_silhouette(k) > min(baseline + chance_margin, sufficient_silhouette)
    # In high dimensions, overlapping clusters still lower the inertia ratio.
    inertia_reduction = 1 - scan.fits[k - 1].inertia / scan.fits[0].inertia / (
        np.mean(inertia_ratios) or 1
    )
    is_compact = is_wide and inertia_reduction > max(
        MIN_INERTIA_REDUCTION, 0.8 * np.sqrt(k / n_rows)
    )
    return StructureTest(k, baseline, bool(is_separated or is_compact))


def compute_null_silhouette(rows: WeightedRows, seed: int, k: int) -> float:
    return _fit_null_reference(merge_duplicate_rows(rows)[0], k, np.random.default_rng(seed))[0]


def _fit_null_reference(
    rows: WeightedRows, k: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the silhouette, and inertia / total sum of squares, on one reference table."""
    reference = sample_null_reference(rows, rng)
    fit = find_clusters(reference, count_distinct_rows(reference, max_count=k), n_init=1)
    silhouette = (
        compute_silhouettes(WeightedRows.from_matrix(reference), [fit.centers])[0].mean or 0.0
    )
    return silhouette, fit.inertia / (reference.var(axis=0).sum() * len(reference) or 1)


def sample_null_reference(rows: WeightedRows, rng: np.random.Generator) -> Matrix:
    """Return a table with unimodal columns and the correlations of `rows` (a Gaussian copula)."""
    n_rows = min(MAX_REFERENCE_ROWS, _count_effective_rows(rows))
    sample = rows.X[sample_by_weight(rows.weights, n_rows, rng)]
    values = _make_unimodal(np.sort(sample.T, axis=1)).T
    covariance_root = sample - sample.mean(axis=0)
    n_values = 1 + np.count_nonzero(np.diff(values.T), axis=1)
    # The copula would return a regular lattice, so resample instead.
    if _is_collinear(covariance_root):
        return rng.choice(values, n_rows)
    if np.median(n_values) <= MAX_ORDINAL_LEVELS:
        # Discretisation attenuates the correlations, so inflate them first.
        covariance_root /= np.linalg.norm(covariance_root, axis=0).clip(min=1e-300)
        _, singular_values, axes = np.linalg.svd(covariance_root, full_matrices=False)
        covariance_root = (
            np.sqrt((singular_values**2 - DISCRETIZATION_VARIANCE_LOSS).clip(min=0))[:, None] * axes
        )
    normal = rng.standard_normal((n_rows, len(covariance_root))) @ covariance_root
    return np.take_along_axis(values, normal.argsort(axis=0).argsort(axis=0), axis=0)


def _is_collinear(centred: Matrix) -> bool:
    """Return whether the data has rank 1, as do one column and its copies in other units."""
    norms = np.linalg.norm(centred, axis=0)
    projections = centred[:, norms.argmax()] / (norms.max() or 1) @ centred
    return bool(projections @ projections >= MIN_COLLINEAR_VARIANCE_RATIO * (norms @ norms))


def _count_effective_rows(rows: WeightedRows) -> int:
    """Count the distinct rows. Duplicates make clusters look compact, so count only up to 100."""
    return max(len(rows.X), min(round(rows.weights.sum()), 100))


def _make_unimodal(sorted_values: Matrix) -> Matrix:
    """Return, for each feature, the closest values whose spacings grow away from the mode.

    `sorted_values` has shape `(n_features, n_rows)`, and the mode is the middle of the densest
    third. This is an isotonic regression on each side (Grenander, 1956). All sides are concatenated
    with increasing offsets, so that one call fits them all.
    """
    from scipy.optimize import isotonic_regression

    ranges = np.ptp(sorted_values, axis=1, keepdims=True)
    spacings = np.diff(sorted_values) / np.where(ranges, ranges, 1)
    window = max(1, sorted_values.shape[1] // 3)
    modes = (sorted_values[:, window:] - sorted_values[:, :-window]).argmin(
        axis=1, keepdims=True
    ) + window // 2
    feature_indices, positions = np.ogrid[: len(spacings), : spacings.shape[1]]
    outward_order = np.where(positions < modes, modes - 1 - positions, positions)
    offsets = 2 * feature_indices + (positions >= modes)
    fitted = isotonic_regression(
        (spacings[feature_indices, outward_order] + offsets).ravel()
    ).x.reshape(spacings.shape)
    values = np.pad((fitted - offsets)[feature_indices, outward_order], ((0, 0), (1, 0))).cumsum(
        axis=1
    )
    resolutions = spacings.min(axis=1, keepdims=True, where=spacings > 0, initial=1).clip(min=1e-9)
    return (values / resolutions).round() * resolutions * ranges
