"""EM from the previous model's partition, and the score that compares it with a fresh fit."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from methods.mixture.em import EMRuns, MixtureModel, run_em
from methods.mixture.observations import BaseObservations
from methods.numerics.arrays import Integers, Matrix, Vector

MAX_MOVED_FRACTION = 0.05
EARLY_TOLERANCES = 1e-4, 1e-3, 1e-2, 1e-1
"""Where clusters overlap the likelihood is flat, and EM moves many rows for almost no gain. If it
moves over `MAX_MOVED_FRACTION`, these gains per row are tried as its tolerance.
"""


class PenalizedModel(MixtureModel, Protocol):
    def count_parameters(self, n_clusters: int, /) -> int: ...


def run_warm_em(
    sample: BaseObservations,
    model: MixtureModel,
    stats: Matrix,
    tolerance: float,
    max_iter: int,
    compute_moved: Callable[[EMRuns], float],
) -> list[EMRuns]:
    """Return runs from `stats` in order of preference. The last one converges to `tolerance`.

    `compute_moved` returns the fraction of the rows that left their previous cluster in a run.
    """
    runs = [run_em(sample, model, stats, tolerance, max_iter)]
    for early_tolerance in EARLY_TOLERANCES:
        if compute_moved(runs[0]) <= MAX_MOVED_FRACTION:
            break
        runs.insert(0, run_em(sample, model, stats, early_tolerance, max_iter))
    return runs


def compute_moved_fraction(
    sample: BaseObservations, model: MixtureModel, labels: Integers, run: EMRuns
) -> float:
    """Return the fraction of the labelled rows whose most probable cluster is not their label."""
    has_moved = compute_labels(sample, model, run) != labels
    return float(np.average(has_moved, weights=sample.row_weights * (labels >= 0)))


def compute_labels(sample: BaseObservations, model: MixtureModel, run: EMRuns) -> Integers:
    coefficients = model.run_m_step(run.stats[0]).compute_coefficients(sample.basis)
    return sample.compute_log_densities(coefficients).argmax(axis=0)


def is_same_partition(first: Integers, second: Integers) -> bool:
    n_pairs = np.unique([first, second], axis=1).shape[1]
    return n_pairs == len(np.unique(first)) == len(np.unique(second))


def score_rows(sample: BaseObservations, model: PenalizedModel, run: EMRuns) -> Vector:
    """Return each row's log-likelihood less its share of BIC's penalty: -BIC / 2 in total."""
    coefficients = model.run_m_step(run.stats[0]).compute_coefficients(sample.basis)
    penalty = model.count_parameters(len(coefficients)) * np.log(sample.total_weight) / 2
    log_likelihoods = [
        np.logaddexp.reduce(coefficients @ sample.get_design(rows))
        for rows in sample.get_chunks(len(coefficients))
    ]
    return np.concatenate(log_likelihoods) - penalty / sample.total_weight
