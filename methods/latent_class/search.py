"""The search for the number of classes and the maximum-likelihood fit."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from methods.framework.fit_input import FitInput
from methods.kmeans import is_clearly_better, list_initial_partitions
from methods.latent_class.levels import LevelBasis
from methods.latent_class.model import CategoricalModel
from methods.mixture.em import COARSE_TOLERANCE, FINE_TOLERANCE, EMRuns, run_em
from methods.mixture.limits import MAX_STATS_SIZE, MIN_ROWS_PER_CLUSTER, MIN_SEARCH_ROWS
from methods.mixture.observations import BaseObservations
from methods.mixture.search import LOOKAHEAD_COUNTS, MAX_COARSE_ITERATIONS
from methods.mixture.warm_start import (
    compute_labels,
    compute_moved_fraction,
    is_same_partition,
    run_warm_em,
    score_rows,
)
from methods.numerics.arrays import Matrix, Vector, iter_chunks
from methods.numerics.weighted_rows import WeightedRows, sample_by_weight
from schemas.errors import InvalidInputError, LimitExceededError
from schemas.limits import Limits
from schemas.methods.latent_class import LatentClassCandidate, LatentClassParams

N_CONTINUED_RUNS = 5
"""Runs that continue on all rows. With fewer, a slowly converging best run is missed more often."""
N_RESTARTS, MIN_OPTIMUM_DIFFERENCE = 5, 0.25
"""If the log-likelihoods of those runs differ by more than this, there are several local optima,
and the best fit is restarted until this many consecutive restarts gain less than that. Each restart
costs as much as the initial search.
"""
FINAL_GAIN, MIN_TOLERANCE = 1e-4, 1e-8
"""The selected fit stops at this log-likelihood gain in total, or at this gain per row. The
likelihood is flat near its maximum, so higher values stop visibly short of it.
"""
MIN_ITERATIONS = 10
"""The EM iterations of a run on well-separated classes, for the operation count."""


class Float32Observations(BaseObservations):
    """Rows with a single-precision E-step: twice as fast, and enough for `COARSE_TOLERANCE`."""

    def run_e_step(self, coefficients: Matrix, use_float32: bool = True) -> tuple[Vector, Matrix]:
        return super().run_e_step(coefficients.astype(np.float32), use_float32=True)

    @cached_property
    def _cached_design(self) -> Matrix:
        return self.basis.expand_rows(self.X).astype(np.float32)


def merge_response_patterns(
    X: Matrix, weights: Vector | None, basis: LevelBasis
) -> BaseObservations:
    """Return one weighted row per combination of levels, in an order independent of the input's."""
    chunks = iter_chunks(len(X), basis.n_terms)
    bits = np.vstack([np.packbits(basis.compute_indicators(X[rows]), axis=1) for rows in chunks])
    keys = np.ascontiguousarray(bits).view(f"V{bits.shape[1]}").ravel()
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return BaseObservations(X[first_indices], np.bincount(inverse, weights).astype(float), basis)


def select_classes(
    patterns: BaseObservations,
    model: CategoricalModel,
    params: LatentClassParams,
    fit_input: FitInput,
) -> tuple[EMRuns, list[LatentClassCandidate]]:
    """Return the converged run of lowest BIC, and the criteria of each number of classes tried."""
    counts = _resolve_class_counts(patterns, params, fit_input.limits)
    sample = _sample_patterns(patterns, params.random_state)
    runs: dict[int, EMRuns] = {}
    # Per distinct row: few patterns give a flat likelihood, and cheap iterations.
    fine_tolerance = max(FINE_TOLERANCE * len(patterns.X) / patterns.total_weight, MIN_TOLERANCE)

    def compute_bic(k: int) -> float:
        return compute_criteria(runs[k], model, patterns.total_weight).bic

    def list_candidates(runs: dict[int, EMRuns]) -> list[LatentClassCandidate]:
        return [compute_criteria(run, model, patterns.total_weight) for run in runs.values()]

    def run_initializations(stats: Matrix) -> EMRuns:
        """Return the best runs on all patterns, best first."""
        # One smoothed step, because EM is slow to leave a probability near 0.
        coefficients = model.smoothed.run_m_step(stats).compute_coefficients(sample.basis)
        stats = sample.run_e_step(coefficients)[1]
        coarse = run_em(sample, model, stats, COARSE_TOLERANCE, MAX_COARSE_ITERATIONS)
        stats = coarse.select_best(N_CONTINUED_RUNS).stats
        fine = run_em(patterns, model, stats, fine_tolerance, params.max_iter)
        return fine.select_best(N_CONTINUED_RUNS)

    for index, k in enumerate(counts):
        fit_input.progress(f"fitting {k} classes", index / len(counts))
        runs[k] = run_initializations(_build_initial_stats(sample, k, params))
        if k - (best_k := min(runs, key=compute_bic)) >= LOOKAHEAD_COUNTS:
            break
    best, rng = runs[best_k], np.random.default_rng([params.random_state, best_k])
    min_difference = max(MIN_OPTIMUM_DIFFERENCE, 10 * FINE_TOLERANCE * patterns.total_weight)
    n_restarts_left = N_RESTARTS if np.ptp(best.log_likelihoods) > min_difference else 0
    while n_restarts_left:
        restarted = run_initializations(_replace_one_class(best.stats[0], params.n_init, rng))
        gain = restarted.log_likelihoods[0] - best.log_likelihoods[0]
        n_restarts_left = N_RESTARTS if gain > min_difference else n_restarts_left - 1
        best = restarted if gain > 0 else best
    tolerance = max(FINAL_GAIN / patterns.total_weight, MIN_TOLERANCE)
    runs[best_k] = run_em(patterns, model, best.stats[:1], tolerance, params.max_iter)
    for stats, compute_moved in _iter_warm_starts(patterns, model, best_k, counts, fit_input):
        fresh_scores = score_rows(patterns, model, runs[best_k])
        for warm in run_warm_em(patterns, model, stats, tolerance, params.max_iter, compute_moved):
            if is_same_partition(
                *(compute_labels(patterns, model, run) for run in (warm, runs[best_k]))
            ):
                return runs[best_k], list_candidates(runs)
            gains = fresh_scores - score_rows(patterns, model, warm)
            if not is_clearly_better(gains, patterns.row_weights):
                return warm, list_candidates(runs | {stats.shape[1]: warm})
    return runs[best_k], list_candidates(runs)


def _iter_warm_starts(
    patterns: BaseObservations,
    model: CategoricalModel,
    fresh_count: int,
    counts: range,
    fit_input: FitInput,
) -> Iterator[tuple[Matrix, Callable[[EMRuns], float]]]:
    """In a refit, yield `stats` and `compute_moved` for `run_warm_em`, in order of preference."""
    if not fit_input.previous:
        return
    labels = fit_input.previous.predict_initial_labels()
    if not (is_labelled := labels >= 0).any():
        return
    weights = None if fit_input.weights is None else fit_input.weights[is_labelled]
    sample = BaseObservations(fit_input.X[is_labelled], weights, patterns.basis)
    rows = WeightedRows(sample.get_design(slice(None)).T, sample.row_weights)
    for partition, k in list_initial_partitions(labels[is_labelled], rows, fresh_count, counts):
        classes = model.smoothed.run_m_step(sample.compute_stats_by_label(partition[None], k))
        stats = patterns.run_e_step(classes.compute_coefficients(patterns.basis))[1]
        yield stats, partial(compute_moved_fraction, sample, model, partition)


def compute_criteria(
    run: EMRuns, model: CategoricalModel, total_weight: float
) -> LatentClassCandidate:
    k, log_likelihood = run.stats.shape[1], run.log_likelihoods[0]
    n_parameters = model.count_parameters(k)
    return LatentClassCandidate(
        n_clusters=k,
        log_likelihood=log_likelihood,
        n_parameters=n_parameters,
        bic=n_parameters * np.log(total_weight) - 2 * log_likelihood,
    )


def _resolve_class_counts(
    patterns: BaseObservations, params: LatentClassParams, limits: Limits
) -> range:
    """Return the numbers of classes to try. Raise if the rows, memory or time are insufficient."""
    n_patterns, n_terms = len(patterns.X), patterns.basis.n_terms
    if params.n_clusters == "auto":
        max_by_rows = max(1, int(patterns.total_weight) // MIN_ROWS_PER_CLUSTER)
        min_count, max_count = 1, min(params.max_clusters, max_by_rows)
    else:
        min_count = max_count = params.n_clusters
    if min_count > n_patterns:
        raise InvalidInputError(
            f"n_clusters is {min_count:,}, but with numbers as their bins the table has only "
            f"{n_patterns:,} distinct rows. Set n_clusters to at most {n_patterns:,}."
        )
    remedy = "Lower n_clusters or n_init, or use fewer features"
    if min_count > (max_by_memory := MAX_STATS_SIZE // (params.n_init * n_terms)):
        raise LimitExceededError(
            f"{params.n_init} initialisations of {min_count} class(es) with {n_terms - 1:,} levels "
            f"take too much memory. {remedy}."
        )
    counts = range(min_count, min(max_count, n_patterns, max_by_memory) + 1)
    n_search_rows = min(n_patterns, MIN_SEARCH_ROWS)
    limits.check("max_cells", n_search_rows * n_terms, "level indicators", "Use fewer features")
    n_rows = params.n_init * n_search_rows + N_CONTINUED_RUNS * n_patterns
    n_evaluations = MIN_ITERATIONS * n_rows * sum(counts[: LOOKAHEAD_COUNTS + 1])
    # Two matrix products and an exponential.
    limits.check_work(n_evaluations * (2 * n_terms + 100), remedy)
    return counts


def _sample_patterns(patterns: BaseObservations, seed: int) -> BaseObservations:
    """Return at most `MIN_SEARCH_ROWS` patterns, on which initialisations are compared."""
    if len(patterns.X) <= MIN_SEARCH_ROWS:
        return Float32Observations(patterns.X, patterns.weights, patterns.basis)
    drawn = sample_by_weight(patterns.row_weights, MIN_SEARCH_ROWS, np.random.default_rng(seed))
    indices, counts = np.unique(drawn, return_counts=True)
    return Float32Observations(patterns.X[indices], counts.astype(float), patterns.basis)


def _build_initial_stats(sample: BaseObservations, k: int, params: LatentClassParams) -> Matrix:
    """Return the statistics of `n_init` runs, in which each class is a single row.

    The rows are drawn as in k-means++, by their squared Hamming distance from the earlier ones.
    """
    n_runs = params.n_init if k > 1 else 1
    rng, design = np.random.default_rng(params.random_state), sample.get_design(slice(None))
    seeds, term_counts = np.empty((n_runs, k, len(design))), design.sum(axis=0)
    distances = np.full((n_runs, len(sample.X)), float(len(design)))
    for index in range(k):
        cumulative = (distances**2 * sample.row_weights).cumsum(axis=1)
        rows = (cumulative >= rng.random((n_runs, 1)) * cumulative[:, -1:]).argmax(axis=1)
        seeds[:, index] = seed_terms = design[:, rows].T
        new_distances = term_counts + term_counts[rows, None] - 2 * seed_terms @ design
        np.minimum(distances, new_distances, out=distances)
    return seeds


def _replace_one_class(stats: Matrix, n_runs: int, rng: np.random.Generator) -> Matrix:
    """Return `n_runs` copies of `stats`, each with one class replaced.

    The new class has random probabilities, or in every second copy is split off another class.
    """
    k, n_terms = stats.shape
    copies, replaced = np.tile(stats, (n_runs, 1, 1)), rng.integers(k, size=n_runs)
    fractions = rng.random((n_runs, n_terms))
    fractions[:, 0] = 0.5
    new_stats = fractions * stats[:, 0].mean()
    split_runs = np.arange(1, n_runs, 2)
    split = sample_by_weight(stats[:, 0], len(split_runs), rng)
    new_stats[split_runs] = fractions[split_runs] * stats[split]
    copies[split_runs, split] -= new_stats[split_runs]
    copies[range(n_runs), replaced] = new_stats
    return copies
