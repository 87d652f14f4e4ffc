"""EM over all rows of a source, initialised from the fit of its sample."""

from functools import partial

from methods.framework.fit_input import FitInput
from methods.framework.profiles import Profiler, Profiles
from methods.framework.training_data import Batch, TrainingData
from methods.mixture.em import FINE_TOLERANCE, EMRuns, MixtureModel, run_em
from methods.mixture.observations import BaseObservations, Basis
from methods.mixture.search import MixtureFit, compute_criteria
from methods.numerics.arrays import Matrix, Vector

MAX_PASSES = 20
"""Separated clusters converge in three. Overlapping ones take hundreds, for little gain."""


class FullDataObservations(BaseObservations):
    """`run_e_step` aggregates over all rows. The other methods use the sample."""

    def __init__(self, sample: BaseObservations, data: TrainingData) -> None:
        super().__init__(sample.X, sample.weights, sample.basis)
        self.data, self.total_weight = data, data.total_weight

    def run_e_step(self, coefficients: Matrix, use_float32: bool = False) -> tuple[Vector, Matrix]:
        return self.data.aggregate(partial(_run_e_step_on_batch, self.basis, coefficients))


def refit_on_full_data(
    sample_fit: MixtureFit, max_iter: int, fit_input: FitInput
) -> tuple[MixtureFit, tuple[Matrix, Profiles]]:
    """Continue EM on all rows. Return the fit, and its assignment totals and profiles."""
    sample, model, data = sample_fit.sample, sample_fit.model, fit_input.data
    run = run_em_on_full_data(sample, model, sample_fit.run, max_iter, data)
    coefficients = model.run_m_step(run.stats[0]).compute_coefficients(sample.basis)
    totals = compute_totals(sample, coefficients, fit_input)
    criteria = compute_criteria(run, totals[0], data.total_weight, model, fit_input)
    return MixtureFit(sample, model, run, sample_fit.all_runs, criteria), totals


def run_em_on_full_data(
    sample: BaseObservations, model: MixtureModel, run: EMRuns, max_iter: int, data: TrainingData
) -> EMRuns:
    """Continue `run`, which was fitted on `sample`, with one pass over `data` per iteration."""
    observations, max_passes = FullDataObservations(sample, data), max(2, min(max_iter, MAX_PASSES))
    return run_em(observations, model, run.stats, FINE_TOLERANCE, max_passes)


def compute_totals(
    sample: BaseObservations, coefficients: Matrix, fit_input: FitInput
) -> tuple[Matrix, Profiles]:
    """Return the assignment totals and the profiles of all rows, in one pass."""
    labels = sample.compute_log_densities(coefficients).argmax(axis=0)
    profiler = Profiler(labels, len(coefficients), fit_input)
    assignment_totals, profile_sums = fit_input.data.aggregate(
        partial(_compute_batch_totals, sample.basis, coefficients, profiler)
    )
    return assignment_totals, profiler.build_profiles(profile_sums, fit_input)


def _run_e_step_on_batch(basis: Basis, coefficients: Matrix, batch: Batch) -> tuple[Vector, Matrix]:
    return BaseObservations(batch.X, batch.weights, basis).run_e_step(coefficients)


def _compute_batch_totals(
    basis: Basis, coefficients: Matrix, profiler: Profiler, batch: Batch
) -> tuple[Matrix, tuple[Matrix, ...]]:
    observations = BaseObservations(batch.X, batch.weights, basis)
    return observations.compute_assignment_totals(coefficients), profiler.compute_sums(
        observations.compute_log_densities(coefficients).argmax(axis=0), batch
    )
