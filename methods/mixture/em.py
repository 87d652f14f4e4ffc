"""Expectation-maximisation (Dempster, Laird and Rubin, 1977), vectorised over initialisations."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from methods.mixture.observations import BaseObservations
from methods.numerics.arrays import Integers, Mask, Matrix, Vector

COARSE_TOLERANCE, FINE_TOLERANCE = 2e-4, 1e-5
"""Log-likelihood gain per row at which EM stops, to compare initialisations or cluster counts."""
PRUNING_HORIZON, PRUNING_MARGIN = 10, 50.0
"""A run is pruned if `PRUNING_HORIZON` iterations at its current gain would not bring its
log-likelihood within `PRUNING_MARGIN` of the best. Higher values retain more runs that plateau and
then improve, at the cost of their iterations.
"""


class Components(Protocol):
    """The parameters of one or several mixtures."""

    def compute_coefficients(self, basis: Any) -> Matrix:
        """Return each term's coefficient in each cluster's weighted log density."""


class MixtureModel(Protocol):
    """A family of mixtures, such as Gaussians of one covariance type."""

    def run_m_step(self, stats: Matrix) -> Components: ...


@dataclass
class EMRuns:
    """The state of several EM runs. The first axis of each field indexes the runs."""

    stats: Matrix
    """Sufficient statistics, of shape (n_runs, n_clusters, n_terms). The M-step gives the fit."""
    log_likelihoods: Vector
    iterations: Integers
    converged: Mask

    def take_runs(self, indices: Integers) -> "EMRuns":
        return EMRuns(*(values[indices] for values in vars(self).values()))

    def select_best(self, count: int = 1) -> "EMRuns":
        return self.take_runs(np.argsort(-self.log_likelihoods, kind="stable")[:count])

    def concatenate_runs(self, other: "EMRuns") -> "EMRuns":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return EMRuns(*map(np.concatenate, pairs))


def run_em(
    sample: BaseObservations,
    model: MixtureModel,
    stats: Matrix,
    tolerance: float,
    max_iter: int,
    best_log_likelihood: float = -np.inf,
) -> EMRuns:
    """Run EM from each initialisation in `stats`, of shape (n_runs, n_clusters, n_terms).

    A run stops when it gains less than `tolerance` per row, or is pruned. `best_log_likelihood` is
    the best value from earlier runs, for pruning.
    """
    n_runs = len(stats)
    runs = EMRuns(
        stats.copy(), np.full(n_runs, -np.inf), np.zeros(n_runs, np.int64), np.zeros(n_runs, bool)
    )
    active = np.arange(n_runs)
    for _ in range(max_iter):
        coefficients = model.run_m_step(stats).compute_coefficients(sample.basis)
        log_likelihoods, next_stats = sample.run_e_step(
            coefficients, use_float32=tolerance >= COARSE_TOLERANCE
        )
        gains = log_likelihoods - runs.log_likelihoods[active]
        # The likelihood can decrease when a cluster falls back to the pooled covariance.
        has_improved = gains > 0
        runs.stats[active[has_improved]] = stats[has_improved]
        runs.log_likelihoods[active[has_improved]] = log_likelihoods[has_improved]
        runs.iterations[active] += 1
        should_continue = gains > tolerance * sample.total_weight
        runs.converged[active] = ~should_continue
        best_log_likelihood = max(best_log_likelihood, log_likelihoods.max())
        should_continue &= (
            log_likelihoods + PRUNING_HORIZON * gains + PRUNING_MARGIN > best_log_likelihood
        )
        active, stats = active[should_continue], next_stats[should_continue]
        if not len(active):
            break
    return runs
