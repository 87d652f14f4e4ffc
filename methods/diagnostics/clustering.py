"""Tests for clustering tendency, and selects the clustering to recommend.

Candidates are ranked by their label entropy, weighted by density separation.
"""

from contextlib import suppress

import numpy as np

from methods.diagnostics.candidates import (
    Candidate,
    iter_hdbscan_candidates,
    iter_kmeans_candidates,
    iter_mixture_candidates,
)
from methods.diagnostics.density_separation import DensitySeparation
from methods.diagnostics.discrete_features import DiscreteFeatures
from methods.kmeans.model_selection import SelectionResult
from methods.numerics.arrays import Integers, Matrix, Spans, Vector
from methods.numerics.weighted_rows import WeightedRows, merge_duplicate_rows, sample_by_weight
from schemas.errors import InvalidInputError

# With fewer distinct rows, density separation cannot be distinguished from sampling noise.
MIN_DISTINCT_ROWS = 30
# From this number of features, k-means clusters show a density dip even in pure noise.
MIN_HIGH_DIMENSIONAL_FEATURES = 8
# The remaining constants were tuned on the benchmark datasets. Lower thresholds detect weaker
# clusters, but also spurious ones in noise. Dips are in standard errors, and scores in nats.
DIP_THRESHOLD = 2.0
GOOD_FIT_DIP_THRESHOLD = 1.2
SCORE_THRESHOLD = 0.1
BOUNDARY_THRESHOLD = 0.9
DIP_WEIGHT = 0.7
IMPURITY_PENALTY = 2.0
# A mixture estimates the boundary between Gaussian clusters better, so it wins a near tie.
MIXTURE_BONUS = 0.03
# Clusterings that disagree on a smaller fraction of the rows are treated as equivalent.
MAX_DISAGREEMENT_FRACTION = 0.01


def get_sample_size(X: Matrix) -> int:
    """Return the maximum number of rows on which candidates are compared.

    Thin clusters need many rows, but neighbour search is fast only in few dimensions.
    """
    return 10_000 if X.shape[1] <= 3 else int(np.clip(12_000 // X.shape[1], 600, 2_000))


def recommend_clustering(
    X: Matrix,
    weights: Vector | None,
    categories: Spans,
    selection: SelectionResult,
    allows_hdbscan: bool,
    seed: int,
) -> Candidate | None:
    """Return the best clustering candidate for `X`, or None if there is no cluster structure.

    `categories` are the one-hot column ranges of `X`, and `selection` is the k-means model
    selection on it. `allows_hdbscan` is whether HDBSCAN can be fitted on the table. The steps are
    listed in docs/diagnose.md.
    """
    rng = np.random.default_rng(seed)
    row_indices = np.flatnonzero(~selection.is_outlier)
    if len(row_indices) > (max_rows := get_sample_size(X)):
        if weights is None:
            row_indices = rng.choice(row_indices, max_rows, replace=False)
        else:
            row_indices = row_indices[sample_by_weight(weights[row_indices], max_rows, rng)]
    unique_rows = merge_duplicate_rows(WeightedRows.from_matrix(X[row_indices]))[0]
    order = rng.permutation(len(unique_rows.X))
    sample, is_high_dimensional = unique_rows.X[order], X.shape[1] >= MIN_HIGH_DIMENSIONAL_FEATURES
    discrete = DiscreteFeatures.from_matrix(sample, categories)

    def is_informative(candidate: Candidate) -> bool:
        return candidate.n_clusters > 1 and not discrete.explains_clusters(sample, candidate.labels)

    candidates = list(filter(is_informative, iter_kmeans_candidates(sample, selection)))
    if len(sample) < MIN_DISTINCT_ROWS:
        return next((candidate for candidate in candidates if candidate.beats_null_reference), None)
    with suppress(InvalidInputError):
        mixtures = iter_mixture_candidates(sample, bool(selection.is_outlier.any()), rng)
        candidates += filter(is_informative, mixtures)
    good_fits = [candidate for candidate in candidates if candidate.beats_null_reference]
    if not good_fits and np.count_nonzero(np.ptp(sample, axis=0)) == 1:
        return None  # In one dimension, any random spacing would separate the rows.
    if allows_hdbscan:
        rows = WeightedRows(sample, unique_rows.weights[order])
        candidates += filter(is_informative, iter_hdbscan_candidates(rows, len(X)))
    if best := _select_best_separated(
        candidates, DensitySeparation(sample, rng), is_high_dimensional
    ):
        # Candidates are ordered from the simplest method, so take the first equivalent one.
        return next(
            other
            for other in candidates
            if _compute_impurity(other, best) + _compute_impurity(best, other)
            < 2 * MAX_DISAGREEMENT_FRACTION
        )
    return next(iter(good_fits if is_high_dimensional else good_fits[::-1]), None)


def _select_best_separated(
    candidates: list[Candidate], separation: DensitySeparation, is_high_dimensional: bool
) -> Candidate | None:
    """Return the candidate with the highest score, or None if none exceeds `SCORE_THRESHOLD`."""
    boundary_margins = [
        separation.compute_boundary_scores(candidate.labels) - BOUNDARY_THRESHOLD
        for candidate in candidates
    ]
    boundary_entropies = [
        _compute_signed_entropy(candidate.labels, boundary_margin)
        for candidate, boundary_margin in zip(candidates, boundary_margins, strict=True)
    ]
    # A convex partition of nested clusters can show dips, but it merges rows across a sparse
    # boundary. Penalise impurity relative to the candidate with the best boundary scores.
    reference = (
        candidates[np.argmax(boundary_entropies)]
        if max(boundary_entropies, default=0) > SCORE_THRESHOLD
        else None
    )
    best, best_score = None, SCORE_THRESHOLD
    for candidate, margins in zip(candidates, boundary_margins, strict=True):
        score = MIXTURE_BONUS * (is_mixture := candidate.method == "gaussian_mixture")
        score -= IMPURITY_PENALTY * _compute_impurity(candidate, reference) if reference else 0
        if candidate.beats_null_reference or not is_high_dimensional:
            dips = separation.compute_dip_scores(candidate.labels, whiten=is_mixture)
            # Sparse boundaries alone can be the reason that k-means beats its null reference.
            is_good_fit = candidate.beats_null_reference and (is_mixture or not reference)
            dip_threshold = GOOD_FIT_DIP_THRESHOLD if is_good_fit else DIP_THRESHOLD
            margins = np.maximum(margins, DIP_WEIGHT * (dips - dip_threshold))
        if (score := score + _compute_signed_entropy(candidate.labels, margins)) > best_score:
            best, best_score = candidate, score
    return best


def _compute_signed_entropy(labels: Integers, margins: Vector) -> float:
    """Return the entropy of `labels`, with each cluster's term multiplied by tanh of its margin.

    `margins` has shape (n_clusters,), and is negative for a cluster that is not separated.
    """
    fractions = np.bincount(labels) / len(labels)
    return float(-fractions * np.log(fractions) @ np.tanh(margins))


def _compute_impurity(candidate: Candidate, reference: Candidate) -> float:
    """Return 1 minus the purity of `candidate`, with the labels of `reference` as the classes."""
    contingency = np.zeros((candidate.n_clusters, reference.n_clusters))
    np.add.at(contingency, (candidate.labels, reference.labels), 1)
    return float(1 - contingency.max(axis=1).sum() / contingency.sum())
