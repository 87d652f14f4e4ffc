"""Cluster profiles: each cluster's statistics in the caller's units, and its distinctive traits."""

from collections.abc import Callable
from functools import partial

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.training_data import Batch
from methods.numerics.arrays import Integers, Matrix, Vector, has_nan, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.effect_sizes import compute_cohens_h
from methods.numerics.moments import is_constant
from methods.numerics.sparse import is_sparse, to_dense
from methods.reporting.tables import are_years
from schemas.methods.profiles import Profile, Trait

MAX_TRAITS = 5
# Half a standard deviation: a medium effect (Cohen, 1988).
MIN_EFFECT_SIZE = 0.5

Profiles = list[Profile | None]
"""One per cluster, and None for a cluster without rows."""


def compute_profiles(
    labels: Integers,
    n_clusters: int,
    fit_input: FitInput,
    predict_labels: Callable[[Matrix], Integers] | None = None,
) -> Profiles:
    """Return the profiles of the rows in memory, whose clusters are `labels`.

    With `predict_labels`, those of a sampled source are computed in a pass over all its rows.
    """
    profiler, data = Profiler(labels, n_clusters, fit_input), fit_input.data
    if predict_labels and data.is_sampled:
        sums = data.aggregate(partial(_compute_predicted_sums, profiler, predict_labels))
    else:
        sums = profiler.compute_sums(labels, data.sample)
    return profiler.build_profiles(sums, fit_input)


class Profiler:
    """Computes cluster profiles from sums that can be aggregated over batches.

    Each cluster's values are shifted by one of its own rows, to avoid cancellation. Noise is
    summed as an additional last cluster, so it counts in the table's statistics.

    Parameters
    ----------
    labels : ndarray of shape (n_samples,)
        The cluster of each row of `fit_input.X`, and -1 for noise.
    n_clusters : int
        The number of clusters.
    fit_input : FitInput
        The input of the clustering.
    """

    def __init__(self, labels: Integers, n_clusters: int, fit_input: FitInput) -> None:
        row_indices = np.zeros(n_clusters + 1, int)
        row_indices[labels] = np.arange(len(labels))
        matrices = fit_input.original, fit_input.data.sample.supplementary
        self.origins = [_choose_origins(X, row_indices) for X in matrices if X is not None]

    def compute_sums(self, labels: Integers, batch: Batch) -> tuple[Matrix, ...]:
        """Return the clusters' weights, and the sums of the original and supplementary columns."""
        labels = np.where(labels < 0, len(self.origins[0]) - 1, labels)
        pairs = zip([batch.original, batch.supplementary], self.origins, strict=False)
        sums = [_sum_by_cluster(X, labels, batch.weights, o) for X, o in pairs if X is not None]
        return np.bincount(labels, batch.weights, len(self.origins[0])), *sums

    def build_profiles(self, sums: tuple[Matrix, ...], fit_input: FitInput) -> Profiles:
        """Return one profile per cluster, from the total of `compute_sums`."""
        moments, *supplementary = map(_compute_moments, sums[1:], self.origins)
        traits = _build_supplementary_traits(supplementary[0], fit_input) if supplementary else []
        return _build_profiles(sums[0], moments, traits, fit_input)


def _compute_predicted_sums(
    profiler: Profiler, predict_labels: Callable[[Matrix], Integers], batch: Batch
) -> tuple[Matrix, ...]:
    return profiler.compute_sums(predict_labels(batch.X), batch)


def _choose_origins(X: Matrix, row_indices: Integers) -> Matrix:
    """Return `X[row_indices]`, with each NaN replaced by its column's minimum."""
    if is_sparse(X):
        return np.nan_to_num(to_dense(X[row_indices]))
    rows = X[row_indices].astype(float)
    if not has_nan(rows):
        return rows
    return np.where(np.isnan(rows), np.nan_to_num(np.fmin.reduce(X)), rows)


def _build_profiles(
    sizes: Vector, moments: Matrix, supplementary_traits: list[list[Trait]], fit_input: FitInput
) -> Profiles:
    """Each feature is described by its observed values; without any, by the table's mean."""
    observed_sizes, means, variances = moments
    overall, z_scores = _standardize_means(means, variances, observed_sizes)
    means, z_scores = np.where(observed_sizes > 0, means, overall), z_scores * (observed_sizes > 0)
    names = fit_input.original_features
    effects = np.abs(z_scores) * [name not in fit_input.latent_features for name in names]
    one_hot_columns: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if name in fit_input.indicators:
            one_hot_columns.setdefault(fit_input.indicators[name], []).append(index)
    for indices in one_hot_columns.values():
        effects[:, indices] = _compute_proportion_effects(means[:, indices], overall[indices])
    return [
        Profile(
            share=sizes[k] / sizes.sum(),
            mean=means[k].tolist(),
            std=np.sqrt(variances[k]).tolist(),
            z_score=z_scores[k].tolist(),
            distinctive=[
                _build_trait(names[j], means[k, j], overall[j], z_scores[k, j], fit_input)
                for j in np.argsort(-effects[k], kind="stable")[:MAX_TRAITS]
                if effects[k, j] >= MIN_EFFECT_SIZE
            ],
            described=supplementary_traits[k] if supplementary_traits else None,
        )
        if sizes[k]
        else None
        for k in range(len(sizes) - 1)
    ]


def _standardize_means(means: Matrix, variances: Matrix, sizes: Matrix) -> tuple[Vector, Matrix]:
    """Return the overall means, and the z-scores of the cluster means."""
    proportions = sizes / np.where(sizes.any(axis=0), sizes.sum(axis=0), 1)
    overall = (proportions * means).sum(axis=0)
    variance = (proportions * (variances + (means - overall) ** 2)).sum(axis=0)
    std = np.where(is_constant(overall, variance), np.inf, variance**0.5)
    return overall, (means - overall) / std


def _compute_proportion_effects(proportions: Matrix, overall: Vector) -> Matrix:
    """Return Cohen's h for each cluster's most overrepresented category, and 0 for the others."""
    h = compute_cohens_h(proportions, overall)
    return np.where(h == h.max(axis=1, keepdims=True), h, 0)


def _build_trait(
    name: str, mean: float, overall: float, z_score: float, fit_input: FitInput
) -> Trait:
    text = f"{mean:,.4g} against {overall:,.4g}"
    if name in fit_input.indicators:
        text = f"{abs(mean):.0%} against {overall:.0%}"
    elif are_years([mean, overall]):
        text = f"{mean:.1f} against {overall:.1f}"
    elif max(abs(mean), abs(overall)) >= 1000:
        text = f"{mean:,.0f} against {overall:,.0f}"
    return Trait(feature=name, mean=mean, overall_mean=overall, z_score=z_score, text=text)


def _build_supplementary_traits(moments: Matrix, fit_input: FitInput) -> list[list[Trait]]:
    """Return each cluster's traits, except for columns in which all its values are missing."""
    traits: list[list[Trait]] = [[] for _ in moments[0]]
    columns = zip(fit_input.supplementary_features, moments.transpose(2, 0, 1), strict=True)
    for name, column_moments in columns:
        if not (clusters := np.flatnonzero(column_moments[0])).size:
            continue
        sizes, means, variances = column_moments[:, clusters, None]
        [overall], z_scores = _standardize_means(means, variances, sizes)
        for cluster, [mean], [z_score] in zip(clusters, means, z_scores, strict=True):
            traits[cluster].append(_build_trait(name, mean, overall, z_score, fit_input))
    return traits


def _sum_by_cluster(X: Matrix, labels: Integers, weights: Vector | None, origins: Matrix) -> Matrix:
    """Sum the weights, the offsets from `origins` and their squares, skipping NaN.

    The result has the shape (3, n_clusters, n_features).
    """
    from scipy.sparse import csc_array

    def sum_chunk(chunk: slice) -> Matrix:
        offsets = origins.take(labels[chunk], axis=0)
        np.subtract(to_dense(X[chunk]), offsets, out=offsets)
        count = len(offsets)
        entries = np.ones(count) if weights is None else weights[chunk]
        members = csc_array((entries, labels[chunk], np.arange(count + 1)), (len(origins), count))
        sizes = np.bincount(labels[chunk], entries, len(origins))[:, None] + np.zeros(X.shape[1])
        if has_nan(offsets):
            sizes, offsets = members @ (1.0 - np.isnan(offsets)), np.nan_to_num(offsets)
        return np.array([sizes, members @ offsets, members @ np.square(offsets, out=offsets)])

    chunks = iter_chunks(len(X), X.shape[1], cells=max(2**17, 16 * origins.size))
    return np.sum(map_in_threads(sum_chunk, chunks), axis=0)


def _compute_moments(sums: Matrix, origins: Matrix) -> Matrix:
    """Convert the result of `_sum_by_cluster` to sizes, means and variances."""
    shift, squares = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
    return np.array([sums[0], origins + shift, np.maximum(squares - shift**2, 0)])
