"""Metric and non-metric stress minimisation with restarts, initialised by classical scaling."""

from dataclasses import dataclass, field

import numpy as np

from methods.framework.fit_result import WarningList
from methods.framework.progress import ProgressCallback, ignore_progress
from methods.mds.isotonic import DisparityRegression
from methods.mds.stress import MAX_ITERATIONS, Disparities, StressSolution, minimize_stress
from methods.numerics.arrays import Integers, Matrix, Vector, compute_column_signs

# Small problems have poor local minima, and are cheap to restart and to solve precisely.
_MAX_RESTART_POINTS = 60
_RESTART_COUNT = 10
_STRICT_TOLERANCE, _DEFAULT_TOLERANCE = 1e-10, 1e-5
_NEGLIGIBLE_STRESS = 1e-3
"""A lower stress is not visibly better, so restarts are skipped below this value."""
# The binned solution is accepted if its stress has at most this relative error.
_MAX_BINNING_ERROR = 0.002


@dataclass
class StressOptimizer:
    """Runs the minimisations of one fit, and collects their iteration count and warnings."""

    rms_dissimilarity: float
    first_duplicate_indices: Integers
    """Duplicate rows get the coordinates of their first occurrence, as in `transform`."""
    seed: int
    progress: ProgressCallback
    n_iter: int = 0
    warnings: WarningList = field(default_factory=WarningList)

    def fit_metric(self, initial_embedding: Matrix, dissimilarities: Vector) -> Matrix:
        best = self._minimize_with_restarts(initial_embedding, dissimilarities)
        if len(initial_embedding) <= _MAX_RESTART_POINTS:
            best = self._refine_solution(best, dissimilarities)
        return self._orient_embedding(best)

    def fit_nonmetric(
        self, initial_embedding: Matrix, regression: DisparityRegression
    ) -> tuple[Matrix, Vector]:
        """Return the embedding and its condensed disparities."""
        best = self._minimize_with_restarts(initial_embedding, regression.fit_binned)
        if len(initial_embedding) > _MAX_RESTART_POINTS:
            embedding = self._orient_embedding(best)
            disparities, stress = regression.compute_scaled_disparities(embedding)
            if abs(stress - best.stress) <= _MAX_BINNING_ERROR * stress:
                return embedding, disparities
        embedding = self._orient_embedding(self._refine_solution(best, regression.fit_exact))
        return embedding, regression.compute_scaled_disparities(embedding)[0]

    def _minimize_with_restarts(
        self, initial_embedding: Matrix, disparities: Disparities
    ) -> StressSolution:
        best = minimize_stress(
            initial_embedding,
            disparities,
            self.rms_dissimilarity,
            _DEFAULT_TOLERANCE,
            self.progress,
        )
        if len(initial_embedding) <= _MAX_RESTART_POINTS and best.stress > _NEGLIGIBLE_STRESS:
            rng = np.random.default_rng(self.seed)
            for random_embedding in rng.normal(
                0, initial_embedding.std(), (_RESTART_COUNT, *initial_embedding.shape)
            ):
                candidate = minimize_stress(
                    random_embedding,
                    disparities,
                    self.rms_dissimilarity,
                    _DEFAULT_TOLERANCE,
                    ignore_progress,
                )
                if candidate.stress < 0.999 * best.stress:
                    best = candidate
        self._record_iterations(best)
        return best

    def _refine_solution(
        self, solution: StressSolution, disparities: Disparities
    ) -> StressSolution:
        tolerance = (
            _STRICT_TOLERANCE
            if len(solution.embedding) <= _MAX_RESTART_POINTS
            else _DEFAULT_TOLERANCE
        )
        refined = minimize_stress(
            solution.embedding, disparities, self.rms_dissimilarity, tolerance, ignore_progress
        )
        self.n_iter += refined.n_iter
        return refined

    def _record_iterations(self, solution: StressSolution) -> None:
        self.n_iter += solution.n_iter
        if solution.n_iter >= MAX_ITERATIONS and solution.stress > _NEGLIGIBLE_STRESS:
            self.warnings.add(
                "not_converged",
                f"The stress was still decreasing after {MAX_ITERATIONS:,} iterations. "
                "Try fewer components.",
            )

    def _orient_embedding(self, solution: StressSolution) -> Matrix:
        """Return the embedding, centred and rotated to its principal axes."""
        embedding = solution.embedding[self.first_duplicate_indices]
        embedding -= embedding.mean(axis=0)
        embedding = embedding @ np.linalg.eigh(embedding.T @ embedding)[1][:, ::-1]
        return embedding * compute_column_signs(embedding)
