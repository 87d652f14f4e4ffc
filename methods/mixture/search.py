"""The search for the number of clusters and the maximum-likelihood fit, for one covariance type."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from methods.framework.fit_input import FitInput
from methods.mixture.em import COARSE_TOLERANCE, FINE_TOLERANCE, EMRuns, run_em
from methods.mixture.gaussians import CovarianceModel
from methods.mixture.initialization import build_kmeans_partitions
from methods.mixture.limits import (
    MAX_STATS_SIZE,
    check_work,
    get_search_sample_size,
    resolve_cluster_counts,
)
from methods.mixture.observations import Observations
from methods.mixture.split_merge import propose_merges, propose_splits
from methods.mixture.warm_start import compute_labels, compute_moved_fraction, run_warm_em
from methods.numerics.arrays import Integers, Matrix, Vector
from schemas.methods.mixture import Candidate, MixtureParams

MAX_COARSE_ITERATIONS = 100
"""Bounds the time of a slowly converging run. Only the best run is continued."""
MIN_MOVE_GAIN = 2.0
"""A smaller log-likelihood gain is more often due to chance than to a better clustering."""
LOOKAHEAD_COUNTS = 3
"""The number of cluster counts that are tried beyond the best one."""
BIC_SLOPE_FACTOR = 2
"""A covariance type is abandoned if it would lose even at this multiple of its recent BIC slope."""
REFINEMENT_MARGIN_FRACTION = 0.6
"""As a fraction of one cluster's BIC penalty. Near 1, redundant clusters are refined too."""
SCAN_ITERATIONS = 4
"""EM iterations on all rows. More would only improve the BIC of counts that are not selected."""
N_CONTINUED_RUNS = 3
"""Splits or moves that EM runs to convergence. With fewer, skewed data is fitted worse."""
N_TRIAL_SPLITS, TRIAL_ITERATIONS = 6, 4
"""A split-and-merge move tries this many splits per merge, for this many EM iterations each."""


@dataclass
class MixtureFit:
    """The best fit for one number of clusters and one covariance type."""

    sample: Observations
    model: CovarianceModel
    run: EMRuns
    """A single run, on all rows."""
    all_runs: EMRuns
    """All initialisations and accepted moves, best first, on the search's coreset."""
    criteria: Candidate

    @property
    def labels(self) -> Integers:
        """The most probable cluster of each row of `sample`."""
        return compute_labels(self.sample, self.model, self.run)


@dataclass
class ModelSearch:
    """Minimises BIC over the number of clusters.

    `scan_cluster_counts` fits each count cheaply. `refine_best_counts` applies all initialisations
    and split-and-merge moves to the counts near the best. `finalize_best_fit` converges the best.
    """

    sample: Observations
    model: CovarianceModel
    params: MixtureParams
    fit_input: FitInput
    report_progress: Callable[[str], None]
    fits: dict[int, MixtureFit] = field(default_factory=dict)
    adjacent_bics: dict[int, Vector] = field(default_factory=dict)
    """For each refined count k, the BIC of k - 1 and k + 1 when k was last fitted."""

    def __post_init__(self) -> None:
        self.candidate_counts = resolve_cluster_counts(self.sample, self.model, self.params)
        check_work(
            self.sample,
            self.candidate_counts[: LOOKAHEAD_COUNTS + 1],
            self.params,
            self.fit_input.limits,
        )
        # A tighter tolerance is affordable for small data.
        self.final_tolerance = float(np.clip(1e-10 * len(self.sample.X), 1e-8, FINE_TOLERANCE))

    @property
    def best_fit(self) -> MixtureFit:
        return min(self.fits.values(), key=lambda fit: fit.criteria.bic)

    @property
    def refinement_margin(self) -> float:
        """The maximum excess over the lowest BIC at which a scanned fit is refined."""
        per_cluster = self.model.count_parameters(2) - self.model.count_parameters(1)
        return REFINEMENT_MARGIN_FRACTION * per_cluster * float(np.log(self.sample.total_weight))

    def scan_cluster_counts(self, target_bic: float) -> None:
        """Fit increasing counts, until BIC has passed its minimum or cannot reach `target_bic`."""
        for k in self.candidate_counts:
            self._fit_cluster_count(k, refine=k == self.candidate_counts[0])
            if k - self.best_fit.criteria.n_clusters >= LOOKAHEAD_COUNTS:
                break
            recent_bics = [fit.criteria.bic for fit in self.fits.values()][-LOOKAHEAD_COUNTS - 1 :]
            if len(recent_bics) > LOOKAHEAD_COUNTS:
                optimistic_change = (
                    BIC_SLOPE_FACTOR * np.diff(recent_bics).min() * (self.candidate_counts[-1] - k)
                )
                if self.best_fit.criteria.bic + optimistic_change > target_bic:
                    break

    def refine_best_counts(self) -> None:
        """Refine the counts near the best. An improved fit reinitialises the adjacent counts."""
        max_bic = self.best_fit.criteria.bic + self.refinement_margin
        while True:
            best_k = self.best_fit.criteria.n_clusters
            pending = [
                k for k in (best_k, best_k + 1, best_k - 1) if self._needs_refinement(k, max_bic)
            ]
            if pending:
                self._fit_cluster_count(pending[0], refine=True)
            elif max(self.fits) < min(best_k + LOOKAHEAD_COUNTS, self.candidate_counts[-1]):
                self._fit_cluster_count(max(self.fits) + 1, refine=False)
            else:
                return

    def finalize_best_fit(self) -> MixtureFit:
        """Run the fit of lowest BIC to convergence, and return it."""
        fit = self.best_fit
        if len(self.candidate_counts) > 1:
            stats, max_iter = fit.run.stats, self.params.max_iter
            final_run = run_em(self.sample, self.model, stats, self.final_tolerance, max_iter)
            final_run.iterations += fit.run.iterations
            fit.run, fit.criteria = final_run, self._compute_criteria(final_run)
        return fit

    def fit_partition(self, labels: Integers, k: int) -> list[MixtureFit]:
        """Return the fits of `run_warm_em` from `labels`, a partition into `k` clusters."""
        stats = self.sample.compute_stats_by_label(labels[None], k)
        stats *= self.sample.total_weight / stats[..., 0].sum()  # Rows may be unlabelled.
        sample, model, max_iter = self.sample, self.model, self.params.max_iter
        compute_moved = partial(compute_moved_fraction, sample, model, labels)
        runs = run_warm_em(sample, model, stats, self.final_tolerance, max_iter, compute_moved)
        return [MixtureFit(sample, model, run, run, self._compute_criteria(run)) for run in runs]

    def _get_adjacent_bics(self, k: int) -> Vector:
        adjacent_fits = map(self.fits.get, (k - 1, k + 1))
        return np.array([fit.criteria.bic if fit else np.inf for fit in adjacent_fits])

    def _needs_refinement(self, k: int, max_bic: float) -> bool:
        if k not in self.fits or self.fits[k].criteria.bic > max_bic:
            return False
        if k not in self.adjacent_bics:
            return True
        threshold = self.adjacent_bics[k] - 2 * self._compute_min_gain(k)
        return k > 1 and bool((self._get_adjacent_bics(k) < threshold).any())

    def _compute_min_gain(self, k: int) -> float:
        """Return the minimum log-likelihood gain that counts as a different local optimum."""
        n_rows = min(self.sample.total_weight, get_search_sample_size(k, self.sample))
        return max(MIN_MOVE_GAIN, 10 * COARSE_TOLERANCE * n_rows)

    def _fit_cluster_count(self, k: int, refine: bool) -> None:
        """Fit `k` clusters on a coreset, continue on all rows, and store the fit if it is better.

        With `refine`, use `n_init` initialisations and split-and-merge moves.
        """
        self.report_progress(f"initialising {k} clusters")
        coreset = self.sample.build_coreset(
            get_search_sample_size(k, self.sample), self.params.random_state
        )
        previous, is_repeat = self.fits.get(k), k in self.adjacent_bics
        n_kmeans_inits = 0 if is_repeat else self.params.n_init if refine else 1
        best_log_likelihood = previous.all_runs.log_likelihoods[0] if previous else -np.inf
        initial_stats = self._build_initial_stats(coreset, k, n_kmeans_inits)
        runs = run_em(
            coreset,
            self.model,
            initial_stats,
            COARSE_TOLERANCE,
            MAX_COARSE_ITERATIONS,
            best_log_likelihood,
        )
        runs = self._drop_overfitted_runs(
            previous.all_runs.concatenate_runs(runs) if previous else runs
        )
        if refine:
            self.adjacent_bics[k] = self._get_adjacent_bics(k)
        min_gain = self._compute_min_gain(k)
        if is_repeat and runs.log_likelihoods.max() < best_log_likelihood + min_gain:
            return
        for _ in range(k - 1 if refine else 0):
            if (moved := self._try_split_and_merge(coreset, runs.select_best())) is None:
                break
            runs = runs.concatenate_runs(moved)
        runs = runs.select_best(len(runs.stats))
        self.report_progress(f"refining {k} clusters")
        tolerance = FINE_TOLERANCE if refine and coreset is self.sample else COARSE_TOLERANCE
        tolerance = tolerance if len(self.candidate_counts) > 1 else self.final_tolerance
        max_iter = self.params.max_iter if refine else min(SCAN_ITERATIONS, self.params.max_iter)
        final_run = run_em(
            self.sample, self.model, self._select_final_stats(coreset, runs), tolerance, max_iter
        )
        if not previous or final_run.log_likelihoods[0] > previous.run.log_likelihoods[0]:
            self.fits[k] = MixtureFit(
                self.sample, self.model, final_run, runs, self._compute_criteria(final_run)
            )

    def _build_initial_stats(self, coreset: Observations, k: int, n_kmeans_inits: int) -> Matrix:
        """Return initial statistics from k-means, splits of fit k - 1 and merges of fit k + 1."""
        if k == 1:
            return coreset.compute_stats_by_label(np.zeros((1, len(coreset.X)), np.int64), 1)
        initial_stats = []
        if n_kmeans_inits:
            labels = build_kmeans_partitions(
                coreset, self.model, k, n_kmeans_inits, self.params.random_state
            )
            initial_stats.append(coreset.compute_stats_by_label(labels, k))
        if smaller_fit := self.fits.get(k - 1):
            initial_stats.append(
                propose_splits(coreset, self.model, smaller_fit.run.stats[0], N_CONTINUED_RUNS)
            )
        if larger_fit := self.fits.get(k + 1):
            initial_stats.append(propose_merges(coreset, self.model, larger_fit.run.stats[0]))
        return np.concatenate(initial_stats)

    def _try_split_and_merge(self, coreset: Observations, best: EMRuns) -> EMRuns | None:
        """Return a better run from one merge and one split, or None.

        EM alone cannot move a cluster across a region of low density.
        """
        model, k = self.model, best.stats.shape[1]
        required_log_likelihood = best.log_likelihoods[0] + self._compute_min_gain(k)
        merges = propose_merges(coreset, model, best.stats[0])
        initial_stats = np.concatenate(
            [propose_splits(coreset, model, stats, N_TRIAL_SPLITS) for stats in merges]
        )
        trial_runs = run_em(
            coreset,
            model,
            initial_stats[: MAX_STATS_SIZE // best.stats.size],
            COARSE_TOLERANCE,
            TRIAL_ITERATIONS,
        )
        moved = run_em(
            coreset,
            model,
            trial_runs.select_best(N_CONTINUED_RUNS).stats,
            COARSE_TOLERANCE,
            MAX_COARSE_ITERATIONS,
            required_log_likelihood,
        ).select_best()
        moved = self._drop_overfitted_runs(best.concatenate_runs(moved)).select_best()
        return moved if moved.log_likelihoods[0] > required_log_likelihood else None

    def _drop_overfitted_runs(self, runs: EMRuns) -> EMRuns:
        """Drop the runs that lead only by chance, as with a nearly singular covariance."""
        overfits = [self.model.estimate_overfit(stats[:, 0]) for stats in runs.stats]
        max_log_likelihood = runs.log_likelihoods[np.nanargmax(runs.log_likelihoods - overfits)]
        return runs.take_runs(np.flatnonzero(runs.log_likelihoods <= max_log_likelihood))

    def _select_final_stats(self, coreset: Observations, runs: EMRuns) -> Matrix:
        """Return the statistics of the run to continue. All rows rank the coreset's best three."""
        if coreset is self.sample:
            return runs.stats[:1]
        is_distinct = (
            np.diff(runs.log_likelihoods, prepend=np.inf) < -COARSE_TOLERANCE * coreset.total_weight
        )
        log_likelihoods, stats = self.sample.run_e_step(
            self._estimate_coefficients(runs.stats[is_distinct][:3])
        )
        return stats[[log_likelihoods.argmax()]]

    def _estimate_coefficients(self, stats: Matrix) -> Matrix:
        return self.model.run_m_step(stats).compute_coefficients(self.sample.basis)

    def _compute_criteria(self, run: EMRuns) -> Candidate:
        assignment_totals = self.sample.compute_assignment_totals(
            self._estimate_coefficients(run.stats)[0]
        )
        total_weight = self.sample.total_weight
        return compute_criteria(run, assignment_totals, total_weight, self.model, self.fit_input)


def compute_criteria(
    run: EMRuns,
    assignment_totals: Matrix,
    total_weight: float,
    model: CovarianceModel,
    fit_input: FitInput,
) -> Candidate:
    """Return BIC (Schwarz, 1978) and ICL (Biernacki, Celeux and Govaert, 2000); lower is better."""
    k = assignment_totals.shape[1]
    log_jacobian = total_weight * (fit_input.log_jacobian - np.log(model.basis.scale).sum())
    log_likelihood = run.log_likelihoods[0] + log_jacobian
    n_parameters = model.count_parameters(k)
    penalty = n_parameters * np.log(total_weight)
    return Candidate(
        n_clusters=k,
        covariance_type=model.covariance_type,
        log_likelihood=log_likelihood,
        n_parameters=n_parameters,
        bic=penalty - 2 * log_likelihood,
        icl=penalty - 2 * (assignment_totals[2].sum() + log_jacobian),
    )
