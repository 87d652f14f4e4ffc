"""Selection of the covariance type and the number of clusters by BIC."""

import math
from collections.abc import Callable
from itertools import count
from typing import Literal

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.framework.tiny_clusters import find_tiny_clusters
from methods.kmeans import (
    MAX_EXHAUSTIVE_K,
    dither_discrete_columns,
    is_clearly_better,
    list_initial_partitions,
)
from methods.mixture.em import COARSE_TOLERANCE, EMRuns, run_em
from methods.mixture.gaussians import CovarianceModel
from methods.mixture.limits import MAX_FULL_COVARIANCE_FEATURES, check_full_covariance_features
from methods.mixture.observations import Observations
from methods.mixture.search import MAX_COARSE_ITERATIONS, MixtureFit, ModelSearch
from methods.mixture.warm_start import is_same_partition, score_rows
from methods.numerics.arrays import Integers, Mask, Matrix, Vector
from methods.numerics.moments import compute_total_weight
from methods.numerics.weighted_rows import WeightedRows
from schemas.methods.mixture import Candidate, CovarianceType, MixtureParams

CovarianceTypeOption = Literal[CovarianceType, "auto"]
# With more features, a search over cluster counts with full covariances takes minutes.
MAX_FULL_SEARCH_FEATURES = 40
MAX_SEARCHES = 3
"""Each repetition without the rows of tiny clusters costs as much as the first search."""
LARGE_MODEL_SIZE, MIN_ROWS_PER_PARAMETER = 5, 2
"""Thresholds for also trying constrained covariance types. A lower size or a higher row count tries
them on simpler data, where they add time and split clusters for a slight gain in BIC.
"""
DISCRETE_VARIANCE_FLOOR = 0.1
"""A variance floor above this indicates a low-cardinality column. A spherical variance would fall
below that floor and win on BIC for that reason alone, so it is not tried. A lower value would also
exclude it for finely quantised data.
"""


def select_mixture(
    X: Matrix,
    params: MixtureParams,
    covariance_type: CovarianceTypeOption,
    fit_input: FitInput,
    warnings: WarningList,
) -> tuple[MixtureFit, list[Candidate], Mask]:
    """Return the selected fit, the criteria of every candidate, and a mask of the fit's rows.

    With `n_clusters="auto"`, the rows of tiny clusters are excluded and the search is repeated.
    They are kept in a sample of a source, where each row represents many.
    """
    stages, is_auto_count, max_clusters = count(), params.n_clusters == "auto", params.max_clusters

    def report_progress(stage: str) -> None:
        """Report progress geometrically, because the number of stages is unknown."""
        fit_input.progress(stage, 1 - (0.97 if is_auto_count else 0.5) ** next(stages))

    previous_labels = fit_input.previous.predict_initial_labels() if fit_input.previous else None
    weights, is_fitted = fit_input.weights, np.ones(len(X), bool)
    n_searches = MAX_SEARCHES if is_auto_count and not fit_input.data.is_sampled else 1
    for n_remaining in reversed(range(n_searches)):
        searches = _run_searches(X, weights, params, covariance_type, fit_input, report_progress)
        if is_auto_count and _is_slicing_lattice(searches, params.random_state):
            params = params.model_copy(update={"max_clusters": MAX_EXHAUSTIVE_K})
            searches = _run_searches(
                X, weights, params, covariance_type, fit_input, report_progress
            )
            warnings.add(
                "discrete_features",
                f"n_clusters was limited to {MAX_EXHAUSTIVE_K}: more clusters lower the BIC only "
                "by separating the values of discrete columns. Try method 'latent_class'.",
            )
        fit = min(searches, key=_get_best_bic).finalize_best_fit()
        if previous_labels is not None:
            fit = _select_warm_fit(fit, searches, previous_labels)
        if not n_remaining or (is_kept := _find_grouped_rows(fit)).all():
            break
        X, weights = X[is_kept], None if weights is None else weights[is_kept]
        previous_labels = None if previous_labels is None else previous_labels[is_kept]
        is_fitted[is_fitted.nonzero()] = is_kept
    if len(X) < (n_rows := len(is_fitted)):
        warnings.add(
            "far_rows",
            f"{n_rows - len(X):,} of {n_rows:,} rows would form clusters of a few rows. They are "
            "labelled with their most probable cluster, but did not affect n_clusters, the "
            "clusters' parameters or the likelihood. Check them for errors, or set 'log' for "
            "skewed features.",
        )
    if is_auto_count and fit.criteria.n_clusters == max_clusters > 1:
        warnings.add(
            "max_clusters_reached",
            f"BIC is lowest at max_clusters, {max_clusters}. There may be more clusters, "
            "or groups that are not Gaussian: set 'log' for skewed columns.",
        )
    candidates = [candidate.criteria for search in searches for candidate in search.fits.values()]
    return fit, candidates, is_fitted


def _is_slicing_lattice(searches: list[ModelSearch], seed: int) -> bool:
    """Return whether the best count is above `MAX_EXHAUSTIVE_K` only because columns are discrete.

    On dithered rows, its fit must still be clearly better than the best one up to that count.
    """
    fits = [fit for search in searches for fit in search.fits.values()]
    fits.sort(key=lambda fit: fit.criteria.bic)
    best = fits[0]
    limited = next(fit for fit in fits if fit.criteria.n_clusters <= MAX_EXHAUSTIVE_K)
    if best is limited:
        return False
    rows = WeightedRows(best.sample.X, best.sample.row_weights)
    if (dithered := dither_discrete_columns(rows, seed)) is None:
        return False
    scores = []
    for fit in best, limited:
        sample = Observations(dithered.X, None, fit.model.basis)
        run = run_em(sample, fit.model, fit.run.stats, COARSE_TOLERANCE, MAX_COARSE_ITERATIONS)
        scores.append(_score_rows(sample, fit.model, run))
    return not is_clearly_better(scores[0] - scores[1], dithered.weights)


def _score_rows(sample: Observations, model: CovarianceModel, run: EMRuns) -> Vector:
    """Return `score_rows` in the input's units, in which covariance types are comparable."""
    return score_rows(sample, model, run) - np.log(model.basis.scale).sum()


def _find_grouped_rows(fit: MixtureFit) -> Mask:
    """Return a mask of the rows that are not in a tiny cluster."""
    labels = fit.labels
    return ~find_tiny_clusters(np.bincount(labels, fit.sample.row_weights).astype(float))[labels]


def _run_searches(
    X: Matrix,
    weights: Vector | None,
    params: MixtureParams,
    covariance_type: CovarianceTypeOption,
    fit_input: FitInput,
    report_progress: Callable[[str], None],
) -> list[ModelSearch]:
    """Return a finished search for each covariance type that is worth trying.

    `auto` starts with full covariances. If these have many parameters, BIC misses even
    well-separated clusters, so the constrained types are tried too.
    """
    n, d = compute_total_weight(X, weights), X.shape[1]
    is_auto_count = params.n_clusters == "auto"
    covariance_types: list[CovarianceType] = [
        "full" if covariance_type == "auto" else covariance_type
    ]
    min_clusters = 1 if params.n_clusters == "auto" else params.n_clusters
    max_features = MAX_FULL_SEARCH_FEATURES if is_auto_count else MAX_FULL_COVARIANCE_FEATURES
    if covariance_type == "auto" and (d > max_features or n < d + min_clusters):
        covariance_types = ["diag", "spherical"]
    searches: list[ModelSearch] = []

    def scan_covariance_types(covariance_types: list[CovarianceType]) -> None:
        for covariance_type in covariance_types:
            if covariance_type in ("full", "tied"):
                check_full_covariance_features(d)
            model = CovarianceModel.from_data(X, weights, covariance_type, fit_input.vectors)
            sample = Observations(X, weights, model.basis)
            search = ModelSearch(sample, model, params, fit_input, report_progress)
            search.scan_cluster_counts(min(map(_get_best_bic, searches), default=math.inf))
            searches.append(search)

    scan_covariance_types(covariance_types)
    if (
        covariance_type == "auto"
        and is_auto_count
        and covariance_types == ["full"]
        and _is_limited_by_penalty(searches[0])
    ):
        has_discrete_column = searches[0].model.variance_floors.max() > DISCRETE_VARIANCE_FLOOR
        scan_covariance_types(
            ["diag", "tied"] if has_discrete_column else ["diag", "spherical", "tied"]
        )
    for search in sorted(searches, key=_get_best_bic):
        if _get_best_bic(search) <= min(map(_get_best_bic, searches)) + search.refinement_margin:
            search.refine_best_counts()
    return searches


def _select_warm_fit(
    fresh: MixtureFit, searches: list[ModelSearch], previous_labels: Integers
) -> MixtureFit:
    """Return EM from the previous partition, unless `fresh` has a clearly lower BIC.

    Of the fits for one number of clusters, the one that best preserves the partition comes first.
    """
    rows = WeightedRows(fresh.sample.standardized, fresh.sample.row_weights)
    allowed_counts = max((search.candidate_counts for search in searches), key=len)
    fresh_scores = _score_rows(fresh.sample, fresh.model, fresh.run)
    # Non-Gaussian clusters gain from a split as rows are added, so a similar BIC adds no cluster.
    margin = next(search.refinement_margin for search in searches if search.model is fresh.model)
    margin_per_row = margin / (2 * fresh.sample.total_weight)
    for labels, k in list_initial_partitions(
        previous_labels, rows, fresh.criteria.n_clusters, allowed_counts
    ):
        fits = [
            (search, fit)
            for search in searches
            if k in search.candidate_counts
            for fit in search.fit_partition(labels, k)
        ]
        for search, fit in sorted(fits, key=lambda pair: rows.weights @ (pair[1].labels != labels)):
            if fit.model is fresh.model and is_same_partition(fit.labels, fresh.labels):
                return fresh
            gains = fresh_scores - _score_rows(fit.sample, fit.model, fit.run)
            if k < fresh.criteria.n_clusters:
                gains -= margin_per_row
            if not is_clearly_better(gains, rows.weights):
                search.fits[k] = fit
                return fit
    return fresh


def _is_limited_by_penalty(full_search: ModelSearch) -> bool:
    """Return whether the penalty of full covariances may have limited the number of clusters."""
    k, model = full_search.best_fit.criteria.n_clusters, full_search.model
    is_next_competitive = (
        k + 1 in full_search.fits
        and full_search.fits[k + 1].criteria.bic
        < _get_best_bic(full_search) + full_search.refinement_margin
    )
    has_few_rows = (
        MIN_ROWS_PER_PARAMETER * model.count_parameters(k + 1) > full_search.sample.total_weight
    )
    return has_few_rows or (
        model.rank >= LARGE_MODEL_SIZE and (k >= LARGE_MODEL_SIZE or is_next_competitive)
    )


def _get_best_bic(search: ModelSearch) -> float:
    return search.best_fit.criteria.bic
